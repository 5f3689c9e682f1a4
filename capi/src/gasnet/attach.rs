//! `gasnet_attach`, which fills `SEGMENTS`, and the complaint about a range outside a segment.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, Release};

use pshm::Window;

use super::failure::{BAD_ARG, NOT_INIT, OK, refuse};
use super::fatal::{endpoint, fatal, give_up};
use super::handlers::{self, Entry};
use super::state::{ATTACHED, JOB, Job, SEGMENTS, Segment, attached};
use super::tools::page_size;
use super::{collectives, wait};

/// # Safety
/// `table` is NULL or has `entries` entries.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_attach(table: *mut Entry, entries: c_int, segment_size: usize) -> c_int {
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
    if let Err(problem) = handlers::assign_indices(table) {
        return refuse(BAD_ARG, problem);
    }
    attach(job, table, segment_size).unwrap_or_else(|error| give_up(error));
    OK
}

fn attach(Job { endpoint, control, .. }: &'static Job, table: &[Entry], segment_size: usize) -> pshm::Result<()> {
    handlers::register(endpoint.handlers(), table)?;
    let own = endpoint.create_sparse_window(segment_size)?;
    let bases = control.exchange(&if own.is_empty() { 0 } else { own.as_ptr().addr() })?;
    for (node, (segment, base)) in SEGMENTS.iter().zip(bases).enumerate() {
        let window = endpoint.window(node)?;
        keep_out_of_core_dumps(window);
        segment.base.store(base, Relaxed);
        segment.size.store(window.len(), Relaxed);
        segment.local.store(window.as_ptr(), Relaxed);
        segment.dozing.store(std::ptr::from_ref(wait::dozing(endpoint, node)?).cast_mut(), Relaxed);
    }
    wait::prepare(endpoint);
    collectives::prepare(endpoint)?;
    ATTACHED.store(std::ptr::from_ref(endpoint).cast_mut(), Release);
    Ok(())
}

/// Dumping would give memory to every untouched page.
fn keep_out_of_core_dumps(window: &Window) {
    // SAFETY: the advice changes no contents.
    unsafe { libc::madvise(window.as_ptr().cast(), window.len(), libc::MADV_DONTDUMP) };
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_bad_range(node: u32, address: usize, len: usize) -> ! {
    if let Err(error) = endpoint().status(node as usize) {
        give_up(error);
    }
    fatal(outside(node, address, len))
}

/// `node` must exist.
pub fn outside(node: u32, address: usize, len: usize) -> String {
    let Segment { base, size, .. } = &SEGMENTS[node as usize];
    let (base, size) = (base.load(Relaxed), size.load(Relaxed));
    format!("{len} bytes at {address:#x} lie outside node {node}'s segment, which has {size} at {base:#x}")
}
