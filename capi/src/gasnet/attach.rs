//! Opening for communication, and attaching the segments.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, Release};

use pshm::{Endpoint, Window};

use super::failure::{BAD_ARG, NOT_INIT, OK, refuse};
use super::fatal::give_up;
use super::handlers::Function;
use super::registry::{self, Entry, Numbering};
use super::state::{ATTACHED, BOUND, JOB, OwnSegment, SEGMENTS, attached};
use super::tools::page_size;
use super::{barriers, wait};

/// `gasnet_handlerentry_t`
#[repr(C)]
struct OldEntry {
    index: u8,
    function: Option<Function>,
}

/// # Safety
/// `table` is NULL or has `entries` entries.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_attach(table: *mut OldEntry, entries: c_int, segment_size: usize) -> c_int {
    let Some(job) = JOB.get().filter(|_| attached().is_none()) else {
        return refuse(NOT_INIT, "call gasnet_attach once, after gasnet_init");
    };
    if !segment_size.is_multiple_of(page_size()) {
        return refuse(BAD_ARG, format_args!("the segment's size, {segment_size}, is no multiple of GASNET_PAGESIZE"));
    }
    let table = match usize::try_from(entries) {
        Ok(0) => &mut [],
        // SAFETY: by the caller's promise.
        Ok(entries) if !table.is_null() => unsafe { std::slice::from_raw_parts_mut(table, entries) },
        _ => return refuse(BAD_ARG, "the table of handlers is NULL, or has a negative length"),
    };
    let mut numbered = Vec::from_iter(table.iter().map(|old| Entry::for_any_message(old.index, old.function)));
    if let Err(flaw) = registry::register(job.endpoint.handlers(), &mut numbered, Numbering::Upwards) {
        return refuse(BAD_ARG, flaw);
    }
    table.iter_mut().zip(numbered).filter(|(old, _)| old.index == 0).for_each(|(old, new)| old.index = new.index);
    share_segments(&job.endpoint, &job.control, segment_size).unwrap_or_else(|error| give_up(error));
    open(&job.endpoint);
    OK
}

/// From now on the client may communicate.
pub fn open(endpoint: &'static Endpoint) {
    endpoint.never_defer_errors();
    wait::prepare(endpoint);
    barriers::prepare(endpoint).unwrap_or_else(|error| give_up(error));
    ATTACHED.store(std::ptr::from_ref(endpoint).cast_mut(), Release);
}

/// Makes this node's segment and maps everyone's. The nodes meet in `meeting`.
pub fn share_segments(endpoint: &Endpoint, meeting: &Endpoint, size: usize) -> pshm::Result<()> {
    let own = endpoint.create_sparse_window(size)?;
    let base = if own.is_empty() { 0 } else { own.as_ptr().addr() };
    for (node, (segment, base)) in SEGMENTS.iter().zip(meeting.exchange(&base)?).enumerate() {
        let window = endpoint.window(node)?;
        keep_out_of_core_dumps(window);
        segment.base.store(base, Relaxed);
        segment.size.store(window.len(), Relaxed);
        segment.local.store(window.as_ptr(), Relaxed);
        segment.dozing.store(std::ptr::from_ref(wait::dozing(endpoint, node)?).cast_mut(), Relaxed);
    }
    if size != 0 {
        BOUND.store(Box::into_raw(OwnSegment { base, size, ..Default::default() }.into()), Release);
    }
    Ok(())
}

/// Dumping would give memory to every untouched page.
fn keep_out_of_core_dumps(window: &Window) {
    // SAFETY: the advice changes no contents.
    unsafe { libc::madvise(window.as_ptr().cast(), window.len(), libc::MADV_DONTDUMP) };
}
