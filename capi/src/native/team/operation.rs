//! An operation's handle, and what it keeps once the program has been told of its end.

use std::cell::{Ref, RefCell, RefMut};
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;

use pshm::{AnyOperation, Deadline, Endpoint, Error, Kept, Operation, Receipt};

use super::buffers::Output;
use super::handle::pshm_team;
use super::pattern::pshm_receipt;
use crate::native::boundary::{boundary, create, given, report};
use crate::native::error::{Failure, Result};
use crate::native::job::plain::{Held, Received, pshm_message};

/// A send, a receive or a collective that has been started. One thread at a time may use the handle.
///
/// A call whose last parameter is `operation` blocks if that is NULL. Otherwise it starts, and stores a handle there.
/// Its buffers are pshm's until a test, a wait or a cancel has told of its end, or until the handle has been freed.
pub struct pshm_operation {
    /// It borrows from `endpoint`, and so is dropped first. A handler may come here while a wait has borrowed it.
    state: RefCell<State>,
    pub(super) endpoint: Arc<Endpoint>,
}

pub(super) enum State {
    SendOrCollective(Box<dyn AsRef<AnyOperation<'static>>>),
    ReceiveInto(Operation<'static, (Output, Receipt)>),
    /// With the place for its message.
    Receive(Operation<'static, Kept>, *mut pshm_message),
    /// The program has been told of its end.
    Told(pshm::Result<()>, pshm_receipt),
}

impl State {
    pub fn send_or_collective<T: 'static>(operation: Operation<'static, T>) -> Self {
        Self::SendOrCollective(Box::new(operation))
    }

    /// The operation, or else its result.
    #[inline(always)]
    pub fn untold(&self) -> std::result::Result<&AnyOperation<'static>, &pshm::Result<()>> {
        match self {
            Self::SendOrCollective(operation) => Ok((**operation).as_ref()),
            Self::ReceiveInto(operation) => Ok(operation),
            Self::Receive(operation, _) => Ok(operation),
            Self::Told(result, _) => Err(result),
        }
    }

    #[inline(always)]
    pub fn receipt(&self) -> pshm_receipt {
        if let Self::Told(_, receipt) = self { *receipt } else { pshm_receipt::NONE }
    }

    /// Its result, if it has ended. The caller tells the program.
    pub fn test(&mut self, endpoint: &Arc<Endpoint>) -> Option<pshm::Result<()>> {
        match self.untold().map(AnyOperation::test) {
            Ok(Ok(false)) => None,
            Ok(ended) => Some(self.tell(ended.map(drop), endpoint)),
            Err(result) => Some(result.clone()),
        }
    }

    /// Takes the output of an operation that has ended with `result`, and passes that on.
    #[inline]
    fn tell(&mut self, result: pshm::Result<()>, endpoint: &Arc<Endpoint>) -> pshm::Result<()> {
        let receipt = match std::mem::replace(self, Self::Told(Ok(()), pshm_receipt::NONE)) {
            Self::ReceiveInto(operation) if matches!(result, Ok(()) | Err(Error::TooLong { .. })) => {
                operation.into_output().map(|(_, receipt)| receipt.into())
            }
            Self::Receive(operation, place) => operation.into_output().map(|message| {
                // SAFETY: the place is one of the operation's buffers, and was emptied at its start.
                let place = unsafe { &mut *place };
                place.hold(Held { message: Received::ByTeam(message.into()), endpoint: endpoint.clone() });
                pshm_receipt { source: place.source, tag: place.tag, len: place.len, reserved: 0 }
            }),
            _ => None,
        };
        *self = Self::Told(result.clone(), receipt.unwrap_or(pshm_receipt::NONE));
        result
    }
}

const IN_USE: Error = Error::Misuse("a call is using the operation; until that returns, a handler may only cancel it");

impl pshm_operation {
    #[inline]
    pub(super) fn wait(&self, deadline: Deadline, receipt: Option<&mut MaybeUninit<pshm_receipt>>) -> Result<()> {
        drop(self.state_mut()?);
        // The state is only shared meanwhile, so that a handler can cancel the operation.
        let waited = self.state()?.untold().map_err(Clone::clone).map(|operation| operation.complete_by(deadline));
        let mut state = self.state_mut()?;
        let result = match waited {
            Ok(Ok(())) => state.tell(Ok(()), &self.endpoint),
            // Only a test shows whether the error is the operation's or the wait's.
            Ok(failed) => state.test(&self.endpoint).unwrap_or(failed),
            Err(told) => told,
        };
        report(receipt, state.receipt());
        Ok(result?)
    }

    pub(super) fn state(&self) -> Result<Ref<'_, State>> {
        self.state.try_borrow().map_err(|_| Failure::from(IN_USE))
    }

    pub(super) fn state_mut(&self) -> Result<RefMut<'_, State>> {
        self.state.try_borrow_mut().map_err(|_| Failure::from(IN_USE))
    }
}

/// Stores the handle of what `start` starts, or NULL if that fails.
pub(super) fn start(
    team: Option<&pshm_team>,
    place: &mut MaybeUninit<*mut pshm_operation>,
    start: impl FnOnce(&pshm_team) -> Result<State>,
) -> Result<()> {
    create(Some(place), "operation", || {
        let handle = given(team, "team")?;
        Ok(pshm_operation { state: start(handle)?.into(), endpoint: handle.endpoint.clone() })
    })
}

/// Ends a send or a receive with PSHM_ERR_CANCELLED, unless it has ended. `cancelled` says whether that is how it has
/// ended, and may be NULL. A collective goes on; to end that, revoke its team.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_operation_cancel(
    operation: Option<&pshm_operation>,
    cancelled: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    boundary(|| {
        let handle = given(operation, "operation")?;
        let is_cancelled =
            handle.state()?.untold().map_or_else(|told| *told == Err(Error::Cancelled), AnyOperation::cancel);
        report(cancelled, is_cancelled);
        // A receive may have its message already. In a handler, the wait that is running hands that over.
        match handle.state_mut().ok().and_then(|mut state| state.test(&handle.endpoint)) {
            Some(Err(Error::Forked)) => Err(Error::Forked.into()),
            _ => Ok(()),
        }
    })
}

/// Frees an operation, or does nothing for NULL. A receive is cancelled, and a message that the program has not been
/// told of goes back to its queue. For a send or a collective that has not ended, it gives PSHM_ERR_MISUSE and frees
/// nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_operation_free(operation: *mut pshm_operation) -> c_int {
    boundary(|| {
        // SAFETY: the header asks for a valid handle.
        let Some(handle) = (unsafe { operation.as_ref() }) else { return Ok(()) };
        // A receive is not tested, since its message would then count as told.
        if matches!(&*handle.state_mut()?, State::SendOrCollective(other) if (**other).as_ref().test() == Ok(false)) {
            let remedy =
                "the operation is still using its buffers; wait for it, cancel it if it is a send, or revoke its team";
            return Err(Error::Misuse(remedy).into());
        }
        // SAFETY: `create` made the box, and no call is using it.
        drop(unsafe { Box::from_raw(operation) });
        Ok(())
    })
}
