//! The types and operators of reductions.

use std::ffi::c_void;

use pshm::{Fold, Operator, checker};

use crate::gasnet::fatal::fatal;
use crate::native::team::operator::ByteFold;

/// As in `gasnet_fwd.h`.
const I32: u32 = 1 << 0;
const U32: u32 = 1 << 1;
const I64: u32 = 1 << 2;
const U64: u32 = 1 << 3;
const FLOAT: u32 = 1 << 4;
const DOUBLE: u32 = 1 << 5;
const AND: u32 = 1 << 0;
const OR: u32 = 1 << 1;
const XOR: u32 = 1 << 2;
const ADD: u32 = 1 << 3;
const MULTIPLY: u32 = 1 << 5;
const MIN: u32 = 1 << 6;
const MAX: u32 = 1 << 7;
const USER: u32 = 1 << 30;
const USER_NOT_COMMUTATIVE: u32 = 1 << 31;

/// `gex_Coll_ReduceFn_t`, which leaves its results in the right operands.
pub type Function = unsafe extern "C" fn(left: *const u8, right: *mut u8, count: usize, data: *const c_void);

/// What the client has given, as `pshm_gasnet_reduction_t`.
#[repr(C)]
pub struct Reduction {
    data_type: u32,
    operator: u32,
    pub size: usize,
    function: Option<Function>,
    data: *const c_void,
}

pub enum Combine {
    BuiltIn(ByteFold),
    Own(OwnOperator),
}

#[derive(Clone, Copy)]
pub struct OwnOperator {
    function: Function,
    data: *const c_void,
    size: usize,
    commutes: bool,
}

// SAFETY: the specification lets any thread call it.
unsafe impl Send for OwnOperator {}

impl Combine {
    /// # Safety
    /// The function can be called with its data, for as long as this is used.
    #[inline(always)]
    pub unsafe fn new(&Reduction { data_type, operator, size, function, data }: &Reduction) -> Self {
        let operator = match (operator, function) {
            (USER | USER_NOT_COMMUTATIVE, Some(function)) if size != 0 => {
                return Self::Own(OwnOperator { function, data, size, commutes: operator == USER });
            }
            (USER | USER_NOT_COMMUTATIVE, _) => fatal("GEX_OP_USER needs a function, and values that have a size"),
            (ADD, _) => Operator::Sum,
            (MULTIPLY, _) => Operator::Product,
            (MIN, _) => Operator::Min,
            (MAX, _) => Operator::Max,
            (AND, _) => Operator::And,
            (OR, _) => Operator::Or,
            (XOR, _) => Operator::Xor,
            _ => fatal("a reduction's operator must be GEX_OP_ADD, MULT, MIN, MAX, AND, OR, XOR, USER or USER_NC"),
        };
        Self::BuiltIn(match (data_type, size) {
            (I32, 4) => ByteFold::of::<i32>(operator),
            (U32, 4) => ByteFold::of::<u32>(operator),
            (I64, 8) => ByteFold::of::<i64>(operator),
            (U64, 8) => ByteFold::of::<u64>(operator),
            (FLOAT, 4) => ByteFold::of::<f32>(operator),
            (DOUBLE, 8) => ByteFold::of::<f64>(operator),
            _ => fatal("a built-in operator needs a built-in type, and that type's size"),
        })
    }
}

impl OwnOperator {
    /// The slices are equally long.
    pub fn apply(self, left: &[u8], right: &mut [u8]) {
        let _program = checker::enter_program();
        // SAFETY: by the promise of `Combine::new`'s caller, and both have that many values.
        unsafe { (self.function)(left.as_ptr(), right.as_mut_ptr(), left.len() / self.size, self.data) };
    }
}

impl Fold<u8> for Combine {
    #[inline]
    fn fold(&self, so_far: &mut [u8], next: &[u8]) {
        match self {
            Self::BuiltIn(fold) => fold.fold(so_far, next),
            Self::Own(_) if next.is_empty() => {}
            Self::Own(own) if own.commutes => own.apply(next, so_far),
            Self::Own(own) => {
                let mut right = Aligned::zeros(next.len());
                right.as_mut().copy_from_slice(next);
                own.apply(so_far, right.as_mut());
                so_far.copy_from_slice(right.as_mut());
            }
        }
    }

    #[inline]
    fn built_in(&self) -> Option<(Operator, u32)> {
        if let Self::BuiltIn(fold) = self { fold.built_in() } else { None }
    }
}

/// Bytes that are aligned for any of the client's types.
pub struct Aligned {
    room: Vec<u8>,
    len: usize,
}

impl Aligned {
    const ALIGNMENT: usize = 512;

    pub fn zeros(len: usize) -> Self {
        Self { room: vec![0; len.saturating_add(Self::ALIGNMENT)], len }
    }
}

impl AsMut<[u8]> for Aligned {
    fn as_mut(&mut self) -> &mut [u8] {
        let start = self.room.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        &mut self.room[start..start + self.len]
    }
}
