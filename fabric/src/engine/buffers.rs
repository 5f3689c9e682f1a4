//! The program's buffers, which may be in several parts.

use std::ffi::c_void;

use libc::iovec;

use crate::abi::FI_EINVAL;
use crate::object::{Result, require};

pub const MAX_PARTS: usize = 8;

/// They are the provider's until their call has completed.
pub struct Buffers {
    start: *mut u8,
    len: usize,
    /// If there are several, in place of `start`.
    parts: Option<Box<Parts>>,
}

type Parts = [(*mut u8, usize); MAX_PARTS];

// SAFETY: any thread may make progress on a call.
unsafe impl Send for Buffers {}

impl Buffers {
    pub const NONE: Self = Self { start: std::ptr::null_mut(), len: 0, parts: None };

    /// # Safety
    /// The bytes stay valid and are left alone for as long as this exists. They are writable if it is to receive.
    #[inline(always)]
    pub unsafe fn one(start: *mut c_void, len: usize) -> Result<Self> {
        require(len == 0 || (!start.is_null() && len <= isize::MAX as usize), FI_EINVAL)?;
        Ok(Self { start: start.cast(), len, parts: None })
    }

    /// # Safety
    /// As for `one`, of each of `count` parts.
    #[inline(always)]
    pub unsafe fn several(first: *const iovec, count: usize) -> Result<Self> {
        require(count <= MAX_PARTS && (count == 0 || !first.is_null()), FI_EINVAL)?;
        // SAFETY: the caller's promise.
        let part = |index: usize| unsafe { Self::one((*first.add(index)).iov_base, (*first.add(index)).iov_len) };
        if count <= 1 {
            return if count == 0 { Ok(Self::NONE) } else { part(0) };
        }
        let (mut parts, mut len) = (Box::new([(Self::NONE.start, 0); MAX_PARTS]), 0_isize);
        for (index, place) in parts[..count].iter_mut().enumerate() {
            *place = part(index).map(|part| (part.start, part.len))?;
            len = len.checked_add_unsigned(place.1).ok_or(FI_EINVAL)?;
        }
        Ok(Self { len: len as usize, parts: Some(parts), ..Self::NONE })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_contiguous(&self) -> bool {
        self.parts.is_none()
    }

    /// Of contiguous ones.
    pub fn address(&self) -> usize {
        self.start.expose_provenance()
    }

    /// Of contiguous ones: takes up to `len` bytes off the front, and as many more as keep the rest aligned to 8.
    pub fn split_off_front(&mut self, len: usize) -> Self {
        let front = Self { len: len.min(self.len), parts: None, ..*self };
        let skipped = front.len.next_multiple_of(8).min(self.len);
        (self.start, self.len) = (self.start.wrapping_add(skipped), self.len - skipped);
        front
    }

    /// Lends up to `len` bytes from `offset` on, in parts.
    #[inline(always)]
    pub fn lend<T>(&self, offset: usize, len: usize, to: impl FnOnce(&[&[u8]]) -> T) -> T {
        let (mut pieces, mut count) = ([&[][..]; MAX_PARTS], 0);
        self.for_each_piece(offset, len, |start, len| {
            // SAFETY: the promise of the constructor.
            pieces[count] = unsafe { std::slice::from_raw_parts(start, len) };
            count += 1;
        });
        to(&pieces[..count])
    }

    /// All of contiguous ones.
    #[inline(always)]
    pub fn whole(&self) -> Option<&[u8]> {
        let start = if self.len == 0 { std::ptr::dangling() } else { self.start.cast_const() };
        // SAFETY: the promise of the constructor.
        self.is_contiguous().then(|| unsafe { std::slice::from_raw_parts(start, self.len) })
    }

    /// Copies bytes in at `offset`, and drops those that do not fit.
    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        if self.is_contiguous() && offset == 0 && self.len != 0 {
            // SAFETY: the promise of the constructor.
            return unsafe { self.start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len().min(self.len)) };
        }
        self.scatter(offset, bytes);
    }

    #[inline(never)]
    fn scatter(&self, offset: usize, mut bytes: &[u8]) {
        self.for_each_piece(offset, bytes.len(), |start, len| {
            // SAFETY: the promise of the constructor.
            unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), len) };
            bytes = &bytes[len..];
        });
    }

    /// No piece is empty.
    #[inline(always)]
    fn for_each_piece(&self, mut offset: usize, mut len: usize, mut visit: impl FnMut(*mut u8, usize)) {
        let mut visit_part = |&(start, part_len): &(*mut u8, usize)| {
            let taken = part_len.saturating_sub(offset).min(len);
            if taken != 0 {
                visit(start.wrapping_add(offset), taken);
            }
            (offset, len) = (offset.saturating_sub(part_len), len - taken);
        };
        match &self.parts {
            None => visit_part(&(self.start, self.len)),
            Some(parts) => parts.iter().for_each(visit_part),
        }
    }
}
