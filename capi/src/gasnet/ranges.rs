//! Finding a range of a node's segment in this process.

use std::sync::atomic::Ordering::Relaxed;

use super::fatal::{endpoint, fatal, give_up};
use super::state::{SEGMENTS, Segment};

#[inline(always)]
pub fn locate(node: u32, address: usize, len: usize) -> Option<*mut u8> {
    let segment = SEGMENTS.get(node as usize)?;
    Some(segment.local.load(Relaxed).wrapping_add(segment.find(address, len)?.start))
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_gasnet_bad_range(node: u32, address: usize, len: usize) -> ! {
    if node == u32::MAX {
        fatal("a transfer names a rank that its team does not have");
    }
    if let Err(error) = endpoint().status(node as usize) {
        give_up(error);
    }
    fatal(outside(node, address, len))
}

pub fn outside(node: u32, address: usize, len: usize) -> String {
    let Some(Segment { base, size, .. }) = SEGMENTS.get(node as usize) else {
        return format!("there is no node {node}");
    };
    let start = format!("{len} bytes at {address:#x} lie outside node {node}'s segment");
    match (base.load(Relaxed), size.load(Relaxed)) {
        (_, 0) => format!("{start}: it shares none; use gex_Segment_Attach or gasnet_attach"),
        (base, size) => format!("{start}, which has {size} at {base:#x}"),
    }
}
