//! How a reduction combines values.

use std::fmt;

use super::numbers::{self, Number, Operator};

/// The operator of a reduction: an [`Operator`] on [`Number`]s, or the program's own.
///
/// Any `Fn(T, T) -> T` is one. Values are folded from the left in the order of ranks, so it need be neither
/// commutative nor associative. Every rank must give the same. It may run on any thread that waits or polls, and like a
/// handler it must not wait.
///
/// ```
/// let endpoint = pshm::Endpoint::join()?;
/// let mut best = [[7, endpoint.rank() as u32]];
/// endpoint.world().all_reduce(&mut best, |a: [u32; 2], b: [u32; 2]| a.max(b))?;
/// # Ok::<(), pshm::Error>(())
/// ```
pub trait Fold<T> {
    /// Combines each value of `so_far` with the one of `next`, which is as long.
    fn fold(&self, so_far: &mut [T], next: &[T]);

    #[doc(hidden)]
    fn built_in(&self) -> Option<(Operator, u32)> {
        None
    }
}

impl<T: Copy, F: Fn(T, T) -> T> Fold<T> for F {
    #[inline]
    fn fold(&self, so_far: &mut [T], next: &[T]) {
        numbers::each(so_far, next, self);
    }
}

impl<T: Number> Fold<T> for Operator {
    #[inline]
    fn fold(&self, so_far: &mut [T], next: &[T]) {
        T::fold(*self, so_far, next);
    }

    #[inline]
    fn built_in(&self) -> Option<(Operator, u32)> {
        Some((*self, T::CODE))
    }
}

/// What ranks compare of a reduction's operator and type: `| size: 16 | type: 4 | operator: 4 |`. The program's own
/// operator has zeros for the last two.
#[derive(Clone, Copy)]
pub struct Signature(pub u32);

impl Signature {
    #[inline(always)]
    pub fn new<T>(size: usize, operator: &impl Fold<T>) -> Self {
        let known = operator.built_in().map_or(0, |(operator, code)| code << 4 | (operator as u32 + 1));
        Self((size as u32) << 8 | known)
    }

    /// Of one value.
    #[inline(always)]
    pub fn size(self) -> usize {
        (self.0 >> 8) as usize
    }

    /// Whether the operator gives the same bits with its operands swapped.
    #[inline(always)]
    pub fn commutes(self) -> bool {
        self.0 & 15 != 0
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operator = numbers::OPERATOR_NAMES.get((self.0 as usize & 15).wrapping_sub(1));
        match operator.zip(numbers::TYPE_NAMES.get(self.0 as usize >> 4 & 15)) {
            Some((operator, name)) => write!(formatter, "{name} by {operator}"),
            None => write!(formatter, "values of {} bytes by its own operator", self.size()),
        }
    }
}
