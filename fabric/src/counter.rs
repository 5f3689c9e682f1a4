//! Counters of completions.

use std::ffi::c_int;
use std::sync::Arc;

use crate::abi::*;
use crate::domain::Domain;
use crate::engine::Counts;
use crate::object::{Object, only_close, require, status, table};
use crate::queue::may_wait;

#[repr(C)]
pub struct Counter {
    head: fid_cntr,
    pub domain: Arc<Domain>,
    pub key: usize,
    may_wait: bool,
}

// SAFETY: it starts with its head.
unsafe impl Object for Counter {
    type Head = fid_cntr;
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.domain.job.with(|engine, _| engine.reports.counters.remove(self.key));
    }
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *const fi_cntr_attr,
    out: *mut *mut fid_cntr,
    context: Context,
) -> c_int {
    static OPS: fi_ops = only_close::<Counter>();
    static CALLS: fi_ops_cntr = table!(fi_ops_cntr {
        read: read::<false>,
        readerr: read::<true>,
        add: add::<false>,
        adderr: add::<true>,
        set: set::<false>,
        seterr: set::<true>,
        wait,
    });
    // SAFETY: the caller's promises.
    status(|| unsafe {
        let (domain, attr) = (Domain::shared(domain), attr.as_ref().ok_or(FI_EINVAL)?);
        require(attr.events == FI_CNTR_EVENTS_COMP, FI_ENOSYS)?;
        require(attr.flags == 0, FI_EBADFLAGS)?;
        let may_wait = may_wait(attr.wait_obj)?;
        let key = domain.job.with(|engine, _| engine.reports.counters.insert(Counts::default()));
        let head = fid_cntr { fid: fid { fclass: FI_CLASS_CNTR, context, ops: &OPS }, ops: &CALLS };
        Counter { head, domain, key, may_wait }.hand_out(out);
        Ok(())
    })
}

unsafe extern "C" fn read<const OF_FAILURES: bool>(counter: *mut fid_cntr) -> u64 {
    // SAFETY: the caller's promise.
    let Counter { domain, key, .. } = unsafe { Counter::at(counter) };
    // This call cannot fail. A queue's next read meets the same failure.
    status(|| domain.job.progress_then(|_| ()));
    domain.job.with(|engine, _| engine.reports.counters[*key][usize::from(OF_FAILURES)])
}

unsafe extern "C" fn add<const OF_FAILURES: bool>(counter: *mut fid_cntr, amount: u64) -> c_int {
    // SAFETY: the caller's promise.
    let Counter { domain, key, .. } = unsafe { Counter::at(counter) };
    domain.job.with(|engine, _| engine.reports.count(*key, OF_FAILURES, |count| count.wrapping_add(amount)));
    0
}

unsafe extern "C" fn set<const OF_FAILURES: bool>(counter: *mut fid_cntr, value: u64) -> c_int {
    // SAFETY: the caller's promise.
    let Counter { domain, key, .. } = unsafe { Counter::at(counter) };
    domain.job.with(|engine, _| engine.reports.count(*key, OF_FAILURES, |_| value));
    0
}

unsafe extern "C" fn wait(counter: *mut fid_cntr, threshold: u64, timeout: c_int) -> c_int {
    status(|| {
        // SAFETY: the caller's promise.
        let Counter { domain, key, may_wait, .. } = unsafe { Counter::at(counter) };
        require(*may_wait, FI_ENOSYS)?;
        let [_, failures_before] = domain.job.with(|engine, _| engine.reports.counters[*key]);
        let ended = domain.job.wait(timeout, |engine| match engine.reports.counters[*key] {
            [successes, _] if successes >= threshold => Some(Ok(())),
            [_, failures] => (failures != failures_before).then_some(Err(FI_EAVAIL)),
        });
        ended?.unwrap_or(Err(FI_ETIMEDOUT))
    })
}
