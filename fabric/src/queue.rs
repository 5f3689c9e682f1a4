//! Completion queues. They take memory as they need it, and so never overrun.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Arc;

use crate::abi::*;
use crate::domain::Domain;
use crate::engine::Engine;
use crate::object::{Object, Result, counted, only_close, require, status, table};

#[repr(C)]
pub struct CompletionQueue {
    head: fid_cq,
    pub domain: Arc<Domain>,
    pub key: usize,
    format: c_int,
    may_wait: bool,
}

// SAFETY: it starts with its head.
unsafe impl Object for CompletionQueue {
    type Head = fid_cq;
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        self.domain.job.with(|engine, _| engine.reports.queues.remove(self.key));
    }
}

/// Whether an object with this way of waiting has blocking calls. None has a descriptor to wait on.
pub fn may_wait(wait_object: c_int) -> Result<bool> {
    require(matches!(wait_object, FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_YIELD), FI_ENOSYS)?;
    Ok(wait_object != FI_WAIT_NONE)
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_cq_attr,
    out: *mut *mut fid_cq,
    context: Context,
) -> c_int {
    static OPS: fi_ops = only_close::<CompletionQueue>();
    static CALLS: fi_ops_cq = table!(fi_ops_cq { read, readfrom, readerr, sread, sreadfrom, signal, strerror });
    // SAFETY: the caller's promises.
    status(|| unsafe {
        let (domain, attr) = (Domain::shared(domain), attr.as_mut().ok_or(FI_EINVAL)?);
        require(attr.flags & !FI_AFFINITY == 0, FI_EBADFLAGS)?;
        match attr.format {
            FI_CQ_FORMAT_UNSPEC => attr.format = FI_CQ_FORMAT_CONTEXT,
            format => require((FI_CQ_FORMAT_CONTEXT..=FI_CQ_FORMAT_TAGGED).contains(&format), FI_EINVAL)?,
        }
        let (format, may_wait) = (attr.format, may_wait(attr.wait_obj)?);
        let key = domain.job.with(|engine, _| engine.reports.queues.insert(Default::default()));
        let head = fid_cq { fid: fid { fclass: FI_CLASS_CQ, context, ops: &OPS }, ops: &CALLS };
        CompletionQueue { head, domain, key, format, may_wait }.hand_out(out);
        Ok(())
    })
}

impl CompletionQueue {
    /// Moves up to `room` entries out, as far as the first failure. `None` if there is nothing at all.
    ///
    /// # Safety
    /// `buffer` has that much room.
    #[inline(always)]
    unsafe fn take(&self, engine: &mut Engine, buffer: *mut c_void, room: usize) -> Option<Result<usize>> {
        let entries = &mut engine.reports.queues[self.key].entries;
        if entries.front()?.error != 0 {
            return Some(Err(FI_EAVAIL));
        }
        let mut count = 0;
        while let Some(first) = entries.front().filter(|first| count < room && first.error == 0) {
            let entry @ fi_cq_tagged_entry { op_context, flags, len, buf, data, .. } = first.entry;
            // SAFETY: the caller's promise.
            unsafe {
                match self.format {
                    FI_CQ_FORMAT_TAGGED => write(buffer, count, entry),
                    FI_CQ_FORMAT_DATA => write(buffer, count, fi_cq_data_entry { op_context, flags, len, buf, data }),
                    FI_CQ_FORMAT_MSG => write(buffer, count, fi_cq_msg_entry { op_context, flags, len }),
                    _ => write(buffer, count, fi_cq_entry { op_context }),
                }
            }
            entries.pop_front();
            count += 1;
        }
        Some(Ok(count))
    }
}

/// # Safety
/// `buffer` has room for that entry.
#[inline(always)]
unsafe fn write<Entry>(buffer: *mut c_void, index: usize, entry: Entry) {
    // SAFETY: the caller's promise.
    unsafe { buffer.cast::<Entry>().add(index).write(entry) }
}

/// No endpoint has `FI_SOURCE`, so no entry has one.
///
/// # Safety
/// `sources` has room for `count`, if that is positive.
unsafe fn without_sources(count: isize, sources: *mut u64) -> isize {
    // SAFETY: the caller's promise.
    (0..count).for_each(|index| unsafe { sources.offset(index).write(FI_ADDR_NOTAVAIL) });
    count
}

