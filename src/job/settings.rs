//! Settings, from the builder first and then from the environment.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::environment::Environment;
use super::launcher::Launcher;
use super::units::{parse_bytes, parse_count, parse_duration, parse_switch, unless_negative};
use crate::segment::geometry::{QUEUE_DEPTH_LIMITS, QUEUE_MEMORY_LIMITS, Shape};
use crate::segment::layout::MAX_RANKS;
use crate::{Error, Result};

const DEFAULT_JOIN_TIMEOUT: Duration = Duration::from_secs(60);
/// What is left of an abstract socket's name after the user's id.
const LONGEST_NAME: usize = 90;

/// What the builder was told.
#[derive(Debug, Default, Clone)]
pub struct Choices {
    pub job: Option<OsString>,
    pub layer: Option<&'static str>,
    pub rank: Option<usize>,
    pub size: Option<usize>,
    pub max_local_size: Option<usize>,
    pub queue_depth: Option<usize>,
    pub queue_memory: Option<usize>,
    pub pending_limit: Option<usize>,
    pub receive_limit: Option<usize>,
    pub unmatched_limit: Option<usize>,
    pub direct_threshold: Option<usize>,
    pub common_len: usize,
    pub huge_pages: Option<bool>,
    pub join_timeout: Option<Duration>,
    pub group: Option<u32>,
}

/// The settings that ranks need not agree on.
#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    pub pending_limit: usize,
    pub receive_limit: usize,
    pub unmatched_limit: usize,
    pub direct_threshold: usize,
}

#[derive(Debug, Clone)]
pub struct Settings {
    /// `None` for a job of one that nobody else needs to find.
    pub job: Option<OsString>,
    pub rank: usize,
    pub shape: Shape,
    pub tuning: Tuning,
    pub join_timeout: Duration,
    pub group: Option<u32>,
    /// The launcher from whose variables the rank and the size were taken.
    pub launcher: Option<Launcher>,
}

