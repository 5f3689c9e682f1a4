//! The built-in operators, and their inner loops.
//!
//! Each gives the same bits with its operands swapped, on every processor. That is why every NaN becomes the same NaN.

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::os::cpu::with_widest_vectors;

/// A built-in operator of a reduction.
///
/// Integers wrap around. Floating-point results are rounded after each step; any NaN gives a NaN, and -0 is less than +0.
/// The last three are for integers only.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub enum Operator {
    Sum,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
}

pub const OPERATOR_NAMES: [&str; 7] = ["sum", "product", "minimum", "maximum", "and", "or", "xor"];
/// By `Kernels::CODE`. The integers come first.
pub const TYPE_NAMES: [&str; 12] = ["u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"];

impl Operator {
    #[inline(always)]
    pub(crate) fn applies_to(self, code: u32) -> bool {
        code < f16::CODE || !matches!(self, Self::And | Self::Or | Self::Xor)
    }
}

/// A type that [`Operator`]s apply to: an integer of 8 to 64 bits, `f32`, `f64`, [`f16`](struct@f16) or [`bf16`].
#[allow(private_bounds, reason = "it is sealed")]
pub trait Number: Pod + Kernels {}

impl<T: Pod + Kernels> Number for T {}

pub(crate) trait Kernels: Sized {
    const CODE: u32;
    fn fold(operator: Operator, so_far: &mut [Self], next: &[Self]);
}

#[inline(always)]
pub fn each<T: Copy>(so_far: &mut [T], next: &[T], combine: impl Fn(T, T) -> T) {
    with_widest_vectors(
        size_of_val(next),
        #[inline(always)]
        || so_far.iter_mut().zip(next).for_each(|(so_far, &next)| *so_far = combine(*so_far, next)),
    );
}

macro_rules! integers {
    ($($type:ty: $code:literal),*) => {$(
        impl Kernels for $type {
            const CODE: u32 = $code;

            fn fold(operator: Operator, so_far: &mut [Self], next: &[Self]) {
                match operator {
                    Operator::Sum => each(so_far, next, Self::wrapping_add),
                    Operator::Product => each(so_far, next, Self::wrapping_mul),
                    Operator::Min => each(so_far, next, Self::min),
                    Operator::Max => each(so_far, next, Self::max),
                    Operator::And => each(so_far, next, |a, b| a & b),
                    Operator::Or => each(so_far, next, |a, b| a | b),
                    Operator::Xor => each(so_far, next, |a, b| a ^ b),
                }
            }
        }
    )*};
}

integers!(u8: 0, u16: 1, u32: 2, u64: 3, i8: 4, i16: 5, i32: 6, i64: 7, usize: 3, isize: 7);

macro_rules! floats {
    ($($type:ty: $code:literal),*) => {$(
        impl Kernels for $type {
            const CODE: u32 = $code;

            fn fold(operator: Operator, so_far: &mut [Self], next: &[Self]) {
                // The bits of `NAN` may differ between releases of Rust.
                const ONE_NAN: $type = <$type>::from_bits(<$type>::INFINITY.to_bits() | 1 << (<$type>::MANTISSA_DIGITS - 2));
                let settle = |value: Self| if value.is_nan() { ONE_NAN } else { value };
                // Of two that are equal, only zeros can differ, in their sign bit.
                let choose = |a: Self, b: Self, takes_a: bool, if_equal| {
                    let chosen = if a == b { Self::from_bits(if_equal) } else if takes_a { a } else { b };
                    if a.is_nan() | b.is_nan() { ONE_NAN } else { chosen }
                };
                match operator {
                    Operator::Sum => each(so_far, next, |a, b| settle(a + b)),
                    Operator::Product => each(so_far, next, |a, b| settle(a * b)),
                    Operator::Min => each(so_far, next, |a, b| choose(a, b, a < b, a.to_bits() | b.to_bits())),
                    Operator::Max => each(so_far, next, |a, b| choose(a, b, a > b, a.to_bits() & b.to_bits())),
                    _ => panic!("{operator:?} is for integers only"),
                }
            }
        }
    )*};
}

floats!(f32: 10, f64: 11);

/// An `f32` has over twice the digits of either half, so rounding to it first changes no result.
macro_rules! halves {
    ($($type:ty: $code:literal),*) => {$(
        impl Kernels for $type {
            const CODE: u32 = $code;

            fn fold(operator: Operator, so_far: &mut [Self], next: &[Self]) {
                const BLOCK: usize = 256;
                let (mut left, mut right) = ([0.0; BLOCK], [0.0; BLOCK]);
                for (so_far, next) in so_far.chunks_mut(BLOCK).zip(next.chunks(BLOCK)) {
                    let (left, right) = (&mut left[..next.len()], &mut right[..next.len()]);
                    Self::widen(so_far, left);
                    Self::widen(next, right);
                    f32::fold(operator, left, right);
                    Self::narrow(left, so_far);
                }
            }
        }
    )*};
}

halves!(f16: 8, bf16: 9);

trait Half: Sized {
    fn widen(from: &[Self], to: &mut [f32]);
    fn narrow(from: &[f32], to: &mut [Self]);
}

impl Half for f16 {
    fn widen(from: &[Self], to: &mut [f32]) {
        from.convert_to_f32_slice(to);
    }

    fn narrow(from: &[f32], to: &mut [Self]) {
        to.convert_from_f32_slice(from);
    }
}

/// The library converts these one at a time, since it must mind every kind of NaN.
impl Half for bf16 {
    fn widen(from: &[Self], to: &mut [f32]) {
        convert(from, to, |half| f32::from_bits(u32::from(half.to_bits()) << 16));
    }

    fn narrow(from: &[f32], to: &mut [Self]) {
        let to_nearest_even = |bits: u32| (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        convert(from, to, |wide| Self::from_bits(to_nearest_even(wide.to_bits()) as u16));
    }
}

#[inline(always)]
fn convert<From: Copy, To>(from: &[From], to: &mut [To], one: impl Fn(From) -> To) {
    with_widest_vectors(
        size_of_val(from),
        #[inline(always)]
        || to.iter_mut().zip(from).for_each(|(to, &from)| *to = one(from)),
    );
}
