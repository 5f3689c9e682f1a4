//! Answering a server's requests. In C, `pshm_request` names active messages.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use super::loan::{Step, pshm_loan};
use super::sample::{Held, Request, pshm_sample};
use crate::native::boundary::{boundary, deadline, given, slice};
use crate::native::error::{Result, misuse};

/// # Safety
/// As for [`pshm_sample::held`].
#[inline(always)]
pub(super) unsafe fn request_in(sample: Option<&pshm_sample>) -> Result<(&Request, Step)> {
    // SAFETY: the caller's promise.
    match unsafe { given(sample, "request")?.held() } {
        Some(Held::Request(request, step)) => Ok((request, *step)),
        _ => Err(misuse("the sample holds no request; answer one that a server has received and not yet finished")),
    }
}

/// As `pshm_channel_loan`, for an answer. It also waits while the client has too many unread answers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_answer_loan(
    request: Option<&pshm_sample>,
    len: usize,
    timeout: i64,
    loan: Option<&mut MaybeUninit<pshm_loan>>,
) -> c_int {
    boundary(|| {
        pshm_loan::fill(loan, || {
            // SAFETY: the type's comment asks for that.
            let (request, step) = unsafe { request_in(request) }?;
            Ok((request.loan_slice(len).wait_by(deadline(timeout)?)?, step))
        })
    })
}

/// Gives one of this server's loans as the answer, or as one more part, and empties it. A failure discards the loan.
/// An answer to a client that has gone is dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_answer_publish(request: Option<&pshm_sample>, loan: Option<&mut pshm_loan>) -> c_int {
    boundary(|| {
        // SAFETY: the types' comments ask for that.
        let (loan, (request, _)) = unsafe { (pshm_loan::to_publish(loan)?, request_in(request)?) };
        Ok(request.publish(loan)?)
    })
}

/// Borrows, copies and publishes an answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_answer_send(
    request: Option<&pshm_sample>,
    data: *const c_void,
    len: usize,
    timeout: i64,
) -> c_int {
    boundary(|| {
        // SAFETY: the header asks for valid pointers.
        let ((request, _), data) = unsafe { (request_in(request)?, slice(data.cast(), len, "data")?) };
        Ok(request.send(data).wait_by(deadline(timeout)?)?)
    })
}

/// Says that the answer is complete. It releases the request, and empties it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_answer_finish(request: Option<&mut pshm_sample>) -> c_int {
    boundary(|| {
        // SAFETY: the type's comment asks for that.
        unsafe {
            request_in(request.as_deref())?;
            if let Some(Held::Request(request, _)) = request.and_then(|request| request.take()) {
                request.finish();
            }
        }
        Ok(())
    })
}

/// Whether the client has released its call, or died; or true for NULL, and for what is not a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_answer_is_abandoned(request: Option<&pshm_sample>) -> bool {
    let mut is_abandoned = true;
    boundary(|| {
        // SAFETY: the type's comment asks for that.
        is_abandoned = unsafe { request_in(request) }.ok().is_none_or(|(request, _)| request.is_abandoned());
        Ok(())
    });
    is_abandoned
}