impl Choices {
    pub fn resolve(self, page_size: usize, environment: impl Fn(&str) -> Option<OsString>) -> Result<Settings> {
        const COUNT: &str = "a number of messages, such as 256 or 4k";
        const BYTES: &str = "bytes, or a number with a unit, such as 512k or 16MiB";
        const COUNT_LIMIT: &str = "0 or more messages, such as 256 or 4k, or `unlimited`";
        const BYTE_LIMIT: &str = "0 or more bytes, such as 512k or 16MiB, or `unlimited`";
        const MEBIBYTES: &str = "MiB, or a number with a unit, such as 512k or 16MiB";
        const TIME: &str = "seconds, or a number with a unit, such as 500ms or 2min";
        let environment = Environment(environment);
        let (job, rank, ranks) = self.identity(&environment)?;
        let is_placed = self.rank.or(self.size).is_some() || environment.text("PSHM_RANK").is_some();
        let launcher = (ranks > 1 && !is_placed).then(|| Launcher::detect(&environment)).flatten();

        let depth = environment.read(self.queue_depth, "PSHM_QUEUE_DEPTH", COUNT, parse_count)?;
        let depth = environment.read(depth, "GASNET_PSHM_NETWORK_DEPTH", COUNT, parse_count)?;
        let depth = environment.read(depth, "GASNET_PSHMNET_QUEUE_DEPTH", COUNT, parse_count)?;
        let memory = environment.read(self.queue_memory, "PSHM_QUEUE_MEMORY", BYTES, |text| parse_bytes(text, 1))?;
        let memory =
            environment.read(memory, "GASNET_PSHMNET_QUEUE_MEMORY", MEBIBYTES, |text| parse_bytes(text, 1 << 20))?;
        let timeout = environment.read(self.join_timeout, "PSHM_JOIN_TIMEOUT", TIME, parse_duration)?;
        let huge_pages = environment.read(self.huge_pages, "PSHM_HUGE_PAGES", "1 or 0", parse_switch)? == Some(true);

        let bytes = |chosen: Option<usize>, name: &'static str| {
            environment.read(chosen, name, BYTE_LIMIT, |text| parse_bytes(unless_negative(text)?, 1))
        };
        let tuning = Tuning {
            pending_limit: environment
                .read(self.pending_limit, "PSHM_PENDING_LIMIT", COUNT_LIMIT, |text| {
                    parse_count(unless_negative(text)?)
                })?
                .unwrap_or(1024),
            receive_limit: bytes(self.receive_limit, "PSHM_RECEIVE_LIMIT")?.unwrap_or(1 << 30),
            unmatched_limit: bytes(self.unmatched_limit, "PSHM_UNMATCHED_LIMIT")?.unwrap_or((1 << 30) / ranks.max(16)),
            direct_threshold: bytes(self.direct_threshold, "PSHM_DIRECT_THRESHOLD")?.unwrap_or(usize::MAX),
        };
        let queue_depth =
            depth.map_or(Shape::default_depth(ranks), |depth| clamp("queue depth", depth, QUEUE_DEPTH_LIMITS));
        let queue_memory =
            memory.map_or(Shape::default_memory(ranks), |bytes| clamp("queue memory", bytes, QUEUE_MEMORY_LIMITS));
        let shape = Shape { ranks, page_size, queue_depth, queue_memory, common_len: self.common_len, huge_pages };
        Ok(Settings {
            job,
            rank,
            shape,
            tuning,
            join_timeout: timeout.unwrap_or(DEFAULT_JOIN_TIMEOUT),
            group: self.group,
            launcher,
        })
    }

    /// The job's name, this rank and the number of ranks.
    fn identity(
        &self,
        environment: &Environment<impl Fn(&str) -> Option<OsString>>,
    ) -> Result<(Option<OsString>, usize, usize)> {
        let mut job = self.job.clone().or_else(|| environment.text("PSHM_JOB"));
        let size = environment.index(self.size, "PSHM_SIZE")?;
        if self.size == Some(1) && self.job.is_none() && self.rank.unwrap_or(0) == 0 {
            return Ok((None, 0, 1));
        }
        let rank = environment.index(self.rank, "PSHM_RANK")?;
        let (rank, size) = match (rank, size) {
            (Some(rank), Some(size)) => (rank, size),
            (None, None) => match Launcher::detect(environment) {
                Some(launcher) => {
                    let (rank, size) = launcher.place(environment)?;
                    if job.is_none() && size > 1 {
                        job = Some(launcher.job_name(environment)?);
                    }
                    (rank, size)
                }
                None => (0, 1),
            },
            (None, Some(1)) => (0, 1),
            (None, Some(_)) => return Err(Error::unset("PSHM_RANK", "this process's rank, since the job has a size")),
            (Some(_), None) => {
                return Err(Error::unset("PSHM_SIZE", "the number of ranks, since this process has a rank"));
            }
        };
        if !(1..=MAX_RANKS).contains(&size) {
            return Err(Error::setting("the job's size (PSHM_SIZE)", size, "1 to 1024 ranks"));
        }
        if rank >= size {
            return Err(Error::NoSuchRank { rank, size, is_team: false });
        }
        if let (Some(name), Some(layer)) = (&mut job, self.layer) {
            let is_folder = name.as_encoded_bytes().contains(&b'/') && std::path::Path::new(name).is_dir();
            name.extend([if is_folder { "/" } else { "." }, layer].map(OsStr::new));
        }
        match &job {
            Some(name) => check_name(name)?,
            None if size > 1 => {
                return Err(Error::unset("PSHM_JOB", "a name that all ranks share; `pshm run` sets one"));
            }
            None => {}
        }
        Ok((job, rank, size))
    }
}

fn check_name(name: &OsStr) -> Result<()> {
    let bytes = name.as_bytes();
    if bytes.is_empty() || bytes.contains(&0) || (bytes.len() > LONGEST_NAME && !bytes.contains(&b'/')) {
        return Err(Error::setting(
            "the job's name (PSHM_JOB)",
            name,
            "1 to 90 bytes without NUL, or a path with a `/`",
        ));
    }
    Ok(())
}

fn clamp(what: &str, asked: usize, (least, most): (usize, usize)) -> usize {
    let used = asked.clamp(least, most);
    if used != asked {
        tracing::warn!("the {what} must be from {least} to {most}; using {used}");
    }
    used
}
