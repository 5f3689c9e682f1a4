//! The operators of reductions, as folds over bytes.

use std::ffi::{c_int, c_void};

use bytemuck::{cast_slice, cast_slice_mut};
use pshm::half::{bf16, f16};
use pshm::{Fold, Number, Operator};

use crate::native::boundary::{call_back, check_reserved};
use crate::native::error::{Failure, Result};
use crate::native::job::handlers::Context;

/// The types of a built-in reduction. These eight are `uint8_t` to `int64_t`.
pub const PSHM_NUMBER_U8: c_int = 1;
pub const PSHM_NUMBER_U16: c_int = 2;
pub const PSHM_NUMBER_U32: c_int = 3;
pub const PSHM_NUMBER_U64: c_int = 4;
pub const PSHM_NUMBER_I8: c_int = 5;
pub const PSHM_NUMBER_I16: c_int = 6;
pub const PSHM_NUMBER_I32: c_int = 7;
pub const PSHM_NUMBER_I64: c_int = 8;
/// IEEE 754 binary16.
pub const PSHM_NUMBER_F16: c_int = 9;
/// bfloat16.
pub const PSHM_NUMBER_BF16: c_int = 10;
pub const PSHM_NUMBER_F32: c_int = 11;
pub const PSHM_NUMBER_F64: c_int = 12;

/// The operators of a built-in reduction.
pub const PSHM_REDUCE_SUM: c_int = 1;
pub const PSHM_REDUCE_PRODUCT: c_int = 2;
pub const PSHM_REDUCE_MIN: c_int = 3;
pub const PSHM_REDUCE_MAX: c_int = 4;
/// These three are bitwise, and for integers only.
pub const PSHM_REDUCE_AND: c_int = 5;
pub const PSHM_REDUCE_OR: c_int = 6;
pub const PSHM_REDUCE_XOR: c_int = 7;

/// Combines each of the `count` values of `so_far` with the one of `next`, which comes from a higher rank.
/// It runs on any thread that polls, tests or waits. It must not wait, poll, throw or `longjmp`.
pub type pshm_fold =
    Option<unsafe extern "C" fn(so_far: *mut c_void, next: *const c_void, count: usize, context: *mut c_void)>;

/// How a reduction combines values. Set `type` and `op`, or else `fold` and `size`, and leave the rest zero.
#[repr(C)]
pub struct pshm_reduction {
    /// One of PSHM_NUMBER_*.
    pub r#type: c_int,
    /// One of PSHM_REDUCE_*.
    pub op: c_int,
    pub fold: pshm_fold,
    /// The bytes in one of `fold`'s values, from 1 to 512.
    pub size: usize,
    pub context: *mut c_void,
    /// For a later release. It must be zero.
    pub reserved: u64,
}

/// One type for all operators, so that the library holds each reduction's code once.
pub(crate) struct ByteFold {
    pub size: usize,
    pub alignment: usize,
    kernel: Kernel,
}

enum Kernel {
    BuiltIn { operator: Operator, fold: fn(Operator, &mut [u8], &[u8]), identity: Option<(Operator, u32)> },
    Own(unsafe extern "C" fn(*mut c_void, *const c_void, usize, *mut c_void), Context),
}

impl ByteFold {
    /// # Safety
    /// Its `fold` can be called with its `context`, for as long as this is used.
    pub unsafe fn new(&pshm_reduction { r#type, op, fold, size, context, reserved }: &pshm_reduction) -> Result<Self> {
        check_reserved(reserved)?;
        let invalid = |name, expected| Err(Failure::Argument { name, expected });
        match (fold, size) {
            (None, 0) => {}
            (Some(fold), 1..) if r#type == 0 && op == 0 => {
                return Ok(Self { size, alignment: 1, kernel: Kernel::Own(fold, Context(context)) });
            }
            _ => return invalid("reduction", "either a type and an op, or a fold and its size"),
        }
        let operator = match op {
            PSHM_REDUCE_SUM => Operator::Sum,
            PSHM_REDUCE_PRODUCT => Operator::Product,
            PSHM_REDUCE_MIN => Operator::Min,
            PSHM_REDUCE_MAX => Operator::Max,
            PSHM_REDUCE_AND => Operator::And,
            PSHM_REDUCE_OR => Operator::Or,
            PSHM_REDUCE_XOR => Operator::Xor,
            _ => return invalid("op", "one of PSHM_REDUCE_*"),
        };
        Ok(match r#type {
            PSHM_NUMBER_U8 => Self::of::<u8>(operator),
            PSHM_NUMBER_U16 => Self::of::<u16>(operator),
            PSHM_NUMBER_U32 => Self::of::<u32>(operator),
            PSHM_NUMBER_U64 => Self::of::<u64>(operator),
            PSHM_NUMBER_I8 => Self::of::<i8>(operator),
            PSHM_NUMBER_I16 => Self::of::<i16>(operator),
            PSHM_NUMBER_I32 => Self::of::<i32>(operator),
            PSHM_NUMBER_I64 => Self::of::<i64>(operator),
            PSHM_NUMBER_F16 => Self::of::<f16>(operator),
            PSHM_NUMBER_BF16 => Self::of::<bf16>(operator),
            PSHM_NUMBER_F32 => Self::of::<f32>(operator),
            PSHM_NUMBER_F64 => Self::of::<f64>(operator),
            _ => return invalid("type", "one of PSHM_NUMBER_*"),
        })
    }

    pub fn of<T: Number>(operator: Operator) -> Self {
        let kernel = Kernel::BuiltIn {
            operator,
            // An empty slice of bytes need not be aligned.
            fold: |operator, so_far, next| {
                if !next.is_empty() {
                    Fold::<T>::fold(&operator, cast_slice_mut(so_far), cast_slice(next));
                }
            },
            identity: Fold::<T>::built_in(&operator),
        };
        Self { size: size_of::<T>(), alignment: align_of::<T>(), kernel }
    }
}

impl Fold<u8> for ByteFold {
    #[inline]
    fn fold(&self, so_far: &mut [u8], next: &[u8]) {
        match self.kernel {
            Kernel::BuiltIn { operator, fold, .. } => fold(operator, so_far, next),
            // SAFETY: by the promise of `new`'s caller, and both arrays have that many values.
            Kernel::Own(fold, context) => call_back(|| unsafe {
                fold(so_far.as_mut_ptr().cast(), next.as_ptr().cast(), next.len() / self.size, context.get());
            }),
        }
    }

    #[inline]
    fn built_in(&self) -> Option<(Operator, u32)> {
        if let Kernel::BuiltIn { identity, .. } = self.kernel { identity } else { None }
    }
}
