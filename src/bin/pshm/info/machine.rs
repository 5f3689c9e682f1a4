//! The machine's part of the report.

use std::process::{Command, ExitCode};

use indicatif::HumanBytes;
use nix::sys::utsname::uname;
use pshm::command::machine::{Machine, can_read_parent};
use pshm::gpu::Devices;
use serde_json::{Value, json};

pub struct Fact {
    pub name: &'static str,
    pub json: Value,
    pub text: String,
}

pub fn facts() -> Vec<Fact> {
    let machine = Machine::examine();
    let kernel = uname().ok().map(|names| names.release().to_string_lossy().into_owned());
    vec![
        plain("kernel", kernel, "unknown"),
        plain("cpus", Some(machine.cpus), "unknown"),
        bytes("page_size", Some(machine.page_size as u64), "unknown"),
        bytes("memory", machine.memory, "unknown"),
        bytes("memory_free", machine.memory_free, "unknown"),
        bytes("cgroup_memory", machine.cgroup_memory, "no limit"),
        bytes("cgroup_memory_free", machine.cgroup_memory_free, "no limit"),
        bytes("dev_shm_free", machine.dev_shm_free, "unknown"),
        bytes("file_size_limit", machine.file_size_limit, "no limit"),
        plain("open_files_limit", machine.open_files_limit, "no limit"),
        bytes("huge_page_size", machine.huge_page_size, "not offered"),
        plain("huge_pages_free", machine.huge_pages_free, "not offered"),
        bytes("transparent_huge_page_size", machine.transparent_huge_page_size.map(|size| size as u64), "not offered"),
        allowed("process_vm_readv", ranks_can_read_each_other(), "long messages go through shared memory"),
        allowed("membarrier", Some(machine.membarrier), "each send makes a fence of its own"),
        cuda(),
    ]
}

/// The child's side of [`ranks_can_read_each_other`].
pub fn probe() -> ExitCode {
    if can_read_parent() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Only a trial covers Yama, seccomp and the security modules at once.
fn ranks_can_read_each_other() -> Option<bool> {
    let trial = Command::new("/proc/self/exe").args(["info", "--probe"]).output().ok()?;
    Some(trial.status.success())
}

fn cuda() -> Fact {
    let (json, text) = match Devices::cuda() {
        Ok(devices) => (json!({ "gpus": devices.names(), "error": null }), devices.names().join(", ")),
        Err(error) => (json!({ "gpus": [], "error": error.to_string() }), error.to_string()),
    };
    Fact { name: "cuda", json, text }
}

fn plain(name: &'static str, value: Option<impl ToString + Into<Value>>, otherwise: &str) -> Fact {
    Fact { name, text: value.as_ref().map_or(otherwise.into(), ToString::to_string), json: value.into() }
}

fn bytes(name: &'static str, value: Option<u64>, otherwise: &str) -> Fact {
    Fact { name, text: value.map_or(otherwise.into(), |bytes| HumanBytes(bytes).to_string()), json: value.into() }
}

fn allowed(name: &'static str, value: Option<bool>, consequence: &str) -> Fact {
    let text = match value {
        Some(true) => "allowed".into(),
        Some(false) => format!("not allowed: {consequence}"),
        None => "unknown".into(),
    };
    Fact { name, text, json: value.into() }
}
