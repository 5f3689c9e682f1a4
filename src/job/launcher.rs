//! Finding the on-node job in the variables of another project's launcher.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::environment::Environment;
use crate::os::host;
use crate::{Error, Result};

const WHOLE_NUMBER: &str = "a whole number from the launcher; or set PSHM_JOB, PSHM_RANK and PSHM_SIZE";
/// Slurm numbers its batch, interactive and external steps from here up. They have no tasks to meet.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// Whether a launcher gave this process a rank: `pshm run`, `mpirun`, `srun` or `torchrun`.
///
/// A program that starts its own ranks asks this first.
pub fn was_started_as_rank() -> bool {
    let environment = Environment(|name: &str| std::env::var_os(name));
    environment.text("PSHM_RANK").is_some() || Launcher::detect(&environment).is_some()
}

#[derive(Debug, Clone, Copy)]
pub enum Launcher {
    Torchrun,
    OpenMpi,
    Hydra,
    Srun,
}

impl Launcher {
    /// Variables are inherited, so this tries the launchers from the innermost, as they are usually nested.
    pub fn detect(environment: &Environment<impl Fn(&str) -> Option<OsString>>) -> Option<Self> {
        let has = |name| environment.text(name).is_some();
        let step = || environment.text("SLURM_STEP_ID")?.to_str()?.parse::<u32>().ok();
        [Self::Torchrun, Self::OpenMpi, Self::Hydra, Self::Srun].into_iter().find(|launcher| match launcher {
            Self::Torchrun => has("TORCHELASTIC_RUN_ID"),
            Self::OpenMpi => has("OMPI_COMM_WORLD_LOCAL_RANK"),
            Self::Hydra => has("MPI_LOCALRANKID"),
            // A step of one task is as a rule a shell, as from `srun --pty bash`.
            Self::Srun => {
                step().is_some_and(|step| step < FIRST_SPECIAL_STEP)
                    && environment.text("SLURM_STEP_TASKS_PER_NODE").is_none_or(|tasks| tasks != "1")
            }
        })
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Torchrun => "torchrun",
            Self::OpenMpi => "openmpi",
            Self::Hydra => "mpich",
            Self::Srun => "srun",
        }
    }

    /// This process's rank on its node, and the number of ranks there.
    pub fn place(self, environment: &Environment<impl Fn(&str) -> Option<OsString>>) -> Result<(usize, usize)> {
        let number = |name| environment.require(name, WHOLE_NUMBER, |text| text.trim().parse::<usize>().ok());
        Ok(match self {
            Self::Torchrun => {
                let (rank, size) = (number("LOCAL_RANK")?, number("LOCAL_WORLD_SIZE")?);
                // With `--virtual-local-rank`, every worker is told 0, and is shown one GPU.
                let may_be_virtual = rank == 0
                    && environment.text("CUDA_VISIBLE_DEVICES").is_none_or(|gpus| !gpus.as_bytes().contains(&b','));
                let by_folder =
                    || attempt_of(environment.text("TORCHELASTIC_ERROR_FILE")?.as_ref())?.1.to_str()?.parse().ok();
                let is_even = || {
                    number("GROUP_WORLD_SIZE").ok()?.checked_mul(size).filter(|&all| number("WORLD_SIZE") == Ok(all))
                };
                let by_count = || is_even().and(number("RANK").ok()?.checked_rem(size));
                let actual = may_be_virtual.then(|| by_folder().or_else(by_count)).flatten();
                (actual.filter(|&actual| actual < size).unwrap_or(rank), size)
            }
            Self::OpenMpi => (number("OMPI_COMM_WORLD_LOCAL_RANK")?, number("OMPI_COMM_WORLD_LOCAL_SIZE")?),
            Self::Hydra => (number("MPI_LOCALRANKID")?, number("MPI_LOCALNRANKS")?),
            Self::Srun => {
                const LIST: &str = "a count for each node up to SLURM_NODEID, such as 2(x3),1";
                let node = number("SLURM_NODEID")?;
                let tasks = environment.require("SLURM_STEP_TASKS_PER_NODE", LIST, |list| tasks_on(node, list))?;
                (number("SLURM_LOCALID")?, tasks)
            }
        })
    }

    /// The same for one launch's ranks on one node, and for no others. Several nodes may share a machine.
    pub fn job_name(self, environment: &Environment<impl Fn(&str) -> Option<OsString>>) -> Result<OsString> {
        const ID: &str = "the launcher's value, which tells launches apart; or set PSHM_JOB";
        let required = |name| environment.require(name, ID, |text| Some(OsString::from(text)));
        let optional = |name| environment.text(name).unwrap_or_default();
        let parts = match self {
            // The run's id is "none" unless the user chose one, but no two runs can listen on one port.
            Self::Torchrun => {
                let mut parts = ["TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "GROUP_RANK"]
                    .map(optional)
                    .to_vec();
                let attempt = attempt_of(optional("TORCHELASTIC_ERROR_FILE").as_ref()).unwrap_or_default().0;
                parts.extend([required("MASTER_PORT")?, attempt]);
                parts
            }
            // The namespace is made of a process id, which repeats between containers. The daemon's port does not.
            Self::OpenMpi => vec![required("PMIX_NAMESPACE")?, optional("PMIX_SERVER_URI2")],
            // Hydra has no id for a launch, but one proxy starts all of a node's ranks.
            Self::Hydra if environment.text("PMI_PORT").is_some() => vec![required("PMI_PORT")?],
            Self::Hydra => {
                const SOCKET: &str = "an open socket to mpiexec's proxy, in this PID namespace; or set PSHM_JOB";
                let proxy = environment.require("PMI_FD", SOCKET, |text| host::creator_of(text.parse().ok()?))?;
                vec![format!("{proxy} in {}", host::namespace("pid")?).into()]
            }
            Self::Srun => {
                let mut parts = ["SLURM_CLUSTER_NAME", "SLURM_RESTART_COUNT", "SLURM_STEP_ID", "SLURM_NODEID"]
                    .map(optional)
                    .to_vec();
                parts.push(required("SLURM_JOB_ID")?);
                parts
            }
        };
        Ok(format!("{}-{:032x}", self.label(), digest(&parts)).into())
    }
}

