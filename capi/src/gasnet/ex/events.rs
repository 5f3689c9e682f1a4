//! Events. Only collectives have any: all else has finished when its call returns.

use std::ffi::c_int;
use std::ops::Deref;

use pshm::{AnyOperation, Operation, checker};

use super::operators::{Aligned, OwnOperator};
use crate::gasnet::failure::{NOT_READY, OK};
use crate::gasnet::fatal::{endpoint, fatal, give_up, valid};
use crate::gasnet::wait::poll_on_arrival;
use crate::native::boundary::slice_mut;
use crate::native::team::buffers::{Input, Output};

/// What a `gex_Event_t` points to.
pub enum Event {
    Barrier(Operation<'static, ()>),
    Broadcast(Operation<'static, Output>),
    Reduction(Operation<'static, (Option<Input>, Output)>),
    /// A reduction of values that are too large for pshm's. They are gathered, and combined at the end.
    Gathering(Operation<'static, (Input, Aligned)>, OwnOperator, Output),
}

impl Deref for Event {
    type Target = AnyOperation<'static>;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Barrier(operation) => operation,
            Self::Broadcast(operation) => operation,
            Self::Reduction(operation) => operation,
            Self::Gathering(operation, ..) => operation,
        }
    }
}

impl Event {
    /// None is needed for an operation that has ended already.
    #[inline(always)]
    pub fn unless_ended<T>(
        operation: Operation<'static, T>,
        kind: fn(Operation<'static, T>) -> Self,
    ) -> Option<Box<Self>> {
        poll_on_arrival();
        (!operation.test().unwrap_or_else(|error| give_up(error))).then(|| kind(operation).into())
    }

    fn finish(self) {
        let ended = match self {
            Self::Barrier(operation) => operation.wait(),
            Self::Broadcast(operation) => operation.wait().map(drop),
            Self::Reduction(operation) => operation.wait().map(drop),
            Self::Gathering(operation, operator, mut result) => {
                operation.wait().map(|(_, mut all)| combine(all.as_mut(), operator, result.as_mut()))
            }
        };
        ended.unwrap_or_else(|error| give_up(error));
    }
}

/// From the right, where the operator leaves its results.
fn combine(all: &[u8], operator: OwnOperator, result: &mut [u8]) {
    let mut parts = all.rchunks(result.len().max(1));
    parts.next().inspect(|last| result.copy_from_slice(last));
    parts.for_each(|part| operator.apply(part, result));
}

/// `GEX_EVENT_INVALID` is null.
type Handle = *mut Event;
const NO_OP: usize = 1;

/// # Safety
/// `handle` is null or an event that has not been consumed.
#[inline(always)]
unsafe fn event<'a>(handle: Handle) -> Option<&'a Event> {
    if handle.addr() == NO_OP {
        fatal("GEX_EVENT_NO_OP cannot be tested or waited for");
    }
    // SAFETY: by the caller's promise.
    unsafe { handle.as_ref() }
}

/// # Safety
/// As for `event`.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_await(handle: Handle) {
    let _library = checker::enter_library();
    // SAFETY: by the caller's promise. This consumes the event.
    unsafe { event(handle).is_some().then(|| Box::from_raw(handle).finish()) };
}

/// Consumes and clears the events that have ended. Succeeds if none is left, or if any `suffices` and one has ended.
///
/// # Safety
/// There are `count` handles, each as for `event`.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_test(handles: *mut Handle, count: usize, any_suffices: c_int) -> c_int {
    let _library = checker::enter_library();
    let (mut has_any_ended, mut is_any_left) = (false, false);
    // SAFETY: by the caller's promise.
    for handle in valid(unsafe { slice_mut(handles, count, "pevent") }) {
        // SAFETY: by the caller's promise.
        match unsafe { event(*handle) }.map(|event| event.test().unwrap_or_else(|error| give_up(error))) {
            Some(true) => {
                // SAFETY: by the caller's promise.
                unsafe { pshm_gasnet_await(std::mem::replace(handle, std::ptr::null_mut())) };
                has_any_ended = true;
            }
            Some(false) => is_any_left = true,
            None => {}
        }
    }
    if !is_any_left || (has_any_ended && any_suffices != 0) { OK } else { NOT_READY }
}

/// # Safety
/// As for `pshm_gasnet_test`.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_await_some(handles: *mut Handle, count: usize) {
    let _library = checker::enter_library();
    // SAFETY: by the caller's promise.
    unsafe {
        let listed = valid(slice_mut(handles, count, "pevent")).iter();
        let operations = Vec::from_iter(listed.filter_map(|&handle| event(handle).map(Deref::deref)));
        if !operations.is_empty() {
            endpoint().wait_any(&operations).unwrap_or_else(|error| give_up(error));
            pshm_gasnet_test(handles, count, 1);
        }
    }
}
