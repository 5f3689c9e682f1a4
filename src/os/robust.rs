//! Having the kernel report a thread's death, through its robust futex list.
//!
//! When a thread ends or its process calls `exec`, `exit_robust_list` (kernel/futex/core.c) sets
//! each listed word that holds the thread's id to `OWNER_DIED`. If `list_op_pending` names a word
//! that is zero, it also wakes one sleeper there (since Linux 5.5).

use std::ptr;
use std::sync::atomic::AtomicU32;

use nix::errno::Errno;

use super::Context;
use crate::Result;

pub const OWNER_DIED: u32 = libc::FUTEX_OWNER_DIED;
pub const THREAD_ID_MASK: u32 = libc::FUTEX_TID_MASK;

/// The kernel's `robust_list_head`, followed by the list's one entry.
#[repr(C)]
struct List {
    first: usize,
    /// From an entry to its word.
    word_offset: usize,
    pending: usize,
    entry: usize,
}

const HEAD_BYTES: usize = 3 * size_of::<usize>();

/// Runs `body` with this thread's id. If the thread dies meanwhile and `life` holds that id, the
/// kernel marks `life` and rings `bell`. This displaces the C library's list, so `body` must not
/// lock a robust pthread mutex.
pub fn with_death_notice(life: &AtomicU32, bell: &AtomicU32, body: impl FnOnce(u32)) -> Result<()> {
    let mut list = List { first: 0, word_offset: 0, pending: 0, entry: 0 };
    let entry = (&raw mut list.entry).expose_provenance();
    let head = (&raw mut list).expose_provenance();
    let word_offset = life.as_ptr().addr().wrapping_sub(entry);
    let pending = bell.as_ptr().addr().wrapping_sub(word_offset);
    // SAFETY: `list` is a local. The write is volatile because only the kernel reads it.
    unsafe { ptr::write_volatile(&raw mut list, List { first: entry, word_offset, pending, entry: head }) };

    // SAFETY: `list` stays in place until `_registered` drops, on unwinding too.
    Errno::result(unsafe { libc::syscall(libc::SYS_set_robust_list, head, HEAD_BYTES) })
        .to("ask the kernel to report this process's death")?;
    let _registered = Registered;
    body(nix::unistd::gettid().as_raw() as u32);
    Ok(())
}

struct Registered;

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: a null head means no list.
        unsafe { libc::syscall(libc::SYS_set_robust_list, 0, HEAD_BYTES) };
    }
}
