//! What starting and attaching set up, and the other calls and the headers read.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use pshm::{Endpoint, MAX_RANKS};

#[unsafe(export_name = "pshm_gasnet_node")]
pub static NODE: AtomicU32 = AtomicU32::new(0);
/// 0 before `gasnet_init`.
#[unsafe(export_name = "pshm_gasnet_nodes")]
pub static NODES: AtomicU32 = AtomicU32::new(0);

pub static JOB: OnceLock<Job> = OnceLock::new();

pub struct Job {
    /// Carries the client's messages, barriers and segments.
    pub endpoint: Endpoint,
    /// A second job of the same nodes. It has no handlers, so waiting on it runs none of the client's code.
    pub control: Endpoint,
    pub local_maximum: usize,
    pub global_maximum: usize,
}

/// A node's segment, as in `gasnet_core.h`. It is empty for nodes that do not exist.
#[repr(C)]
pub struct Segment {
    /// Its address in its own node.
    pub base: AtomicUsize,
    pub size: AtomicUsize,
    /// Its address in this process.
    pub local: AtomicPtr<u8>,
    /// See `wait::dozing`.
    pub dozing: AtomicPtr<AtomicU32>,
}

impl Segment {
    /// The offsets of a range that it holds, given by its own node's address.
    #[inline(always)]
    pub fn find(&self, address: usize, len: usize) -> Option<Range<usize>> {
        let offset = address.wrapping_sub(self.base.load(Relaxed));
        (len <= self.size.load(Relaxed).checked_sub(offset)?).then(|| offset..offset + len)
    }
}

#[unsafe(export_name = "pshm_gasnet_segments")]
pub static SEGMENTS: [Segment; MAX_RANKS] = [const {
    Segment {
        base: AtomicUsize::new(0),
        size: AtomicUsize::new(0),
        local: AtomicPtr::new(null_mut()),
        dozing: AtomicPtr::new(null_mut()),
    }
}; MAX_RANKS];

/// Whether this node's segment is private memory from `gex_Segment_Create`, and not a window.
pub static HAS_PRIVATE_SEGMENT: AtomicBool = AtomicBool::new(false);

/// What a `gex_Segment_t` points to.
#[derive(Default)]
#[repr(C)]
pub struct OwnSegment {
    pub data: AtomicPtr<c_void>,
    pub base: usize,
    pub size: usize,
    /// Whether destroying it unmaps it.
    pub is_ours: bool,
}

/// The segment of the one `gex_EP_t`, or null.
#[unsafe(export_name = "pshm_gasnet_bound")]
pub static BOUND: AtomicPtr<OwnSegment> = AtomicPtr::new(null_mut());

/// Null until the client may communicate.
#[unsafe(export_name = "pshm_gasnet_attached")]
pub static ATTACHED: AtomicPtr<Endpoint> = AtomicPtr::new(null_mut());

#[inline(always)]
pub fn attached() -> Option<&'static Endpoint> {
    // SAFETY: it is null, or points into `JOB`.
    unsafe { ATTACHED.load(Acquire).as_ref() }
}
