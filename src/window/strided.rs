//! Puts and gets of elements that lie at regular distances.
#![allow(unsafe_code)]

use super::SharedBytes;
use super::walk::{Step, walk};
use crate::{Error, Result};

/// The most dimensions that a strided put or get can have.
pub const MAX_DIMENSIONS: usize = 32;

/// One dimension of a [strided put](SharedBytes::put_strided) or get.
///
/// A stride is the distance in bytes from the start of one element to that of the next. It may be negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// The number of elements along it.
    pub count: usize,
    /// The stride in the shared bytes.
    pub shared_stride: isize,
    /// The stride in the caller's own bytes.
    pub local_stride: isize,
}

impl SharedBytes {
    /// Copies elements of `element_len` bytes in. The first goes from `start` in `bytes` to `offset`, and `dimensions`,
    /// in any order, say where the others lie.
    ///
    /// ```
    /// use pshm::{Dimension, bytemuck::cast_slice};
    ///
    /// let endpoint = pshm::Endpoint::join()?;
    /// let window = endpoint.create_window(16)?;
    /// let matrix = [[1.0_f64, 2.0, 3.0], [4.0, 5.0, 6.0]];
    /// let column = Dimension { count: 2, shared_stride: 8, local_stride: 24 };
    /// window.put_strided(0, cast_slice(&matrix), 16, 8, &[column])?;
    /// assert_eq!(f64::from_bits(window.atomic64(8)?.load()), 6.0);
    /// # Ok::<(), pshm::Error>(())
    /// ```
    ///
    /// Nothing is copied unless every element is in range on both sides. If a count or `element_len` is 0, there is
    /// nothing to be out of range.
    ///
    /// Elements may overlap where they are read. Where they are written, that leaves unspecified bytes, and it is an
    /// [`Error::Misuse`] if they have more bytes in all than the range that they span.
    pub fn put_strided(
        &self,
        offset: usize,
        bytes: &[u8],
        start: usize,
        element_len: usize,
        dimensions: &[Dimension],
    ) -> Result<()> {
        let local = Side { first: bytes.as_ptr().cast_mut().wrapping_add(start), offset: start, size: bytes.len() };
        // SAFETY: `local` describes `bytes`, and a put only reads them.
        unsafe { self.copy_strided(Direction::Put, offset, local, element_len, dimensions) }
    }

    /// Copies elements out: the reverse of [`put_strided`](Self::put_strided). The rest of `bytes` stays as it is.
    pub fn get_strided(
        &self,
        offset: usize,
        bytes: &mut [u8],
        start: usize,
        element_len: usize,
        dimensions: &[Dimension],
    ) -> Result<()> {
        let local = Side { first: bytes.as_mut_ptr().wrapping_add(start), offset: start, size: bytes.len() };
        // SAFETY: `local` describes `bytes`.
        unsafe { self.copy_strided(Direction::Get, offset, local, element_len, dimensions) }
    }

    /// For C, whose caller may not own the bytes between the elements, so that no slice can cover them.
    ///
    /// # Safety
    /// The elements around `first` are valid for reading.
    #[doc(hidden)]
    pub unsafe fn put_strided_raw(
        &self,
        offset: usize,
        first: *const u8,
        element_len: usize,
        dimensions: &[impl Copy + Into<Dimension>],
    ) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.copy_strided(Direction::Put, offset, Side::anywhere(first.cast_mut()), element_len, dimensions) }
    }

    /// # Safety
    /// The elements around `first` are valid for writing.
    #[doc(hidden)]
    pub unsafe fn get_strided_raw(
        &self,
        offset: usize,
        first: *mut u8,
        element_len: usize,
        dimensions: &[impl Copy + Into<Dimension>],
    ) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.copy_strided(Direction::Get, offset, Side::anywhere(first), element_len, dimensions) }
    }

    /// # Safety
    /// If the elements are in the range of `local`, they are valid for reading, and in a get for writing.
    unsafe fn copy_strided(
        &self,
        direction: Direction,
        offset: usize,
        local: Side,
        element_len: usize,
        dimensions: &[impl Copy + Into<Dimension>],
    ) -> Result<()> {
        // An empty range fails only in a forked child.
        self.check(0, 0)?;
        Error::at_most("the number of dimensions", dimensions.len(), MAX_DIMENSIONS)?;
        let mut steps = [Step::default(); MAX_DIMENSIONS];
        let steps = &mut steps[..dimensions.len()];
        for (step, &dimension) in steps.iter_mut().zip(dimensions) {
            let Dimension { count, shared_stride, local_stride } = dimension.into();
            let (to, from) = direction.to_and_from(shared_stride, local_stride);
            *step = Step { count, to, from };
        }
        let total = steps.iter().fold(element_len, |total, step| total.saturating_mul(step.count));
        if total == 0 {
            return Ok(());
        }

        let shared = Side { first: self.as_ptr().wrapping_add(offset), offset, size: self.len() };
        let (to, from) = direction.to_and_from(shared, local);
        from.span(element_len, steps, |step| step.from)?;
        // This bounds the work by the target's size, whatever the counts.
        if total > to.span(element_len, steps, |step| step.to)? {
            return Err(Error::Misuse("the elements overlap where they are written; check the counts and strides"));
        }
        // SAFETY: no count is 0, `total` did not overflow, and every element is in range on both sides.
        unsafe { walk(to.first, from.first, element_len, steps) };
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Put,
    Get,
}

impl Direction {
    fn to_and_from<T>(self, shared: T, local: T) -> (T, T) {
        match self {
            Self::Put => (shared, local),
            Self::Get => (local, shared),
        }
    }
}

/// A source or a target of `size` bytes. Its `first` element is at `offset`, which is not yet checked.
struct Side {
    first: *mut u8,
    offset: usize,
    size: usize,
}

impl Side {
    fn anywhere(first: *mut u8) -> Self {
        Self { first, offset: first.addr(), size: usize::MAX }
    }

    /// The number of bytes from the lowest element to the end of the highest, if they are in range. No count is 0.
    fn span(&self, element_len: usize, steps: &[Step], stride: impl Fn(&Step) -> isize) -> Result<usize> {
        let (mut below, mut len) = (0_usize, element_len);
        for step in steps {
            let reach = stride(step).unsigned_abs().saturating_mul(step.count - 1);
            len = len.saturating_add(reach);
            below = below.saturating_add(if stride(step) < 0 { reach } else { 0 });
        }
        let end = self.offset.checked_sub(below).and_then(|lowest| lowest.checked_add(len));
        if len <= isize::MAX as usize && end.is_some_and(|end| end <= self.size) {
            return Ok(len);
        }
        Err(Error::OutOfRange { offset: self.offset.wrapping_sub(below), len, size: self.size })
    }
}
