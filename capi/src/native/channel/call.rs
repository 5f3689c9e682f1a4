//! A client's calls.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pshm::channel::Call;

use super::end::{End, pshm_channel};
use super::opaque::{place, place_mut};
use super::sample::{Held, pshm_sample};
use crate::native::boundary::{boundary, deadline, given, release, slice};
use crate::native::error::{Result, misuse};

/// A client's call, for one thread at a time, until `pshm_call_release`. To move it, copy it and use only the copy.
#[repr(C)]
pub struct pshm_call {
    /// False if it is empty, as one of zeros is. It stays true after the last answer.
    pub is_started: bool,
    /// pshm's own.
    pub opaque: [MaybeUninit<u64>; 11],
}

const EMPTY: &str = "the call is empty; send or publish one first";

impl pshm_call {
    #[inline(always)]
    pub(super) fn empty() -> Self {
        Self { is_started: false, opaque: [MaybeUninit::uninit(); 11] }
    }

    /// For one that is empty.
    #[inline(always)]
    pub(super) fn hold(&mut self, call: Call<[u8]>) {
        place_mut(&mut self.opaque).write(call);
        self.is_started = true;
    }

    /// # Safety
    /// It is all zeros, or pshm has written it and no copy of it has been used since.
    pub(super) unsafe fn held(&self) -> Result<&Call<[u8]>> {
        // SAFETY: `is_started` is set only by `hold`.
        self.is_started.then(|| unsafe { place(&self.opaque).assume_init_ref() }).ok_or_else(|| misuse(EMPTY))
    }

    /// # Safety
    /// As for [`Self::held`].
    #[inline(always)]
    unsafe fn held_mut(&mut self) -> Result<&mut Call<[u8]>> {
        // SAFETY: as there.
        self.is_started.then(|| unsafe { place_mut(&mut self.opaque).assume_init_mut() }).ok_or_else(|| misuse(EMPTY))
    }
}

/// Calls with a copy of `data`, and gives the first answer. A failure abandons the call, and leaves `answer` empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_channel_call(
    client: Option<&pshm_channel>,
    data: *const c_void,
    len: usize,
    timeout: i64,
    answer: Option<&mut MaybeUninit<pshm_sample>>,
) -> c_int {
    boundary(|| {
        let answer = given(answer, "answer")?.write(pshm_sample::empty());
        let End::Client(client) = &given(client, "client")?.end else {
            return Err(misuse("only a client calls; open the channel with PSHM_END_CLIENT"));
        };
        // SAFETY: the header asks for a valid pointer.
        let data = unsafe { slice(data.cast(), len, "data") }?;
        answer.hold(Held::Sample(client.call(data).wait_by(deadline(timeout)?)?));
        Ok(())
    })
}

/// Takes the next answer, or fails with PSHM_ERR_UNANSWERED if none will come. A failure leaves `answer` empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_call_recv(
    call: Option<&mut pshm_call>,
    timeout: i64,
    answer: Option<&mut MaybeUninit<pshm_sample>>,
) -> c_int {
    boundary(|| {
        let answer = given(answer, "answer")?.write(pshm_sample::empty());
        // SAFETY: the type's comment asks for that.
        let call = unsafe { given(call, "call")?.held_mut() }?;
        answer.hold(Held::Sample(call.recv().wait_by(deadline(timeout)?)?));
        Ok(())
    })
}

/// As `pshm_call_recv`, but after the last part of a finished answer it succeeds, and leaves `answer` empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_call_next_part(
    call: Option<&mut pshm_call>,
    timeout: i64,
    answer: Option<&mut MaybeUninit<pshm_sample>>,
) -> c_int {
    boundary(|| {
        let answer = given(answer, "answer")?.write(pshm_sample::empty());
        // SAFETY: the type's comment asks for that.
        let call = unsafe { given(call, "call")?.held_mut() }?;
        if let Some(part) = call.next_part().wait_by(deadline(timeout)?)? {
            answer.hold(Held::Sample(part));
        }
        Ok(())
    })
}

/// Empties a call, which abandons it if it has not ended. The answers that it has given stay valid.
/// It does nothing for an empty one or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_call_release(call: Option<&mut pshm_call>) {
    release(call.filter(|call| call.is_started).map(|call| {
        call.is_started = false;
        // SAFETY: `is_started` is set only by `hold`.
        unsafe { place_mut::<Call<[u8]>, 11>(&mut call.opaque).assume_init_read() }
    }));
}
