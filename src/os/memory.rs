//! Bounds-checked views of a mapping. Each keeps the mapping alive.

use std::any::Any;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use super::copy::racy_copy;
use super::descriptor::Descriptor;
use super::mapping::{Mapping, OnLoan, Queue};

/// A type that can be laid over shared memory.
///
/// # Safety
/// It consists of atomics alone, so any bytes are valid and peers may write them at any time.
pub unsafe trait Overlay: Sync {}

// SAFETY: an atomic.
unsafe impl Overlay for AtomicU32 {}
// SAFETY: an atomic.
unsafe impl Overlay for AtomicU64 {}

/// Makes structures of atomics overlays, and asserts their sizes and their fields' offsets.
macro_rules! overlay {
    ($($name:ident: $size:literal { $($field:ident @ $offset:literal),* })*) => {$(
        // SAFETY: the caller, which must allow unsafe code, vouches that it has only atomics and padding.
        unsafe impl $crate::os::memory::Overlay for $name {}
        static_assertions::const_assert_eq!(size_of::<$name>(), $size);
        $(static_assertions::const_assert_eq!(std::mem::offset_of!($name, $field), $offset);)*
    )*};
}
pub(crate) use overlay;

/// A typed view of shared memory.
pub struct Shared<T: ?Sized> {
    pointer: NonNull<T>,
    mapping: Arc<Mapping>,
}

// SAFETY: it acts as `&T` into memory that it keeps mapped.
unsafe impl<T: ?Sized + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Shared<T> {}

impl<T: ?Sized> Shared<T> {
    /// Narrows the view to a part of it.
    pub fn map<U: ?Sized>(&self, part: impl FnOnce(&T) -> &U) -> Shared<U> {
        Shared { pointer: part(self).into(), mapping: self.mapping.clone() }
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        self.map(|whole| whole)
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `Region::slice` checked bounds and alignment, and `mapping` keeps the memory.
        unsafe { self.pointer.as_ref() }
    }
}

/// Untyped shared bytes that start at a multiple of 8. Offsets out of range panic, so callers
/// check those that come from a peer or a user.
#[derive(Clone)]
pub struct Region {
    start: NonNull<u8>,
    len: usize,
    mapping: Arc<Mapping>,
}