impl<F: Fn(&str) -> Option<OsString>> Environment<F> {
    fn require<T>(&self, name: &'static str, expected: &'static str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
        self.read(None, name, expected, parse)?.ok_or_else(|| Error::unset(name, expected))
    }
}

/// Reads one node's count from a list such as `2(x3),1`: three nodes with two tasks, then one with one.
fn tasks_on(mut node: usize, list: &str) -> Option<usize> {
    for run in list.trim().split(',') {
        let (tasks, nodes) = run.strip_suffix(')').map_or(Some((run, "1")), |run| run.split_once("(x"))?;
        match node.checked_sub(nodes.parse().ok()?) {
            Some(further) => node = further,
            None => return tasks.parse().ok(),
        }
    }
    None
}

/// torchrun keeps each rank's errors in `RANDOM/attempt_N/RANK/`, where `RANDOM` is its own. Returns the attempt's folder,
/// and the name of the rank's.
fn attempt_of(error_file: &Path) -> Option<(OsString, OsString)> {
    let (attempt, rank) = error_file.parent().and_then(|folder| folder.parent().zip(folder.file_name()))?;
    attempt.file_name()?.as_bytes().starts_with(b"attempt_").then(|| (attempt.into(), rank.into()))
}

/// FNV-1a, since std's hashes may differ between the programs of one launch.
fn digest(parts: &[OsString]) -> u128 {
    const BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = 1 << 88 | 0x13b;
    let bytes = parts.iter().flat_map(|part| part.as_bytes().iter().chain(&[0]));
    bytes.fold(BASIS, |hash, &byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME))
}