unsafe extern "C" fn read(queue: *mut fid_cq, buffer: *mut c_void, room: usize) -> isize {
    // SAFETY: the caller's promises.
    counted(|| unsafe {
        let queue = CompletionQueue::at(queue);
        queue
            .domain
            .job
            .look_for(
                #[inline(always)]
                |engine| queue.take(engine, buffer, room),
            )?
            .unwrap_or(Err(FI_EAGAIN))
    })
}

unsafe extern "C" fn readfrom(queue: *mut fid_cq, buffer: *mut c_void, room: usize, sources: *mut u64) -> isize {
    // SAFETY: the caller's promises.
    unsafe { without_sources(read(queue, buffer, room), sources) }
}

/// A threshold is only a hint, and is not waited for.
unsafe extern "C" fn sread(
    queue: *mut fid_cq,
    buffer: *mut c_void,
    room: usize,
    _: *const c_void,
    timeout: c_int,
) -> isize {
    // SAFETY: the caller's promises.
    counted(|| unsafe {
        let queue = CompletionQueue::at(queue);
        require(queue.may_wait, FI_ENOSYS)?;
        let mut signals = None;
        let found = queue.domain.job.wait(timeout, |engine| {
            let taken = queue.take(engine, buffer, room);
            taken.or_else(|| engine.reports.queues[queue.key].take_signal(&mut signals).then_some(Err(FI_EAGAIN)))
        });
        found?.unwrap_or(Err(FI_EAGAIN))
    })
}

unsafe extern "C" fn sreadfrom(
    queue: *mut fid_cq,
    buffer: *mut c_void,
    room: usize,
    sources: *mut u64,
    condition: *const c_void,
    timeout: c_int,
) -> isize {
    // SAFETY: the caller's promises.
    unsafe { without_sources(sread(queue, buffer, room, condition, timeout), sources) }
}

unsafe extern "C" fn signal(queue: *mut fid_cq) -> c_int {
    status(|| {
        // SAFETY: the caller's promise.
        let queue = unsafe { CompletionQueue::at(queue) };
        require(queue.may_wait, FI_ENOSYS).map(|()| queue.domain.job.with(|engine, _| engine.reports.signal(queue.key)))
    })
}

unsafe extern "C" fn readerr(queue: *mut fid_cq, out: *mut fi_cq_err_entry, _: u64) -> isize {
    // SAFETY: the caller's promises. An entry for a failure starts as a tagged one does.
    counted(|| unsafe {
        let queue = CompletionQueue::at(queue);
        let failure =
            queue.domain.job.with(|engine, _| engine.reports.queues[queue.key].take_failure()).ok_or(FI_EAGAIN)?;
        out.cast::<fi_cq_tagged_entry>().write(failure.entry);
        // Without a buffer of the caller's, this would be the provider's. It has no more to say than `strerror` does.
        if (*out).err_data_size == 0 {
            (*out).err_data = std::ptr::null_mut();
        }
        ((*out).olen, (*out).err, (*out).prov_errno, (*out).err_data_size) =
            (failure.overflow, failure.error, failure.error, 0);
        Ok(1)
    })
}

unsafe extern "C" fn strerror(
    _: *mut fid_cq,
    error: c_int,
    _: *const c_void,
    buffer: *mut c_char,
    room: usize,
) -> *const c_char {
    let text: &CStr = match error {
        FI_ETRUNC => c"the message is longer than the buffer; post a longer one",
        FI_ENOMSG => c"no message matches the peek",
        FI_ECANCELED => c"the call was cancelled",
        FI_EHOSTUNREACH => c"a peer's process has died or closed its domain; see why it did",
        FI_ECONNRESET => c"the peer has closed its endpoint",
        _ => c"the transfer failed; set PSHM_LOG=warn for the cause",
    };
    if buffer.is_null() || room == 0 {
        return text.as_ptr();
    }
    // SAFETY: the caller's promise.
    unsafe { libc::snprintf(buffer, room, c"%s".as_ptr(), text.as_ptr()) };
    buffer
}