// SAFETY: its safe methods access memory only in ways that tolerate concurrent writers.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    pub(super) fn whole(mapping: Mapping) -> Self {
        Self { start: mapping.start(), len: mapping.len(), mapping: Arc::new(mapping) }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn contains(&self, offset: usize, len: usize) -> bool {
        offset.checked_add(len).is_some_and(|end| end <= self.len)
    }

    #[inline(always)]
    pub fn pointer(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(self.contains(offset, len));
        // SAFETY: inside the mapping, as just checked.
        unsafe { self.start.add(offset) }
    }

    /// Wraps around for an address before the start.
    #[inline(always)]
    pub fn offset_of<T: ?Sized>(&self, inside: *const T) -> usize {
        inside.addr().wrapping_sub(self.start.addr().get())
    }

    /// Lets [`owner_of`](super::mapping::owner_of) lead from any address in the mapping to `owner`.
    pub fn set_owner(&self, owner: Weak<dyn Any + Send + Sync>) {
        self.mapping.set_owner(owner);
    }

    /// Says that the program has pointers into the mapping, so that a forked child keeps it.
    pub fn lend(&self) -> OnLoan {
        self.mapping.lend()
    }

    /// As `lend`, for as long as this region has a word that is not zero at the offset in `head`.
    pub fn lend_while_not_empty(&self, head: &Shared<AtomicU64>) {
        assert!(Arc::ptr_eq(&self.mapping, &head.mapping) && self.len.is_multiple_of(8));
        let (head, start) = (head.as_ptr().expose_provenance(), self.start.as_ptr().expose_provenance());
        // SAFETY: both are aligned views of this mapping.
        unsafe { self.mapping.lend_while_not_empty(Queue { head, words: start..start + self.len }) };
    }

    /// For the mapping of a whole `file`. A child then finds zeros before `start`, and its writes stay its own.
    pub fn lend_only_a_view(&self, start: usize, file: &Descriptor) {
        self.mapping.lend_only_a_view(start, file);
    }

    pub(super) fn pass_on_with(&self, file: &Descriptor) {
        self.mapping.pass_on_with(file);
    }

    /// Ends a child's view. Nothing may be on loan any more.
    pub fn let_go_if_inherited(&self) {
        self.mapping.let_go_if_inherited();
    }

    pub fn part(&self, offset: usize, len: usize) -> Self {
        assert!(offset.is_multiple_of(8));
        Self { start: self.pointer(offset, len), len, mapping: self.mapping.clone() }
    }

    pub fn slice<T: Overlay>(&self, offset: usize, count: usize) -> Shared<[T]> {
        let first = self.pointer(offset, count * size_of::<T>()).cast::<T>();
        assert!(first.is_aligned());
        Shared { pointer: NonNull::slice_from_raw_parts(first, count), mapping: self.mapping.clone() }
    }

    pub fn view<T: Overlay>(&self, offset: usize) -> Shared<T> {
        self.slice(offset, 1).map(|one| &one[0])
    }

    /// The atomic integer at `offset`, rounded down to the integer's alignment.
    #[inline(always)]
    pub fn atomic<T: Overlay>(&self, offset: usize) -> &T {
        const { assert!(align_of::<T>() <= 8) };
        let pointer = self.pointer(offset & !(align_of::<T>() - 1), size_of::<T>());
        // SAFETY: in bounds, aligned because the region is, and valid because `T: Overlay`.
        unsafe { pointer.cast().as_ref() }
    }

    /// As `atomic`, for an offset that a user gave.
    #[inline]
    pub fn aligned_word<T: Overlay>(&self, offset: usize) -> crate::Result<&T> {
        let size = size_of::<T>();
        if offset.is_multiple_of(size) {
            Ok(self.atomic(offset))
        } else {
            Err(crate::Error::Misaligned { offset, size })
        }
    }

    /// # Safety
    /// `offset` must be a multiple of 8, and the word inside the region.
    #[inline(always)]
    pub unsafe fn word_unchecked(&self, offset: usize) -> &AtomicU64 {
        debug_assert!(offset.is_multiple_of(8) && self.contains(offset, 8));
        // SAFETY: by the caller's promise.
        unsafe { self.start.add(offset).cast().as_ref() }
    }

    /// Reads a word that may have become part of a payload. Rust would call that a race; for machine code it
    /// is only a meaningless value.
    ///
    /// # Safety
    /// As for `word_unchecked`.
    #[inline(always)]
    pub unsafe fn racy_load(&self, offset: usize) -> u64 {
        debug_assert!(offset.is_multiple_of(8) && self.contains(offset, 8));
        let start = self.start.as_ptr();
        let word;
        // SAFETY: by the caller's promise.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("mov {}, [{} + {}]", lateout(reg) word, in(reg) start, in(reg) offset,
                options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("ldr {}, [{}, {}]", lateout(reg) word, in(reg) start, in(reg) offset,
                options(nostack, readonly, preserves_flags));
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            {
                word = start.add(offset).cast::<u64>().read_volatile();
            }
        }
        word
    }

    /// The bytes themselves.
    ///
    /// # Safety
    /// The protocol must keep every writer off them while the slice lives.
    #[inline(always)]
    pub unsafe fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: in bounds, and unchanging by the caller's promise.
        unsafe { std::slice::from_raw_parts(self.pointer(offset, len).as_ptr(), len) }
    }

    /// The bytes themselves, to be written.
    ///
    /// # Safety
    /// The protocol must keep everyone else off them while the slice lives.
    #[inline(always)]
    #[allow(clippy::mut_from_ref, reason = "exclusion comes from the protocol")]
    pub unsafe fn bytes_mut(&self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: in bounds, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(offset, len).as_ptr(), len) }
    }

    /// Copies bytes in. A concurrent writer leaves a mix of both.
    #[inline]
    pub fn write(&self, offset: usize, from: &[u8]) {
        // SAFETY: both ranges are valid for `from.len()` bytes.
        unsafe { racy_copy(self.pointer(offset, from.len()).as_ptr(), from.as_ptr(), from.len()) }
    }

    pub fn zero(&self) {
        static ZEROS: [u8; 16 << 10] = [0; 16 << 10];
        (0..self.len).step_by(ZEROS.len()).for_each(|at| self.write(at, &ZEROS[..ZEROS.len().min(self.len - at)]));
    }

    /// Copies bytes out. A concurrent writer gives a mix of old and new.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: both ranges are valid for `into.len()` bytes.
        unsafe { racy_copy(into.as_mut_ptr(), self.pointer(offset, into.len()).as_ptr(), into.len()) }
    }

    /// Any offset will do.
    #[inline(always)]
    pub fn prefetch_for_writing(&self, offset: usize) {
        super::cpu::prefetch_for_writing(self.start.as_ptr().wrapping_add(offset));
    }

    /// Maps all pages in one call, which costs less than a fault on each. They must be reserved.
    pub fn prefault(&self) {
        let skipped = self.start.addr().get() % super::page_size();
        let first_page = self.start.as_ptr().wrapping_sub(skipped);
        // SAFETY: the pages belong to the mapping, and their contents stay as they are.
        // Kernels before 5.14 refuse, and then fault them in on use.
        unsafe { libc::madvise(first_page.cast(), skipped + self.len, libc::MADV_POPULATE_WRITE) };
    }
}
