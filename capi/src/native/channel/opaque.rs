//! Rust values inside the caller's structs, so that a sample, a loan or a call allocates nothing.

use std::mem::MaybeUninit;

/// Where a `T` lies in a struct's `opaque`. It is safe to write to, and another field says whether it holds one.
#[inline(always)]
pub(super) fn place_mut<T, const N: usize>(opaque: &mut [MaybeUninit<u64>; N]) -> &mut MaybeUninit<T> {
    const { assert!(size_of::<T>() <= size_of::<[u64; N]>() && align_of::<T>() <= align_of::<u64>()) };
    // SAFETY: it fits, and both types allow any bytes.
    unsafe { &mut *opaque.as_mut_ptr().cast() }
}

/// As [`place_mut`], to read.
#[inline(always)]
pub(super) fn place<T, const N: usize>(opaque: &[MaybeUninit<u64>; N]) -> &MaybeUninit<T> {
    const { assert!(size_of::<T>() <= size_of::<[u64; N]>() && align_of::<T>() <= align_of::<u64>()) };
    // SAFETY: as above.
    unsafe { &*opaque.as_ptr().cast() }
}
