//! The handle of a send, a receive or a collective that has been started.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::Endpoint;
use super::serve::DeferErrors;
use crate::operation::driver::Driver;
use crate::operation::table::Outcome;
use crate::plain::matcher::Delivery;
use crate::plain::posted::{self, BytesOf};
use crate::progress::in_handler::{check_may_wait, in_handler};
use crate::progress::wait::{Serve, Wait};
use crate::progress::{Buffers, OperationId, Step};
use crate::segment::waits::{Reason, WaitNote};
use crate::team::member::TeamMember;
use crate::{Deadline, Error, Result};

/// A send, a receive or a collective that has been started, and gives a `T` when it has ended.
///
/// It owns its buffers, and goes on in every call that waits or polls, on any thread. It is also a [`Future`] that needs
/// no particular runtime. [`AnyOperation`] has the calls that test it, wait for it with a deadline, or cancel it.
///
/// Dropping it is harmless. A send or a collective goes on. A receive is cancelled, and if it has taken a message that the
/// program has not been told of, that goes back to its place in the queue. So it can lose a `select!`. Later receives that
/// were under way keep the later messages that they have taken.
///
/// Dropping the endpoint cancels whatever has not ended.
///
/// ```
/// use std::time::Duration;
///
/// let endpoint = pshm::Endpoint::join()?;
/// let world = endpoint.world();
/// let receive = world.start_recv(0, 7);
/// assert_eq!(receive.complete_by(Duration::from_millis(1)), Err(pshm::Error::TimedOut));
/// let send = world.start_send(0, 7, vec![1_u8; 1 << 20]);
/// assert_eq!(*receive.wait()?, *send.wait()?);
/// # Ok::<(), pshm::Error>(())
/// ```
#[must_use = "only its outcome tells whether it has failed"]
pub struct Operation<'a, T> {
    any: AnyOperation<'a>,
    /// The output of one that ended as it was started.
    at_once: Option<T>,
    output_of: OutputOf<T>,
}

pub(super) type OutputOf<T> = fn(Option<Buffers>, Option<Delivery>) -> Option<T>;

/// An [`Operation`] of any kind, which dereferences to this.
pub struct AnyOperation<'a> {
    endpoint: &'a Endpoint,
    state: State<'a>,
}

enum State<'a> {
    /// It is not in the table, or no longer.
    Ended(Option<Box<Error>>),
    Started {
        id: OperationId,
        part: Part,
        note: WaitNote,
        /// A team is not let go while it has operations.
        team: Cow<'a, Arc<TeamMember>>,
    },
}

/// The part that steps an operation, and its name there.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Receive(posted::Key, Option<BytesOf>),
    Send(u64),
    Collective,
}

impl<'a, T> Operation<'a, T> {
    #[inline(always)]
    pub(super) fn ended(endpoint: &'a Endpoint, result: Result<()>, output: Option<T>) -> Self {
        let state = State::Ended(result.err().map(Box::new));
        Self { any: AnyOperation { endpoint, state }, at_once: output, output_of: |_, _| None }
    }

    #[inline(always)]
    pub(super) fn started(
        endpoint: &'a Endpoint,
        team: Cow<'a, Arc<TeamMember>>,
        (id, part, note): (OperationId, Part, WaitNote),
        output_of: OutputOf<T>,
    ) -> Self {
        Self {
            any: AnyOperation { endpoint, state: State::Started { id, part, note, team } },
            at_once: None,
            output_of,
        }
    }

    /// Waits for its end, and returns its output.
    #[inline(always)]
    pub fn wait(self) -> Result<T> {
        let endpoint = self.endpoint;
        self.wait_serving(&DeferErrors(endpoint), Deadline::NEVER)
    }

    #[inline(always)]
    pub(super) fn wait_serving(mut self, serve: &impl Serve, deadline: Deadline) -> Result<T> {
        if let State::Started { id, part: Part::Receive(key, Some(_)), .. } = self.state
            && deadline.is_never()
            && !in_handler()
            && !self.endpoint.seat().is_inherited()
            && let Some((buffers, delivery)) = self.endpoint.operations.try_finish_receive(id, key)
        {
            self.any.state = State::Ended(None);
            return (self.output_of)(buffers, Some(delivery)).ok_or_else(taken);
        }
        if matches!(self.state, State::Started { .. }) {
            self.any.await_end(serve, deadline)?;
        }
        let output = self.take_output();
        if let State::Ended(Some(error)) = &self.any.state {
            error.trace();
            return Err((**error).clone());
        }
        output.ok_or_else(taken)
    }

    /// As `cancel`, for a receive that only this thread knows of.
    pub(super) fn give_up(&mut self) {
        if let State::Started { id, part: Part::Receive(key, _), .. } = self.state {
            self.endpoint.operations.give_up_receive(id, key);
        }
    }

    /// For a receive that the program gets, and may leave to other threads or to its event loop.
    #[inline]
    pub(super) fn announced(self) -> Self {
        if let State::Started { part: Part::Receive((_, source, ..), _), .. } = self.state {
            self.endpoint.operations.matcher().announce(source);
        }
        self
    }

