//! Runs the roles of a program that uses `store/roles.h`.

use std::path::{Path, PathBuf};
use std::process::Command;

use pshm::Store;
use tempfile::TempDir;

use super::Process;

/// A folder for one store or one channel's socket, and a program whose roles use it.
pub struct Site<'a> {
    program: &'a Path,
    folder: TempDir,
}

impl<'a> Site<'a> {
    pub fn new(program: &'a Path) -> Self {
        Self { program, folder: TempDir::new().unwrap() }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("store")
    }

    pub fn store(&self) -> Store {
        Store::open(self.path()).unwrap()
    }

    pub fn spawn(&self, role: &str) -> Process {
        let mut command = Command::new(self.program);
        command.arg(role).arg(self.path());
        Process::spawn(role, command)
    }

    pub fn run(&self, role: &str) {
        self.spawn(role).expect_exit(0);
    }

    /// Returns once the role sleeps in the call after its "ready".
    pub fn start(&self, role: &str) -> Process {
        let mut process = self.spawn(role);
        process.expect_line("ready");
        process.await_sleep();
        process
    }

    /// Kills one role while another waits for it.
    pub fn bereave(&self, victim: &str, survivor: &str) {
        let (mut victim, mut survivor) = (self.start(victim), self.start(survivor));
        victim.kill();
        survivor.expect_exit(0);
    }
}

pub fn run_each_alone(program: &Path, roles: &[&str]) {
    roles.iter().for_each(|role| Site::new(program).run(role));
}
