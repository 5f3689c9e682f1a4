//! Testing operations, and waiting for them.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use super::operation::pshm_operation;
use super::pattern::pshm_receipt;
use crate::native::boundary::{boundary, deadline, given, report, slice};
use crate::native::error::Result;

/// Gives all operations a step, and says whether this one has ended, well or not. It never waits, and runs no handlers.
/// Once it has ended, this returns what `pshm_operation_wait` does. `receipt` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_operation_test(
    operation: Option<&pshm_operation>,
    has_ended: Option<&mut MaybeUninit<bool>>,
    receipt: Option<&mut MaybeUninit<pshm_receipt>>,
) -> c_int {
    boundary(|| {
        let has_ended = given(has_ended, "has_ended")?.write(false);
        let handle = given(operation, "operation")?;
        let mut state = handle.state_mut()?;
        let result = state.test(&handle.endpoint);
        *has_ended = result.is_some();
        report(receipt, state.receipt());
        Ok(result.unwrap_or(Ok(()))?)
    })
}

/// Waits for its end, running handlers, and returns its result, any number of times. After a time-out it goes on.
/// `receipt` describes a receive's message, and may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_operation_wait(
    operation: Option<&pshm_operation>,
    timeout: i64,
    receipt: Option<&mut MaybeUninit<pshm_receipt>>,
) -> c_int {
    boundary(|| given(operation, "operation")?.wait(deadline(timeout)?, receipt))
}

/// The entries that are not NULL, with their indices.
///
/// # Safety
/// As for [`slice`], and each entry is a handle or NULL.
unsafe fn listed<'a>(operations: *const *mut pshm_operation, count: usize) -> Result<Vec<(usize, &'a pshm_operation)>> {
    // SAFETY: the caller's promise.
    let entries = unsafe { slice(operations, count, "operations") }?.iter().map(|entry| unsafe { entry.as_ref() });
    let handles = Vec::from_iter(entries.enumerate().filter_map(|(index, handle)| Some((index, handle?))));
    // It must be possible to hand over whatever the wait finds.
    handles.iter().try_for_each(|(_, handle)| handle.state_mut().map(drop))?;
    Ok(handles)
}

/// Waits until one of `count` operations of one endpoint has ended, well or not, and gives its `index`.
/// Wait for that one to get its result. Entries that are NULL are skipped; if all are, `index` gets `count`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_operation_wait_any(
    operations: *const *mut pshm_operation,
    count: usize,
    timeout: i64,
    index: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        let (index, deadline) = (given(index, "index")?.write(count), deadline(timeout)?);
        // SAFETY: the header asks for valid pointers.
        let handles = unsafe { listed(operations, count) }?;
        let Some((_, first)) = handles.first() else { return Ok(()) };
        let found = {
            let states = handles.iter().map(|(_, handle)| handle.state()).collect::<Result<Vec<_>>>()?;
            let untold = Vec::from_iter(states.iter().map_while(|state| state.untold().ok()));
            if untold.len() < states.len() { untold.len() } else { first.endpoint.wait_any_by(&untold, deadline)? }
        };
        let (found, handle) = handles[found];
        handle.state_mut()?.test(&handle.endpoint);
        *index = found;
        Ok(())
    })
}

/// Waits until `count` operations of one endpoint have all ended well. Entries that are NULL are skipped.
/// If one fails, this returns its error, and the others go on: test each to learn how it stands.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_operation_wait_all(
    operations: *const *mut pshm_operation,
    count: usize,
    timeout: i64,
) -> c_int {
    boundary(|| {
        // SAFETY: the header asks for valid pointers.
        let (handles, deadline) = (unsafe { listed(operations, count) }?, deadline(timeout)?);
        let Some((_, first)) = handles.first() else { return Ok(()) };
        {
            let states = handles.iter().map(|(_, handle)| handle.state()).collect::<Result<Vec<_>>>()?;
            states.iter().filter_map(|state| state.untold().err()).try_for_each(Clone::clone)?;
            first
                .endpoint
                .wait_all_by(&Vec::from_iter(states.iter().filter_map(|state| state.untold().ok())), deadline)?;
        }
        // These waits are over, and hand over the messages.
        handles.iter().try_for_each(|(_, handle)| handle.wait(deadline, None))
    })
}
