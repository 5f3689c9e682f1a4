//! Vector, indexed and strided puts and gets. Each is a copy that has finished when its call returns.
//!
//! The lists that the functions take are NULL or have as many entries as they are told, and local pieces are valid.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use pshm::{Dimension, Error, MAX_DIMENSIONS, checker};

use super::teams::Span;
use crate::gasnet::fatal::{endpoint, fatal, give_up, valid};
use crate::gasnet::ids::{FIRST_INDEX, notice_for};
use crate::gasnet::ranges::{locate, pshm_gasnet_bad_range};
use crate::gasnet::state::{HAS_PRIVATE_SEGMENT, SEGMENTS};
use crate::gasnet::wait::{poll_for_own_request, pshm_gasnet_wake};
use crate::native::boundary::slice;

/// As in `gasnet_vis.h`.
const LONGEST_NOTICE: usize = 127;

thread_local! {
    /// The handler and the payload that follow this thread's next put.
    static NOTICE: Cell<Option<(u8, *const u8, usize)>> = const { Cell::new(None) };
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_set_notice(index: u8, payload: *const u8, len: usize) {
    if index != 0 && (index < FIRST_INDEX || len > LONGEST_NOTICE) {
        fatal("a peer's completion needs a handler from 128 to 255, and at most GEX_VIS_MAX_PEERCOMPLETION bytes");
    }
    NOTICE.set((index != 0).then_some((index, payload, len)));
}

/// A put to a node or a get from it, as `pshm_gasnet_transfer_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Transfer {
    node: u32,
    is_put: c_int,
}

impl Transfer {
    /// Runs `copies` with the fences and the wake-up of a plain put or get, and then sends the notice.
    fn around(self, copies: impl FnOnce()) {
        let _library = checker::enter_library();
        let notice = NOTICE.take();
        if self.is_put == 0 && notice.is_some() {
            fatal("a peer's completion can follow only a put");
        }
        fence(Release);
        copies();
        if self.is_put == 0 {
            return fence(Acquire);
        }
        fence(Release);
        // SAFETY: it is null, or lives as long as the job.
        let dozing =
            SEGMENTS.get(self.node as usize).and_then(|segment| unsafe { segment.dozing.load(Relaxed).as_ref() });
        if dozing.is_some_and(|dozing| dozing.load(Relaxed) != 0) {
            pshm_gasnet_wake(self.node);
        }
        if let Some((index, payload, len)) = notice {
            // SAFETY: the specification has the client keep it until now.
            let payload = valid(unsafe { slice(payload, len, "source_addr") });
            let sent = endpoint().request(self.node as usize, notice_for(index)).payload(payload).send();
            sent.unwrap_or_else(|error| give_up(error));
            if self.node as usize == endpoint().rank() {
                poll_for_own_request(endpoint());
            }
        }
    }

    /// # Safety
    /// `local` has `len` bytes.
    #[inline(always)]
    unsafe fn copy(self, remote: usize, local: usize, len: usize) {
        let shared = locate(self.node, remote, len).unwrap_or_else(|| pshm_gasnet_bad_range(self.node, remote, len));
        let (to, from) = if self.is_put != 0 { (shared, local as *mut u8) } else { (local as *mut u8, shared) };
        // SAFETY: by the caller's promise, and `shared` lies in a segment.
        unsafe { to.copy_from(from, len) };
    }

    /// # Safety
    /// The `local` pieces are valid.
    unsafe fn copy_pieces(self, remote: impl Iterator<Item = Span>, local: impl Iterator<Item = Span>) {
        let (mut remote, mut local) = (remote.filter(|piece| piece.len != 0), local.filter(|piece| piece.len != 0));
        let mut next = (remote.next(), local.next());
        self.around(|| {
            while let (Some(there), Some(here)) = next {
                let len = there.len.min(here.len);
                // SAFETY: by the caller's promise.
                unsafe { self.copy(there.address, here.address, len) };
                let rest = |piece: Span| {
                    (piece.len > len).then(|| Span { address: piece.address + len, len: piece.len - len })
                };
                next = (rest(there).or_else(|| remote.next()), rest(here).or_else(|| local.next()));
            }
            if next.0.or(next.1).is_some() {
                fatal("the source and the destination of a vector or indexed transfer differ in length");
            }
        });
    }

