//! Hints to the processor, and its vectors.

use std::hint::spin_loop;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

/// Starts taking a line from other cores. Any address will do.
#[inline(always)]
pub fn prefetch_for_writing<T>(_line: *const T) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags))
    };
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) _line, options(nostack, readonly, preserves_flags))
    };
}

/// Starts fetching a line. Any address will do.
#[inline(always)]
pub fn prefetch<T>(_line: *const T) {
    // SAFETY: as for `prefetch_for_writing`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) _line, options(nostack, readonly, preserves_flags))
    };
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _line, options(nostack, readonly, preserves_flags))
    };
}

/// Moves a line that has just been written to the shared cache, where its reader finds it sooner. Any address will do.
#[inline(always)]
pub fn demote<T>(_line: *const T) {
    // SAFETY: as for `prefetch_for_writing`. Processors without the instruction take it for a no-op.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("cldemote [{}]", in(reg) _line, options(nostack, readonly, preserves_flags))
    };
}

/// Marks the branch that calls it as rare.
#[cold]
#[inline]
pub fn unlikely() {}

/// Idles for about this long, without touching shared memory.
#[inline]
pub fn pause(nanos: u32) {
    /// One pause instruction lasts from under 1 ns to over 50, by the processor.
    static PAUSES_IN_1024_NANOS: AtomicU32 = AtomicU32::new(0);
    if PAUSES_IN_1024_NANOS.load(Relaxed) == 0 {
        PAUSES_IN_1024_NANOS.store(count_pauses_in_1024_nanos(), Relaxed);
    }
    (0..(nanos * PAUSES_IN_1024_NANOS.load(Relaxed)).div_ceil(1024)).for_each(|_| spin_loop());
}

#[cold]
fn count_pauses_in_1024_nanos() -> u32 {
    const PAUSES: u32 = 128;
    let time = |_| {
        let start = Instant::now();
        (0..PAUSES).for_each(|_| spin_loop());
        start.elapsed().as_nanos()
    };
    // The fastest of three, since an interrupt may fall into one.
    let nanos = (0..3).map(time).min().unwrap_or(0);
    (u128::from(1024 * PAUSES) / nanos.max(1)).clamp(8, 4096) as u32
}

/// Runs a pass over `len` bytes with the widest vectors that the processor has, if the pass is inlined.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn with_widest_vectors<T>(len: usize, pass: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if len > 64 && is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(pass: impl FnOnce() -> T) -> T {
            pass()
        }
        // SAFETY: the processor has the feature.
        return unsafe { with_avx2(pass) };
    }
    pass()
}
