//! The fabric, and its domains.

use std::ffi::c_int;
use std::sync::Arc;

use crate::abi::*;
use crate::info::Wishes;
use crate::job::Job;
use crate::object::{Object, only_close, require, status, table};
use crate::{addresses, counter, endpoint, queue};

#[repr(C)]
struct Fabric(std::cell::UnsafeCell<fid_fabric>);

// SAFETY: it is its head. libfabric writes the version into that.
unsafe impl Object for Fabric {
    type Head = fid_fabric;
}
// SAFETY: that write comes before the program has it.
unsafe impl Sync for Fabric {}

#[repr(C)]
pub struct Domain {
    head: fid_domain,
    pub job: Arc<Job>,
    _fabric: Arc<Fabric>,
}

// SAFETY: it starts with its head.
unsafe impl Object for Domain {
    type Head = fid_domain;
}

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
        av_open: addresses::open, cq_open: queue::open, endpoint: endpoint::open, cntr_open: counter::open
    } scalable_ep poll_open stx_ctx srx_ctx query_atomic query_collective);
    static REGIONS: fi_ops_mr = table!(fi_ops_mr {} reg regv regattr);
    // SAFETY: the caller's promises.
    status(|| unsafe {
        require(Wishes::read(info).can_be_met(), FI_EINVAL)?;
        let head = fid_domain { fid: fid { fclass: FI_CLASS_DOMAIN, context, ops: &OPS }, ops: &CALLS, mr: &REGIONS };
        Job::get().map(|job| Domain { head, job, _fabric: Fabric::shared(fabric) }.hand_out(out))
    })
}
