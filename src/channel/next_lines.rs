//! Taking the cache lines of a thread's next sample while it fetches the one that it will answer.
//!
//! Taking them earlier is not enough: the receiver's hardware prefetcher takes them back as it reads their neighbours.

use std::cell::Cell;

use crate::os::cpu::prefetch_for_writing;

thread_local! {
    /// Of a record and its bytes, or zeros. They are only ever prefetched, so they may outlive their channel.
    static LINES: Cell<[usize; 2]> = const { Cell::new([0; 2]) };
}

/// Takes them now too, for a thread that only sends.
#[inline(always)]
pub fn note(lines: [usize; 2]) {
    prefetch(lines);
    LINES.set(lines);
}

#[inline(always)]
pub fn take() {
    let lines = LINES.take();
    if lines[0] != 0 {
        prefetch(lines);
    }
}

#[inline(always)]
fn prefetch(lines: [usize; 2]) {
    lines.into_iter().for_each(|line| prefetch_for_writing(line as *const u8));
}
