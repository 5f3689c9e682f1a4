//! The fabric, and its domains.

use std::sync::Arc;

use crate::abi::*;
use crate::job::Job;
use crate::object::Object;

#[repr(C)]
pub struct Fabric(pub std::cell::UnsafeCell<fid_fabric>);

// SAFETY: it is its head. libfabric writes the version into that.
unsafe impl Object for Fabric {
    type Head = fid_fabric;
}
// SAFETY: that write comes before the program has it.
unsafe impl Sync for Fabric {}

#[repr(C)]
pub struct Domain {
    pub head: fid_domain,
    pub job: Arc<Job>,
    pub _fabric: Arc<Fabric>,
}

// SAFETY: it starts with its head.
unsafe impl Object for Domain {
    type Head = fid_domain;
}
