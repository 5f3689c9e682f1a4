//! The settings of a join.

use std::ffi::{OsString, c_char, c_int};
use std::mem::MaybeUninit;
use std::time::Duration;

use pshm::Builder;

use crate::native::boundary::{PSHM_FOREVER, boundary, create, given, os_text, release};
use crate::native::error::{Failure, Result};

/// The settings of a job, for `pshm_job_options_set`. docs/jobs/starting.md gives their meanings and defaults.
pub const PSHM_JOB_RANK: c_int = 1;
pub const PSHM_JOB_SIZE: c_int = 2;
pub const PSHM_JOB_QUEUE_DEPTH: c_int = 3;
pub const PSHM_JOB_QUEUE_MEMORY: c_int = 4;
pub const PSHM_JOB_RECEIVE_LIMIT: c_int = 5;
pub const PSHM_JOB_DIRECT_THRESHOLD: c_int = 6;
pub const PSHM_JOB_COMMON_LEN: c_int = 7;
/// 0 or 1.
pub const PSHM_JOB_HUGE_PAGES: c_int = 8;
/// Nanoseconds, or PSHM_FOREVER.
pub const PSHM_JOB_JOIN_TIMEOUT: c_int = 9;
/// The id of a Unix group whose users may join.
pub const PSHM_JOB_GROUP: c_int = 10;
/// The most ranks that `pshm_join_through` puts in one job.
pub const PSHM_JOB_MAX_LOCAL_SIZE: c_int = 11;
/// For `pshm_limit` only: the longest payload that travels in a queue itself.
pub const PSHM_JOB_LONGEST_INLINE: c_int = 12;
/// The most private memory for each sender's messages that have arrived before their receives.
pub const PSHM_JOB_UNMATCHED_LIMIT: c_int = 13;

type Setter = fn(Builder, usize) -> Builder;

/// Settings for any number of joins. What is not set comes from the environment.
#[derive(Default)]
pub struct pshm_job_options {
    name: Option<OsString>,
    numbers: Vec<(Setter, usize)>,
}

pub(super) fn builder_from(options: Option<&pshm_job_options>) -> Builder {
    let Some(pshm_job_options { name, numbers }) = options else { return Builder::default() };
    let named = name.iter().fold(Builder::default(), Builder::job);
    numbers.iter().fold(named, |builder, &(set, value)| set(builder, value))
}

/// Makes options with nothing set.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_job_options_new(options: Option<&mut MaybeUninit<*mut pshm_job_options>>) -> c_int {
    boundary(|| create(options, "options", || Ok(pshm_job_options::default())))
}

/// Frees options, or does nothing for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_job_options_free(options: Option<Box<pshm_job_options>>) {
    release(options);
}

/// Sets the job's name or, with a `/`, the path of its socket.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_job_options_set_name(
    options: Option<&mut pshm_job_options>,
    name: *const c_char,
) -> c_int {
    boundary(|| {
        // SAFETY: the header asks for a valid pointer.
        let name = unsafe { os_text(name, "name") }?;
        given(options, "options")?.name = Some(name.to_owned());
        Ok(())
    })
}

/// Sets one of PSHM_JOB_*.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_job_options_set(options: Option<&mut pshm_job_options>, setting: c_int, value: i64) -> c_int {
    boundary(|| {
        given(options, "options")?.numbers.push((setter(setting, value)?, value as usize));
        Ok(())
    })
}

fn setter(setting: c_int, value: i64) -> Result<Setter> {
    let invalid = |expected| Err(Failure::Argument { name: "value", expected });
    Ok(match setting {
        PSHM_JOB_JOIN_TIMEOUT if value == PSHM_FOREVER => |builder, _| builder.join_timeout(Duration::MAX),
        _ if value < 0 => return invalid("a number that is not negative"),
        PSHM_JOB_RANK => Builder::rank,
        PSHM_JOB_SIZE => Builder::size,
        PSHM_JOB_QUEUE_DEPTH => Builder::queue_depth,
        PSHM_JOB_QUEUE_MEMORY => Builder::queue_memory,
        PSHM_JOB_RECEIVE_LIMIT => Builder::receive_limit,
        PSHM_JOB_DIRECT_THRESHOLD => Builder::direct_threshold,
        PSHM_JOB_COMMON_LEN => Builder::common_len,
        PSHM_JOB_HUGE_PAGES if value > 1 => return invalid("0 or 1"),
        PSHM_JOB_HUGE_PAGES => |builder, wanted| builder.huge_pages(wanted == 1),
        PSHM_JOB_JOIN_TIMEOUT => |builder, timeout| builder.join_timeout(Duration::from_nanos(timeout as u64)),
        PSHM_JOB_GROUP if value > u32::MAX.into() => return invalid("the id of a group"),
        PSHM_JOB_GROUP => |builder, group| builder.group(group as u32),
        PSHM_JOB_MAX_LOCAL_SIZE => Builder::max_local_size,
        PSHM_JOB_UNMATCHED_LIMIT => Builder::unmatched_limit,
        _ => return Err(Failure::Argument { name: "setting", expected: "one of PSHM_JOB_* that can be set" }),
    })
}
