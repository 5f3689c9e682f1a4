//! Operations that have been started: sends, receives and collectives that go on while the program does something else.
//!
//! Each owns its buffers, and lives with the part that steps it. Any thread that polls or waits steps them all. Their
//! outcomes meet in one table, whose lock is only ever held briefly.

pub mod driver;
pub mod table;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use table::{Outcome, Table};

use crate::Result;
use crate::plain::matcher::{Delivery, EndReceive, Matcher};
use crate::plain::pattern::Pattern;
use crate::plain::posted::{self, Destination};
use crate::plain::sends::{self, Sends};
use crate::progress::in_handler::in_handler;
use crate::progress::pending::Pending;
use crate::progress::{Buffers, OperationId, Step};
use crate::ring::port::Port;
use crate::segment::layout::Kind;
use crate::sync::backoff::spinning_pays;
use crate::sync::biased::Lock;
use crate::team::backlog;
use crate::team::guard::TeamGuard;
use crate::team::member::TeamMember;

pub struct Operations {
    /// Copies of what the table and `busy_teams` say, for polls to read without a lock.
    has_work: AtomicBool,
    has_aftermath: AtomicBool,
    has_busy_teams: AtomicBool,
    /// How many operations have ended, and how many of those badly. They change under the table's lock.
    endings: AtomicU64,
    failures: AtomicU64,
    table: Lock<Table>,
    matcher: Arc<Matcher>,
    sends: Arc<Sends>,
    pending: Arc<Pending>,
    /// Those with a backlog. The list is replaced as a whole, so that a poll need not hold its lock.
    busy_teams: Lock<Arc<[Arc<TeamMember>]>>,
    port: Arc<Port>,
}

impl Operations {
    pub fn new(port: &Arc<Port>, pending: &Arc<Pending>, matcher: Matcher, sends: Sends) -> Self {
        Self {
            has_work: false.into(),
            has_aftermath: false.into(),
            has_busy_teams: false.into(),
            endings: 0.into(),
            failures: 0.into(),
            table: port.seat().new_lock(Table::default()),
            matcher: matcher.into(),
            sends: sends.into(),
            pending: pending.clone(),
            busy_teams: port.seat().new_lock(Arc::default()),
            port: port.clone(),
        }
    }

    pub fn matcher(&self) -> &Arc<Matcher> {
        &self.matcher
    }

