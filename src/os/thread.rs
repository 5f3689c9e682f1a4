//! Threads and the processors that they run on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// Taking a lock with atomic operations this many times costs a few times as much as one `fence_threads`.
pub const LOCKS_PER_FENCE: u32 = 1024;

/// Without a fence, every processor's stores become visible in far less time than this.
pub const DRAIN_TIME: Duration = Duration::from_millis(10);

/// Unique among living threads, even, and never 0.
#[inline(always)]
pub fn id() -> usize {
    let control_block: usize;
    // SAFETY: it reads the thread pointer. In a shared library, a thread-local would cost a call.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:[0]", out(reg) control_block, options(nostack, nomem, pure, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) control_block, options(nostack, nomem, pure, preserves_flags));
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        {
            control_block = libc::pthread_self() as usize;
        }
    }
    control_block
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
static IS_FENCED_REMOTELY: AtomicBool = AtomicBool::new(false);

/// Prepares `fence_threads`, and says whether `fence_processes` will reach this process. The kernel
/// does this at once only while the process has one thread.
pub fn enable_remote_fences() -> bool {
    enable_thread_fences();
    let is_enabled = membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
    IS_FENCED_REMOTELY.store(is_enabled, Relaxed);
    is_enabled
}

/// What `enable_remote_fences` has said last.
#[inline(always)]
pub fn is_fenced_remotely() -> bool {
    IS_FENCED_REMOTELY.load(Relaxed)
}

/// Prepares only `fence_threads`.
pub fn enable_thread_fences() {
    CAN_FENCE_THREADS.store(membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED), Relaxed);
}

pub fn can_fence_threads() -> bool {
    CAN_FENCE_THREADS.load(Relaxed)
}

/// Acts as a full fence in every thread of this process, wherever each has got to.
pub fn fence_threads() {
    if !membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
        // A seccomp filter came after joining. From now on no lock finds a new favourite.
        CAN_FENCE_THREADS.store(false, Relaxed);
        thread::sleep(DRAIN_TIME);
    }
}

/// The same for all processes that have enabled it. It interrupts each core that runs one. False if it is denied.
#[must_use]
pub fn fence_processes() -> bool {
    membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED)
}
