//! Opening a fabric and a domain, whose tables of calls lead to all the other objects.

use std::ffi::c_int;

use crate::abi::*;
use crate::domain::{Domain, Fabric};
use crate::info::Wishes;
use crate::job::Job;
use crate::object::{Object, only_close, require, status, table};
use crate::{addresses, counter, endpoint, queue, transfers};

pub unsafe extern "C" fn open_fabric(_: *const fi_fabric_attr, out: *mut *mut fid_fabric, context: Context) -> c_int {
    static OPS: fi_ops = only_close::<Fabric>();
    static CALLS: fi_ops_fabric = table!(fi_ops_fabric { domain: open_domain } passive_ep eq_open wait_open trywait);
    let head = fid_fabric { fid: fid { fclass: FI_CLASS_FABRIC, context, ops: &OPS }, ops: &CALLS, api_version: 0 };
    // SAFETY: libfabric's promise.
    unsafe { Fabric(head.into()).hand_out(out) };
    0
}

unsafe extern "C" fn open_domain(
    fabric: *mut fid_fabric,
    info: *const fi_info,
    out: *mut *mut fid_domain,
    context: Context,
) -> c_int {
    static OPS: fi_ops = only_close::<Domain>();
    static CALLS: fi_ops_domain = table!(fi_ops_domain {
        av_open: addresses::open, cq_open: queue::open, endpoint: open_endpoint, cntr_open: counter::open
    } scalable_ep poll_open stx_ctx srx_ctx query_atomic query_collective);
    static REGIONS: fi_ops_mr = table!(fi_ops_mr {} reg regv regattr);
    // SAFETY: the caller's promises.
    status(|| unsafe {
        require(Wishes::read(info).can_be_met(), FI_EINVAL)?;
        let head = fid_domain { fid: fid { fclass: FI_CLASS_DOMAIN, context, ops: &OPS }, ops: &CALLS, mr: &REGIONS };
        Job::get().map(|job| Domain { head, job, _fabric: Fabric::shared(fabric) }.hand_out(out))
    })
}

unsafe extern "C" fn open_endpoint(
    domain: *mut fid_domain,
    info: *const fi_info,
    out: *mut *mut fid_ep,
    context: Context,
) -> c_int {
    // SAFETY: the caller's promises.
    unsafe { endpoint::open(domain, info, out, context, (&transfers::PLAIN, &transfers::TAGGED)) }
}
