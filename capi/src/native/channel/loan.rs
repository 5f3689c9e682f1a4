//! A sample that a sender is filling.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;

use pshm::channel::Loan;

use super::opaque::place_mut;
use crate::native::boundary::{boundary, given, release};
use crate::native::error::{Failure, Result, misuse};

/// A sample to fill in place, and then to publish or discard. To move it, copy it and use only the copy.
#[repr(C)]
pub struct pshm_loan {
    /// It starts with old bytes. NULL if the loan is empty, as one of zeros is.
    pub data: *mut c_void,
    /// In bytes. Only `pshm_loan_truncate` may change it.
    pub len: usize,
    /// In a channel on a GPU, its bytes there. `data` and `len` are then its header's.
    pub gpu_len: usize,
    /// For a later release.
    pub reserved: [MaybeUninit<u64>; 2],
    /// pshm's own.
    pub opaque: [MaybeUninit<u64>; 12],
}

/// By how many bytes a loan can shrink, and still be of its channel's type.
#[derive(Clone, Copy)]
pub(super) struct Step(Option<NonZeroUsize>);

impl Step {
    pub(super) const OF_VALUE: Self = Self(None);

    pub fn of_slice(size: usize) -> Self {
        Self(NonZeroUsize::new(size))
    }
}

/// What lies in `opaque`, unless `data` is NULL.
type Lent = (Loan<[u8]>, Step);

const EMPTY: &str = "the loan is empty; borrow one first";

impl pshm_loan {
    /// Stores what `borrow` gives, or else an empty loan.
    #[inline(always)]
    pub(super) fn fill(out: Option<&mut MaybeUninit<Self>>, borrow: impl FnOnce() -> Result<Lent>) -> Result<()> {
        let (reserved, opaque) = ([MaybeUninit::uninit(); 2], [MaybeUninit::uninit(); 12]);
        let out = given(out, "loan")?.write(Self { data: std::ptr::null_mut(), len: 0, gpu_len: 0, reserved, opaque });
        let (loan, _) = place_mut(&mut out.opaque).write(borrow()?);
        (out.data, out.len, out.gpu_len) = (loan.as_mut_ptr().cast(), loan.len(), loan.gpu_len());
        Ok(())
    }

    /// # Safety
    /// As for [`Self::take`].
    pub(super) unsafe fn lent(&mut self) -> Result<&mut Lent> {
        if self.data.is_null() {
            return Err(misuse(EMPTY));
        }
        // SAFETY: `data` is set only by `fill`.
        Ok(unsafe { place_mut::<Lent, 12>(&mut self.opaque).assume_init_mut() })
    }

    /// # Safety
    /// It is all zeros, or pshm has written it and no copy of it has been used since.
    #[inline(always)]
    unsafe fn take(&mut self) -> Option<Loan<[u8]>> {
        (self.len, self.gpu_len) = (0, 0);
        let is_empty = std::mem::replace(&mut self.data, std::ptr::null_mut()).is_null();
        // SAFETY: `data` is set only by `fill`.
        (!is_empty).then(|| unsafe { place_mut::<Lent, 12>(&mut self.opaque).assume_init_read() }.0)
    }

    /// Empties an argument that must hold a loan.
    ///
    /// # Safety
    /// As for [`Self::take`].
    #[inline(always)]
    pub(super) unsafe fn to_publish(loan: Option<&mut Self>) -> Result<Loan<[u8]>> {
        // SAFETY: the caller's promise.
        unsafe { given(loan, "loan")?.take() }.ok_or_else(|| misuse(EMPTY))
    }
}

/// Keeps the first `len` bytes of a slice, if it has more. They must be a whole number of its values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_loan_truncate(loan: Option<&mut pshm_loan>, len: usize) -> c_int {
    boundary(|| {
        let loan = given(loan, "loan")?;
        // SAFETY: the type's comment asks for that.
        let (bytes, Step(step)) = unsafe { loan.lent() }?;
        if len < bytes.len() && step.is_none_or(|step| len % step != 0) {
            return Err(Failure::Argument { name: "len", expected: "the bytes of a whole number of a slice's values" });
        }
        bytes.truncate(len);
        (loan.data, loan.len) = (bytes.as_mut_ptr().cast(), bytes.len());
        Ok(())
    })
}

/// Gives a loan back unpublished, and empties it. It does nothing for an empty one or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_loan_discard(loan: Option<&mut pshm_loan>) {
    // SAFETY: the type's comment asks for that.
    release(loan.and_then(|loan| unsafe { loan.take() }));
}