    /// Its output, if it has ended. One that has failed or was cancelled gives its buffers back in this way.
    pub fn into_output(mut self) -> Option<T> {
        self.take_output()
    }

    #[inline(always)]
    fn take_output(&mut self) -> Option<T> {
        let State::Started { id, .. } = self.state else { return self.at_once.take() };
        self.endpoint.seat().segment().origin.check().ok()?;
        let Outcome { failure, buffers, delivery, .. } = self.endpoint.operations.with_table(|table| table.take(id))?;
        self.any.state = State::Ended(failure);
        (self.output_of)(buffers, delivery)
    }
}

#[cold]
fn taken() -> Error {
    Error::Misuse("the operation has been awaited to its end already; use the output that it gave then")
}

impl AnyOperation<'_> {
    /// Gives all operations a step, and says whether this one has ended. Never waits, and runs no handlers.
    ///
    /// Once it has failed, this and every wait return its error.
    #[inline]
    pub fn test(&self) -> Result<bool> {
        if matches!(self.state, State::Started { .. }) {
            self.endpoint.seat().segment().origin.check()?;
            self.endpoint.operations.advance_all(0);
        }
        self.see().transpose().map(|ended| ended.is_some())
    }

    /// Waits for its end, running handlers, and leaves the output for [`Operation::wait`]. After a time-out it goes on,
    /// and can be waited for again.
    ///
    /// A handler's error is kept for the next [`poll`](Endpoint::poll).
    pub fn complete_by(&self, deadline: impl Into<Deadline>) -> Result<()> {
        self.await_end(&DeferErrors(self.endpoint), deadline.into())?;
        self.see().unwrap_or(Ok(())).inspect_err(Error::trace)
    }

    /// Ends a send or a receive with [`Cancelled`](Error::Cancelled), and says whether that is how it has ended.
    ///
    /// No part of a cancelled send's message arrives. A cancelled receive leaves its message queued, but may have written
    /// to its buffer. Collectives cannot be cancelled; [revoke](crate::Team::revoke) their team.
    pub fn cancel(&self) -> bool {
        if self.endpoint.seat().is_inherited() {
            return false;
        }
        match self.state {
            State::Started { part: Part::Receive(key, _), .. } => self.endpoint.operations.cancel_receive(key),
            State::Started { part: Part::Send(number), .. } => self.endpoint.operations.cancel_send(number),
            _ => {}
        }
        self.see() == Some(Err(Error::Cancelled))
    }

    #[inline(never)]
    fn await_end(&self, serve: &impl Serve, deadline: Deadline) -> Result<()> {
        let has_ended = || match self.state {
            State::Started { id, .. } => self.endpoint.operations.with_table(|table| table.outcome(id).map(drop)),
            State::Ended(_) => Some(()),
        };
        self.endpoint.await_ending(serve, deadline, || self.note(), has_ended)
    }

    /// Its result, if it has one. The caller tells the program.
    #[inline]
    fn see(&self) -> Option<Result<()>> {
        self.look(true)
    }

    #[inline]
    pub(super) fn look(&self, is_seen: bool) -> Option<Result<()>> {
        match &self.state {
            State::Ended(error) => Some(error.as_deref().cloned().map_or(Ok(()), Err)),
            State::Started { id, .. } => self.endpoint.operations.with_table(|table| {
                let outcome = table.outcome(*id)?;
                outcome.is_seen |= is_seen;
                Some(outcome.result())
            }),
        }
    }

    #[inline]
    fn note(&self) -> WaitNote {
        match &self.state {
            State::Started { part: Part::Collective, team, .. } => team.wait_note(),
            State::Started { note, .. } => *note,
            State::Ended(_) => WaitNote::UNSEEN,
        }
    }
}

