//! A sample that has been received.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use pshm::channel::Sample;

use super::loan::Step;
use super::opaque::{place, place_mut};
use crate::native::boundary::{boundary, release};

/// A received sample or answer, or a request, which is a call that a server has taken. Its bytes are lent until it is
/// released, on any thread. To move it, copy it and use only the copy.
#[repr(C)]
pub struct pshm_sample {
    /// Aligned to at least 64. NULL if the sample is empty, as one of zeros is, but not for a sample of 0 bytes.
    pub data: *const c_void,
    /// In bytes.
    pub len: usize,
    /// In a channel on a GPU, its bytes there. `data` and `len` are then its header's.
    pub gpu_len: usize,
    /// In a topic that drops, how many samples this subscriber has lost just before this one.
    pub lost_before: u64,
    /// In a work queue, how many workers have died or failed with it.
    pub retries: u32,
    /// For a later release.
    pub reserved: [MaybeUninit<u32>; 5],
    /// pshm's own.
    pub opaque: [MaybeUninit<u64>; 12],
}

pub(super) type Request = pshm::channel::Request<[u8], [u8]>;

/// What lies in `opaque`, unless `data` is NULL.
pub(super) enum Held {
    Sample(Sample<[u8]>),
    /// With the step of its answers.
    Request(Request, Step),
}

impl pshm_sample {
    #[inline(always)]
    pub(super) fn empty() -> Self {
        let (reserved, opaque) = ([MaybeUninit::uninit(); 5], [MaybeUninit::uninit(); 12]);
        Self { data: std::ptr::null(), len: 0, gpu_len: 0, lost_before: 0, retries: 0, reserved, opaque }
    }

    /// For one that is empty.
    #[inline(always)]
    pub(super) fn hold(&mut self, held: Held) {
        let bytes: &[u8] = match place_mut(&mut self.opaque).write(held) {
            Held::Sample(sample) => {
                (self.lost_before, self.retries, self.gpu_len) =
                    (sample.lost_before(), sample.retries(), sample.gpu_len());
                sample
            }
            Held::Request(request, _) => {
                self.gpu_len = request.gpu_len();
                request
            }
        };
        (self.data, self.len) = (bytes.as_ptr().cast(), bytes.len());
    }

    /// # Safety
    /// It is all zeros, or pshm has written it and no copy of it has been used since.
    #[inline(always)]
    pub(super) unsafe fn held(&self) -> Option<&Held> {
        // SAFETY: `data` is set only by `hold`.
        (!self.data.is_null()).then(|| unsafe { place(&self.opaque).assume_init_ref() })
    }

    /// # Safety
    /// As for [`Self::held`].
    #[inline(always)]
    pub(super) unsafe fn take(&mut self) -> Option<Held> {
        // SAFETY: the caller's promise. Emptying it leaves this the only copy.
        let held = unsafe { self.held().map(|held| std::ptr::read(held)) };
        *self = Self::empty();
        held
    }
}

/// Releases a sample, and empties it. It does nothing for an empty one or NULL.
/// In a work queue this says that the work is done. For a request it says that the answer will stay unfinished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_sample_release(sample: Option<&mut pshm_sample>) {
    // SAFETY: the type's comment asks for that.
    release(sample.and_then(|sample| unsafe { sample.take() }));
}

/// As `pshm_sample_release`, but a work queue retries the sample, as if its worker had died.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_sample_fail(sample: Option<&mut pshm_sample>) {
    boundary(|| {
        // SAFETY: the type's comment asks for that.
        if let Some(Held::Sample(sample)) = sample.and_then(|sample| unsafe { sample.take() }) {
            sample.fail();
        }
        Ok(())
    });
}
