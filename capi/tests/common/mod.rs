//! Installs the libraries, and builds C programs against them as a user would.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

#[path = "../../../tests/common/mod.rs"]
mod processes;
mod site;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

pub use processes::*;
pub use site::{Site, run_each_alone};
use tempfile::TempDir;

/// A fresh prefix, which also holds the programs that are built against it.
pub struct Installed(TempDir);

impl Installed {
    pub fn new() -> Self {
        let prefix = TempDir::new().unwrap();
        let mut install = Command::new(source("install"));
        install.arg(built()).env("PREFIX", prefix.path()).env_remove("DESTDIR");
        Process::spawn("install", install).expect_exit(0);
        Self(prefix)
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    /// `cc` for C99, or `c++` for C++17, with warnings as errors. It finds the installed headers and `check.h`.
    pub fn compiler(&self, is_cpp: bool) -> Command {
        let compiler = if is_cpp { "c++" } else { "cc" };
        needs::tools(&[compiler]);
        let mut command = Command::new(compiler);
        command.arg(if is_cpp { "-std=c++17" } else { "-std=c99" });
        command.args(["-Wall", "-Wextra", "-pedantic", "-Werror", "-pthread"]);
        command.arg("-I").arg(self.path("include")).arg("-I").arg(source("tests/common"));
        command
    }

    /// Builds a `.c` or `.cpp` file under `capi/` against the shared library.
    pub fn compile(&self, relative: &str) -> PathBuf {
        self.compile_with(relative, &[])
    }

    pub fn compile_with(&self, relative: &str, flags: &[&OsStr]) -> PathBuf {
        let program = self.path(&relative.replace(['/', '.'], "-"));
        let mut command = self.compiler(relative.ends_with(".cpp"));
        command.args(flags).arg(source(relative)).arg("-o").arg(&program).arg("-L").arg(self.path("lib")).arg("-lpshm");
        command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(self.path("lib"));
        Process::spawn(relative, command).expect_exit(0);
        program
    }

    /// `pshm run -n RANKS PROGRAM`
    pub fn ranks(&self, ranks: usize, program: &Path) -> Command {
        let mut command = Command::new(self.path("bin/pshm"));
        command.args(["run", "-n", &ranks.to_string()]).arg(program);
        command
    }
}

/// The folder with the libraries and the command.
pub fn built() -> PathBuf {
    static BUILT: Once = Once::new();
    // `cargo test` builds neither a C library nor another package's command.
    BUILT.call_once(|| {
        let mut cargo = Command::new(env!("CARGO"));
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        cargo.args(["build", "--offline", "--workspace", "--lib", "--bins", "--profile", profile]);
        cargo.args(cfg!(feature = "cuda").then_some("--features=cuda"));
        // With a test among the targets, the dependencies have the features that they were built with.
        cargo.args(["--test", env!("CARGO_CRATE_NAME")]);
        assert!(cargo.status().unwrap().success());
    });
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

/// A file under `capi/`.
pub fn source(relative: &str) -> PathBuf {
    // The provider's tests use this file too.
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("capi").join(relative)
}
