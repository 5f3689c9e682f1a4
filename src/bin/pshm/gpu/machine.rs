//! The names by which CUDA knows this machine's GPUs: ordinals, UUIDs and the starts of UUIDs.

use std::cell::OnceCell;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use pshm::gpu::Devices;

use crate::{fail, output};

pub const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

/// Asks the driver only when it has to, and then once.
#[derive(Default)]
pub struct Machine(OnceCell<Result<Vec<String>, String>>);

impl Machine {
    /// Whether two names mean one GPU.
    pub fn is_same(&self, one: &str, other: &str) -> Result<bool, String> {
        match (ordinal(one), ordinal(other)) {
            (Some(one), Some(other)) => Ok(one == other),
            (None, None) => Ok(are_one_uuid(one, other)),
            (Some(ordinal), None) => Ok(self.uuids()?.get(ordinal).is_some_and(|uuid| are_one_uuid(uuid, other))),
            (None, Some(_)) => self.is_same(other, one),
        }
    }

    /// A GPU's whole UUID.
    pub fn uuid(&self, name: &str) -> Result<String, String> {
        const UUID_LEN: usize = 36;
        if digits(name).is_some_and(|digits| digits.len() == UUID_LEN) {
            return Ok(format!("{}{}", name[..4].to_ascii_uppercase(), name[4..].to_ascii_lowercase()));
        }
        let found = self.uuids()?.iter().find(|uuid| self.is_same(name, uuid) == Ok(true));
        found.cloned().ok_or_else(|| format!("it knows no GPU {name}"))
    }

    /// By ordinal. The driver reads `CUDA_VISIBLE_DEVICES` once, so a process without that asks it.
    fn uuids(&self) -> Result<&[String], String> {
        let ask = || {
            let output =
                Command::new("/proc/self/exe").arg0("pshm").args(["gpu", "names"]).env_remove(VARIABLE).output();
            let output = output.map_err(|cause| format!("cannot start a process: {cause}"))?;
            match output.status.success() {
                true => Ok(String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect()),
                false => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
            }
        };
        self.0.get_or_init(ask).as_deref().map_err(String::clone)
    }
}

/// Listing the GPUs creates no context on any.
pub fn print_names() -> ExitCode {
    match Devices::cuda() {
        Ok(devices) => {
            output::print(&(devices.names().join("\n") + "\n")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
        }
        Err(error) => fail(format_args!("{error}"), 1),
    }
}

pub fn ordinal(name: &str) -> Option<usize> {
    name.parse().ok()
}

/// What follows `GPU-` or `MIG-`. Release 0.1.0 put the former before either kind.
pub fn digits(name: &str) -> Option<&str> {
    let (kind, digits) = name.split_at_checked(4)?;
    (!digits.is_empty() && ["GPU-", "MIG-"].iter().any(|known| known.eq_ignore_ascii_case(kind))).then_some(digits)
}

fn are_one_uuid(one: &str, other: &str) -> bool {
    let starts_alike =
        |(one, other): (&str, &str)| one.bytes().zip(other.bytes()).all(|(a, b)| a.eq_ignore_ascii_case(&b));
    // In `MIG-GPU-…/1/0`, which older drivers use, every digit counts.
    one == other
        || (!one.contains('/') && !other.contains('/') && digits(one).zip(digits(other)).is_some_and(starts_alike))
}
