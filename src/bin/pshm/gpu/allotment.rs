//! Which of a pool's GPUs a command was allotted through `CUDA_VISIBLE_DEVICES`.

use std::fs;

use pshm::Deadline;
use pshm::command::processes::Pid;
use pshm::gpu::{Partition, RequestState};

use super::error::Error;
use super::guard;
use super::machine::{Machine, VARIABLE, digits, ordinal};

/// A bit for each. Without the variable, all are set.
pub fn among(partition: &Partition, machine: &Machine, deadline: Deadline) -> Result<u64, Error> {
    let Some(allotted) = std::env::var_os(VARIABLE) else { return Ok(u64::MAX) };
    let mut allotted = Some(allotted.to_string_lossy().into_owned());
    // A command of this pool has its variable from the pool, and would wait for ever for the GPUs that it holds.
    let requests = partition.requests_by(deadline)?;
    let ancestors = std::iter::successors(Some(Pid(std::os::unix::process::parent_id())), |pid| pid.parent());
    let is_guard = |pid: &Pid| pid.command().is_some_and(|name| name == guard::NAME.to_bytes());
    // An id alone may be that of a holder in another container.
    for ancestor in ancestors.filter(is_guard).filter_map(Pid::parent) {
        let held =
            requests.iter().filter(|request| request.pid == ancestor.0).filter_map(|request| match request.state {
                RequestState::Holding { gpu, .. } => Some(1 << gpu),
                _ => None,
            });
        let held = held.fold(0, |set: u64, gpu| set | gpu);
        if held != 0
            && allotted.as_ref().is_some_and(|text| find(text, partition, machine).is_ok_and(|own| own & !held == 0))
        {
            allotted = fs::read(ancestor.path("environ")).map_or(allotted, |all| variable_in(&all));
        }
    }
    allotted.map_or(Ok(u64::MAX), |text| find(&text, partition, machine))
}

fn find(text: &str, partition: &Partition, machine: &Machine) -> Result<u64, Error> {
    let (pool, mut found) = (partition.gpus(), 0);
    let (ours, theirs) = (text.to_owned(), pool.join(","));
    // CUDA stops at the first entry that names no GPU, such as -1.
    let is_name = |name: &&str| ordinal(name).is_some() || digits(name).is_some() || pool.iter().any(|gpu| gpu == name);
    for name in text.split(',').map(str::trim).take_while(is_name) {
        for (index, gpu) in pool.iter().enumerate() {
            match machine.is_same(name, gpu) {
                Ok(is_same) => found |= u64::from(is_same) << index,
                Err(cause) => return Err(Error::Incomparable { ours, theirs, cause }),
            }
        }
    }
    if found == 0 { Err(Error::NotAllotted { ours, theirs }) } else { Ok(found) }
}

fn variable_in(environment: &[u8]) -> Option<String> {
    let mut settings = environment.split(|&byte| byte == 0);
    let value = settings.find_map(|setting| setting.strip_prefix(VARIABLE.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into())
}