    pub fn sends(&self) -> &Sends {
        &self.sends
    }

    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.has_work.load(Relaxed)
    }

    #[inline(always)]
    pub fn endings(&self) -> u64 {
        self.endings.load(Acquire)
    }

    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    /// `work` must run none of the program's code.
    #[inline(always)]
    pub fn with_table<T>(&self, work: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.table.lock();
        let result = work(&mut table);
        self.has_work.store(table.has_work(), Relaxed);
        self.has_aftermath.store(table.has_aftermath(), Relaxed);
        result
    }

    #[inline(always)]
    fn record(&self, id: OperationId, result: Result<()>, buffers: Option<Buffers>, delivery: Option<Delivery>) {
        let failure = result.err().map(Box::new);
        self.with_table(
            #[inline(always)]
            |table| {
                self.failures.store(self.failures() + u64::from(failure.is_some()), Relaxed);
                table.end(id, Outcome { failure, buffers, delivery, is_seen: false });
                self.endings.store(self.endings() + 1, Release);
            },
        );
    }

    #[inline(always)]
    fn end(&self, id: OperationId, result: Result<()>, buffers: Option<Buffers>, delivery: Option<Delivery>) {
        self.record(id, result, buffers, delivery);
        // Another thread may be waiting for it.
        self.port.seat().doorbell().wake();
    }

    #[inline(always)]
    fn end_receive(&self) -> impl EndReceive {
        #[inline(always)]
        |id, result, buffers, delivery| self.end(id, result, buffers, delivery)
    }

    fn end_other(&self) -> impl FnMut(OperationId, Result<()>, Buffers) {
        |id, result, buffers| self.end(id, result, Some(buffers), None)
    }

    /// Wakes the tasks whose operations have ended, and drops the buffers that nobody wants back.
    #[inline(always)]
    fn tidy(&self) {
        if self.has_aftermath.load(Relaxed) {
            drop(self.with_table(Table::take_aftermath));
        }
    }

    #[inline(always)]
    pub fn start_receive(&self, pattern: Pattern, destination: Destination) -> (OperationId, posted::Key) {
        let id = self.with_table(Table::start);
        let key = self.matcher.post(id, pattern, destination, self.end_receive());
        self.tidy();
        (id, key)
    }

    /// Looks out for a receive's message for a moment, and ends the receive without an outcome in the table. For a thread
    /// that owns its handle, and so is the only one to wait for it.
    #[inline(always)]
    pub fn try_finish_receive(&self, id: OperationId, key: posted::Key) -> Option<(Option<Buffers>, Delivery)> {
        /// About as long as a wait goes between two full polls.
        const LOOKS: u32 = 2048;
        let is_idle =
            !self.sends.has_any() && !self.has_busy_teams.load(Relaxed) && !self.port.is_crowded() && spinning_pays();
        let served = self.matcher.try_serve(key, if is_idle { LOOKS } else { 0 })?;
        drop(self.with_table(|table| table.remove_running(id)));
        Some(served)
    }

    pub fn cancel_receive(&self, key: posted::Key) {
        self.matcher.cancel(key, self.end_receive());
        self.tidy();
    }

    /// Cancels a receive that no other thread can be waiting for. A wake-up would bring an event loop that only tries to
    /// receive back for ever.
    pub fn give_up_receive(&self, own: OperationId, key: posted::Key) {
        self.matcher.cancel(key, |id, result, buffers, delivery| match id == own {
            true => self.record(id, result, buffers, delivery),
            false => self.end(id, result, buffers, delivery),
        });
        self.tidy();
    }

    pub fn put_back(&self, delivery: Delivery, buffer: Option<&[u8]>) {
        self.matcher.put_back(delivery, buffer, self.end_receive());
        self.tidy();
    }

    /// The ring to the receiver is open. Also returns the number that cancels it.
    pub fn start_send(&self, send: impl FnOnce(OperationId) -> sends::Started) -> (OperationId, u64) {
        let send = send(self.with_table(Table::start));
        let (id, ring) = (send.id, (send.to, Kind::Plain));
        let (number, stand_in) = self.sends.start(send);
        self.pending.push(ring, stand_in);
        self.advance_all(0);
        (id, number)
    }

    pub fn cancel_send(&self, number: u64) {
        self.sends.cancel(number, self.end_other());
        self.tidy();
    }

    /// Tries to end a collective as it is started. Then it needs no place in the table, and nobody has to wake this rank.
    #[inline(always)]
    pub fn try_collective(
        &self,
        team: &TeamMember,
        step: impl FnMut(&mut TeamGuard<'_>) -> Result<Step<()>>,
    ) -> Option<Result<()>> {
        /// These take about as long as all that is saved.
        const LOOKS: u32 = 128;
        let looks = if !self.port.is_crowded() && spinning_pays() { LOOKS } else { 0 };
        let result = team.backlog().try_at_once(|| team.try_enter(), looks, step)?;
        // An event loop is told of every ending.
        self.port.seat().doorbell().wake();
        Some(result)
    }

    pub fn start_collective(
        &self,
        team: &Arc<TeamMember>,
        collective: impl FnOnce(OperationId) -> backlog::Started,
    ) -> OperationId {
        let id = self.with_table(Table::start);
        team.backlog().push(collective(id));
        let mut busy = self.busy_teams.lock();
        if !busy.iter().any(|other| Arc::ptr_eq(other, team)) {
            *busy = busy.iter().chain([team]).cloned().collect();
            self.has_busy_teams.store(true, Relaxed);
        }
        drop(busy);
        self.advance(0);
        id
    }

    /// As `advance`, for a caller that runs no handlers, and so does not come to the queued messages otherwise.
    #[inline(always)]
    pub fn advance_all(&self, looks: u32) -> bool {
        let has_sent = self.sends.has_any() && self.pending.has_any() && !in_handler() && self.pending.advance() != 0;
        self.advance(looks) || has_sent
    }

    /// Gives every operation a step, and says whether any moved. `looks` is as for the matcher.
    #[inline(never)]
    pub fn advance(&self, looks: u32) -> bool {
        let mut has_moved = false;
        if self.sends.has_any() {
            has_moved |= self.sends.advance(self.end_other());
        }
        if self.has_busy_teams.load(Relaxed) {
            has_moved |= self.advance_teams();
        }
        let endings = self.endings();
        has_moved |= self.matcher.advance(if has_moved { 0 } else { looks }, self.end_receive());
        if has_moved && endings == self.endings() {
            // An event loop has to be told to come again. An ending has done that.
            self.port.seat().doorbell().wake();
        }
        self.tidy();
        has_moved
    }

    #[inline(never)]
    fn advance_teams(&self) -> bool {
        let teams = self.busy_teams.lock().clone();
        let has_moved =
            teams.iter().filter(|team| team.backlog().advance(|| team.try_enter(), self.end_other())).count() != 0;
        if teams.iter().any(|team| !team.backlog().has_any()) {
            let mut busy = self.busy_teams.lock();
            let still_busy = Vec::from_iter(busy.iter().filter(|team| team.backlog().has_any()).cloned());
            // The empty default takes no allocation.
            let still_busy = if still_busy.is_empty() { Arc::default() } else { Arc::<[_]>::from(still_busy) };
            self.has_busy_teams.store(!still_busy.is_empty(), Relaxed);
            let _idle = std::mem::replace(&mut *busy, still_busy);
            drop(busy);
        }
        has_moved
    }
}
