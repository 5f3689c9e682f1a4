//! Threads and the processors that they run on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;

use super::Context;
use super::fork::Origin;
use crate::Result;

/// Taking a lock with atomic operations this many times costs a few times as much as one `fence_threads`.
pub const LOCKS_PER_FENCE: u32 = 1024;

/// Unique among living threads, even, and never 0.
#[inline(always)]
pub fn id() -> usize {
    thread_local!(static ANCHOR: u16 = const { 0 });
    ANCHOR.with(|anchor| std::ptr::from_ref(anchor).addr())
}

/// Lets another thread of this process finish a few instructions. `tries` counts the calls, from 0.
#[cold]
pub fn wait_for_another(tries: &mut u32) {
    *tries = tries.saturating_add(1);
    match *tries {
        ..=7 => super::cpu::pause(16 << *tries),
        // It is not running. Unlike a yield, a sleep lets a thread of lower priority run, and ends on time.
        _ => thread::sleep(Duration::from_micros(20)),
    }
}

/// A thread of the library's own. Dropping it waits for its end.
pub struct Background {
    handle: Option<JoinHandle<()>>,
    origin: Origin,
}

impl Background {
    /// Starts it with all signals blocked, so that the program's own threads receive them.
    pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<Self> {
        let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).to("block signals")?;
        let spawned = thread::Builder::new().name(name.into()).spawn(body);
        before.thread_set_mask().to("restore signals")?;
        Ok(Self { handle: Some(spawned.to("start a thread")?), origin: Origin::here() })
    }

    pub fn is_running(&self) -> bool {
        self.origin.is_here() && self.handle.as_ref().is_some_and(|handle| !handle.is_finished())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        match self.handle.take() {
            // A thread cannot wait for its own end.
            Some(handle) if self.origin.is_here() && handle.thread().id() == thread::current().id() => {}
            Some(handle) if self.origin.is_here() => _ = handle.join(),
            // A forked child has no such thread.
            handle => std::mem::forget(handle),
        }
    }
}

/// The processors that this thread may run on, or all on a machine with too many to tell.
pub fn allowed_cpus() -> impl Iterator<Item = usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0));
    (0..CpuSet::count()).filter(move |&cpu| allowed.as_ref().map_or(true, |set| set.is_set(cpu) == Ok(true)))
}

/// The processor that this thread runs on, or one that it has just left.
pub fn current_cpu() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { libc::sched_getcpu() as u32 }
}

pub fn online_cpus() -> usize {
    // SAFETY: sysconf takes no pointers.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: it takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

static CAN_FENCE_THREADS: AtomicBool = AtomicBool::new(false);

/// Prepares `fence_threads`, and says whether `fence_processes` will reach this process. The kernel
/// does this at once only while the process has one thread.
pub fn enable_remote_fences() -> bool {
    CAN_FENCE_THREADS.store(membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED), Relaxed);
    membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED)
}

pub fn can_fence_threads() -> bool {
    CAN_FENCE_THREADS.load(Relaxed)
}

/// Acts as a full fence in every thread of this process, wherever each has got to.
pub fn fence_threads() {
    fence_remotely(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

/// The same for all processes that have enabled it. It interrupts each core that runs one.
pub fn fence_processes() {
    fence_remotely(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}

fn fence_remotely(command: libc::c_int) {
    if !membarrier(command) {
        // A seccomp filter came after joining. Stores drain in far less time than this.
        CAN_FENCE_THREADS.store(false, Relaxed);
        thread::sleep(Duration::from_millis(10));
    }
}
