//! `gasnet_init`: making the nodes, and joining.

use std::ffi::{CStr, OsString, c_char, c_int};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pshm::{Endpoint, MAX_RANKS};

use super::environment::{parse_fraction, parse_integer, parse_maximum, setting};
use super::failure::{NOT_INIT, OK, SPEAKER, refuse, say};
use super::fatal::fatal;
use super::state::{JOB, Job, NODE, NODES};
use super::tools::{page_size, pshm_gasnet_physical_memory};
use super::{barriers, exit, supervisor, wait};

/// # Safety
/// `configuration` is a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_gasnet_init(configuration: *const c_char) -> c_int {
    if JOB.get().is_some() {
        return refuse(NOT_INIT, "gasnet_init or gex_Client_Init may be called only once");
    }
    if let Err(error) = start() {
        say(format_args!("cannot start: {error}"));
        exit::flush_and_end(1);
    }
    // SAFETY: by the caller's promise.
    tracing::debug!(configuration = ?unsafe { CStr::from_ptr(configuration) }, "gasnet_init");
    OK
}

fn start() -> Result<(), Box<dyn std::error::Error>> {
    let _library = pshm::checker::enter_library();
    let grace = setting("GASNET_EXITTIMEOUT", "seconds, from 0.01 to 1000000", |text| {
        let seconds = parse_fraction(text.trim_end_matches(['s', 'S']))?;
        (0.01..=1e6).contains(&seconds).then(|| Duration::from_secs_f64(seconds))
    })?;
    let grace = grace.unwrap_or(Duration::from_secs(1));
    let chosen_maximum = setting("GASNET_MAX_SEGSIZE", "a size such as 512MB, 8GB/H or 0.5/H", |text| {
        parse_maximum(text, pshm_gasnet_physical_memory())
    })?;

    let mut builder = Endpoint::builder().common_len(wait::COMMON_LEN + barriers::COMMON_LEN);
    let mut place = std::env::var_os("PSHM_JOB");
    let nodes = setting("GASNET_PSHM_NODES", "a number from 1 to 1024", |text| {
        usize::try_from(parse_integer(text, 0)?).ok().filter(|nodes| (1..=MAX_RANKS).contains(nodes))
    });
    let asked = nodes.as_ref().ok().copied().flatten();
    if pshm::was_started_as_rank() {
        check_one_machine()?;
    } else {
        let nodes = nodes?;
        builder = match nodes {
            None | Some(1) => builder.size(1).rank(0),
            Some(nodes) => builder.job(job_name(random())).size(nodes).rank(supervisor::fork(nodes, grace)?),
        };
        place = None;
    }
    crate::logging::init();
    let endpoint = builder.join()?;
    if let Some(asked) = asked.filter(|&asked| asked != endpoint.size() && endpoint.rank() == 0) {
        say(format_args!(
            "GASNET_PSHM_NODES is {asked}, but a launcher has started {}, and that stands; start the program without one, or unset the variable",
            endpoint.size()
        ));
    }
    _ = SPEAKER.set(endpoint.rank());
    NODE.store(endpoint.rank() as u32, Relaxed);
    NODES.store(endpoint.size() as u32, Relaxed);

    let control = join_control(&endpoint, place)?;
    let (maximum, is_for_all) = chosen_maximum.unwrap_or_else(|| (room_for_segments(), true));
    let local_maximum = if is_for_all { maximum / endpoint.size() } else { maximum };
    let local_maximum = local_maximum - local_maximum % page_size();
    let global_maximum = control.exchange(&local_maximum)?.into_iter().fold(local_maximum, usize::min);
    let job = JOB.get_or_init(|| Job { endpoint, control, local_maximum, global_maximum });
    exit::watch(&job.control, grace)
}

/// Otherwise each machine's ranks would run as a job of their own, and say nothing.
fn check_one_machine() -> Result<(), String> {
    /// The mark of each launcher, from the innermost, and two of its variables that are equal on one machine.
    const SIGNS: [[&str; 3]; 5] = [
        ["TORCHELASTIC_RUN_ID", "LOCAL_WORLD_SIZE", "WORLD_SIZE"],
        ["OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"],
        ["MPI_LOCALNRANKS", "MPI_LOCALNRANKS", "PMI_SIZE"],
        // With `-pmi-port` no rank is told the size, but on some machine the two ranks differ.
        ["MPI_LOCALNRANKS", "MPI_LOCALRANKID", "PMI_ID"],
        ["SLURM_STEP_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE", "SLURM_STEP_NUM_TASKS"],
    ];
    let read = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    match SIGNS.into_iter().find_map(|[mark, here, all]| read(mark).and(read(here).zip(read(all)))) {
        Some((here, all)) if here != all && read("PSHM_RANK").is_none() => {
            Err("the launcher has spread the nodes over several machines; start them all on one".into())
        }
        _ => Ok(()),
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

fn job_name(id: u64) -> OsString {
    format!("gasnet-{id:016x}").into()
}

/// `place` is the first job's name. If that is a path, the nodes may share nothing but its folder.
fn join_control(first: &Endpoint, place: Option<OsString>) -> pshm::Result<Endpoint> {
    let name = match place.filter(|place| place.as_encoded_bytes().contains(&b'/')) {
        Some(folder) if Path::new(&folder).is_dir() => Path::new(&folder).join("control").into(),
        Some(socket) => [socket, ".control".into()].into_iter().collect(),
        None => job_name(first.exchange(&random())?[0]),
    };
    let builder = Endpoint::builder().job(name).rank(first.rank()).size(first.size());
    builder.queue_depth(4).queue_memory(1 << 20).huge_pages(false).common_len(exit::COMMON_LEN).join()
}

/// For all nodes together: they lie in one file, and each node maps them all.
fn room_for_segments() -> usize {
    let half_of = |resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the call only fills in the structure.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur / 2
    };
    (pshm_gasnet_physical_memory() / 4 * 3).min(half_of(libc::RLIMIT_AS)).min(half_of(libc::RLIMIT_FSIZE)) as usize
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_largest_segment(is_global: c_int) -> usize {
    let Some(job) = JOB.get() else { fatal("call gasnet_init before asking for the largest segment") };
    if is_global != 0 { job.global_maximum } else { job.local_maximum }
}