    /// One element at a time, for a segment that is no window.
    ///
    /// # Safety
    /// The elements around `local` are valid.
    unsafe fn copy_each(self, remote: usize, local: usize, len: usize, dimensions: &[Dimension]) {
        // SAFETY: by the caller's promise.
        let Some((outer, inner)) = dimensions.split_last() else { return unsafe { self.copy(remote, local, len) } };
        for at in 0..outer.count {
            let moved = |start: usize, stride: isize| start.wrapping_add(at.wrapping_mul(stride as usize));
            // SAFETY: by the caller's promise.
            unsafe { self.copy_each(moved(remote, outer.shared_stride), moved(local, outer.local_stride), len, inner) };
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_copy_vector(
    transfer: Transfer,
    remote_count: usize,
    remote: *const Span,
    local_count: usize,
    local: *const Span,
) {
    // SAFETY: as the module says.
    let pieces = |list, count| valid(unsafe { slice(list, count, "a list of pieces") }).iter().copied();
    // SAFETY: as the module says.
    unsafe { transfer.copy_pieces(pieces(remote, remote_count), pieces(local, local_count)) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_copy_indexed(
    transfer: Transfer,
    remote_count: usize,
    remote: *const usize,
    remote_len: usize,
    local_count: usize,
    local: *const usize,
    local_len: usize,
) {
    let pieces = |list, count, len| {
        // SAFETY: as the module says.
        valid(unsafe { slice(list, count, "a list of addresses") }).iter().map(move |&address| Span { address, len })
    };
    // SAFETY: as the module says.
    unsafe { transfer.copy_pieces(pieces(remote, remote_count, remote_len), pieces(local, local_count, local_len)) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_copy_strided(
    transfer: Transfer,
    remote: usize,
    remote_strides: *const isize,
    local: *mut u8,
    local_strides: *const isize,
    len: usize,
    counts: *const usize,
    levels: usize,
) {
    transfer.around(|| {
        // SAFETY: as the module says. Elements without a size need no lists.
        let counts = valid(unsafe { slice(counts, if len == 0 { 0 } else { levels }, "count") });
        if len == 0 || counts.contains(&0) {
            return;
        }
        // SAFETY: as the module says.
        let strides =
            [remote_strides, local_strides].map(|list| valid(unsafe { slice(list, levels, "a list of strides") }));
        let mut room = [Dimension { count: 1, shared_stride: 0, local_stride: 0 }; MAX_DIMENSIONS];
        let mut used = 0;
        for level in (0..levels).filter(|&level| counts[level] > 1) {
            let place =
                room.get_mut(used).unwrap_or_else(|| fatal("at most 32 levels of a stride may count more than 1"));
            *place =
                Dimension { count: counts[level], shared_stride: strides[0][level], local_stride: strides[1][level] };
            used += 1;
        }
        let (Transfer { node, is_put }, dimensions) = (transfer, &room[..used]);
        let first = SEGMENTS.get(node as usize).and_then(|segment| segment.find(remote, len));
        let offset = first.unwrap_or_else(|| pshm_gasnet_bad_range(node, remote, len)).start;
        if HAS_PRIVATE_SEGMENT.load(Relaxed) {
            // SAFETY: as the module says.
            return unsafe { transfer.copy_each(remote, local.expose_provenance(), len, dimensions) };
        }
        // SAFETY: as the module says.
        let copied = endpoint().window(node as usize).and_then(|window| unsafe {
            if is_put != 0 {
                window.put_strided_raw(offset, local, len, dimensions)
            } else {
                window.get_strided_raw(offset, local, len, dimensions)
            }
        });
        copied.unwrap_or_else(|error| match error {
            Error::OutOfRange { .. } => fatal(format_args!("a strided transfer reaches outside node {node}'s segment")),
            error => give_up(error),
        });
    });
}