impl Endpoint {
    /// Waits until one of this endpoint's operations has ended, well or not, and returns the index of the first that has.
    ///
    /// Operations of different kinds go in one list as `&[&*send, &*receive]`.
    pub fn wait_any<'a>(&self, operations: &[impl AsRef<AnyOperation<'a>>]) -> Result<usize> {
        self.wait_any_by(operations, Deadline::NEVER)
    }

    /// As [`wait_any`](Self::wait_any), with a deadline.
    pub fn wait_any_by<'a>(
        &self,
        operations: &[impl AsRef<AnyOperation<'a>>],
        deadline: impl Into<Deadline>,
    ) -> Result<usize> {
        self.check_are_ours(operations)?;
        let first = operations.first().ok_or(Error::Misuse("wait_any was given no operations; give at least one"))?;
        let find = || operations.iter().position(|operation| operation.as_ref().see().is_some());
        self.await_ending(&DeferErrors(self), deadline.into(), || first.as_ref().note(), find)
    }

    /// Waits until all of these have ended well, or one has failed. The others then go on.
    pub fn wait_all<'a>(&self, operations: &[impl AsRef<AnyOperation<'a>>]) -> Result<()> {
        self.wait_all_by(operations, Deadline::NEVER)
    }

    /// As [`wait_all`](Self::wait_all), with a deadline.
    pub fn wait_all_by<'a>(
        &self,
        operations: &[impl AsRef<AnyOperation<'a>>],
        deadline: impl Into<Deadline>,
    ) -> Result<()> {
        self.check_are_ours(operations)?;
        let (done, mut failures) = (Cell::new(0), None);
        let rest = || operations[done.get()..].iter().map(AsRef::as_ref);
        let check = || {
            done.set(done.get() + rest().take_while(|operation| operation.look(false) == Some(Ok(()))).count());
            // Looking at all after each ending would take quadratic time.
            let may_have_failed = failures.replace(self.operations.failures()) != failures;
            let failure =
                rest().take(if may_have_failed { usize::MAX } else { 1 }).find_map(|one| one.look(false)?.err());
            failure.map(Err).or((done.get() == operations.len()).then_some(Ok(())))
        };
        let note = || rest().next().map_or(WaitNote::UNSEEN, AnyOperation::note);
        self.await_ending(&DeferErrors(self), deadline.into(), note, check)?.inspect_err(Error::trace)?;
        operations.iter().for_each(|operation| _ = operation.as_ref().see());
        Ok(())
    }

    fn check_are_ours<'a>(&self, operations: &[impl AsRef<AnyOperation<'a>>]) -> Result<()> {
        let are_ours = operations.iter().all(|operation| std::ptr::eq(operation.as_ref().endpoint, self));
        are_ours.then_some(()).ok_or(Error::Misuse("an operation belongs to another endpoint; wait for it there"))
    }

    /// Steps all operations until `check` finds what it looks for. That is called again only after one has ended.
    #[inline(always)]
    pub(super) fn await_ending<T>(
        &self,
        serve: &impl Serve,
        deadline: Deadline,
        note: impl Fn() -> WaitNote,
        mut check: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        self.seat().segment().origin.check()?;
        check_may_wait(deadline)?;
        let mut checked_at = self.operations.endings();
        if let Some(found) = check() {
            return Ok(found);
        }
        let waited = Wait::new(deadline, WaitNote::new(Reason::Message, &[])).until(
            serve,
            || None,
            #[inline(always)]
            |wait| {
                let has_moved = self.operations.advance_all(wait.looks());
                let endings = self.operations.endings();
                if let Some(found) = (std::mem::replace(&mut checked_at, endings) != endings).then(&mut check).flatten()
                {
                    return Ok(Step::Done(found));
                }
                if wait.is_drowsy() {
                    wait.set_note(note());
                }
                Ok(Step::unfinished(has_moved))
            },
        );
        waited.map_err(|error| error.after(note())).inspect_err(Error::trace)
    }

    fn driver(&self) -> Result<&Driver> {
        self.driver.get_or_try_init(|| Driver::start(&self.operations).map(Box::new))
    }
}

/// While a task awaits it, a thread of the endpoint's steps all operations, and sleeps when none can move. It runs no handlers.
impl<T> Future for Operation<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        if let (false, State::Started { id, .. }) = (self.test()?, &self.state) {
            let (driver, mut waker) = (self.endpoint.driver()?, Some(context.waker().clone()));
            if self.endpoint.operations.with_table(|table| table.watch(*id, &mut waker)) {
                driver.call();
                return Poll::Pending;
            }
            self.test()?;
        }
        Poll::Ready(self.take_output().ok_or_else(taken))
    }
}

impl<T> Unpin for Operation<'_, T> {}

impl Drop for AnyOperation<'_> {
    #[inline]
    fn drop(&mut self) {
        if let State::Started { id, part, .. } = self.state {
            let_go(self.endpoint, id, part);
        }
    }
}

fn let_go(endpoint: &Endpoint, id: OperationId, part: Part) {
    let operations = &endpoint.operations;
    if endpoint.seat().is_inherited() {
        return;
    }
    let Part::Receive(key, bytes_of) = part else { return drop(operations.with_table(|table| table.let_go(id))) };
    let outcome = operations.with_table(|table| table.take(id)).or_else(|| {
        operations.give_up_receive(id, key);
        operations.with_table(|table| table.take(id))
    });
    if let Some(Outcome { failure: None, mut buffers, delivery: Some(delivery), is_seen: false }) = outcome {
        operations
            .put_back(delivery, buffers.as_deref_mut().zip(bytes_of).map(|(buffers, bytes_of)| &*bytes_of(buffers)));
    }
}

impl<'a, T> Deref for Operation<'a, T> {
    type Target = AnyOperation<'a>;

    #[inline]
    fn deref(&self) -> &AnyOperation<'a> {
        &self.any
    }
}

impl<'a, T> AsRef<AnyOperation<'a>> for Operation<'a, T> {
    fn as_ref(&self) -> &AnyOperation<'a> {
        self
    }
}

impl<'a> AsRef<Self> for AnyOperation<'a> {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl<T> fmt::Debug for Operation<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.any.fmt(formatter)
    }
}

impl fmt::Debug for AnyOperation<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let result = (!self.endpoint.seat().is_inherited()).then(|| self.look(false)).flatten();
        formatter.debug_struct("Operation").field("result", &result).finish_non_exhaustive()
    }
}
