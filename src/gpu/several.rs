//! Waiting for tokens on several GPUs at once, or on some of them only.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::partition::{Inner, Locked};
use super::table::{GpuSet, MAX_REQUESTS, RequestPlace, RequestSlot, stamp};
use super::task::{Task, Token, await_token};
use crate::{Deadline, Error, Result};

/// Nobody tells a waiter that a GPU's memory has come free, or that release 0.1.0 has given a token back.
const LOOK_GAP: Duration = Duration::from_millis(500);

/// What `pshm gpu run` asks for.
#[doc(hidden)]
pub struct Wish<'a> {
    pub count: usize,
    /// A bit for each GPU that it may have.
    pub allowed: GpuSet,
    /// Says which GPUs have enough free memory now.
    pub roomy: Option<&'a dyn Fn() -> Result<GpuSet>>,
    /// As for [`Task::acquire_unless`].
    pub stop: Option<&'a AtomicBool>,
}

impl Wish<'_> {
    fn usable(&self) -> Result<GpuSet> {
        Ok(self.allowed & self.roomy.map_or(Ok(GpuSet::MAX), |roomy| roomy())?)
    }
}

impl Task {
    /// Waits for a token on each of `count` different GPUs, and gives them in the order of their GPUs.
    ///
    /// It takes all at once, so tasks never deadlock over tokens. Requests that are behind it by priority and arrival wait for it.
    pub fn acquire_several(&mut self, count: usize) -> Result<Vec<Token<'_>>> {
        self.acquire_several_by(count, Deadline::NEVER)
    }

    /// As [`acquire_several`](Self::acquire_several), with a deadline. A request that times out leaves the queue.
    pub fn acquire_several_by(&mut self, count: usize, deadline: impl Into<Deadline>) -> Result<Vec<Token<'_>>> {
        self.acquire_as_wished(&Wish { count, allowed: GpuSet::MAX, roomy: None, stop: None }, deadline.into())
    }

    /// Gives no tokens if it was stopped.
    #[doc(hidden)]
    pub fn acquire_as_wished(&mut self, wish: &Wish<'_>, mut deadline: Deadline) -> Result<Vec<Token<'_>>> {
        let inner = &*self.partition.0;
        let all = GpuSet::MAX >> (GpuSet::BITS as usize - inner.rules.gpus);
        if wish.count == 0 {
            return Err(Error::setting("the number of GPUs", 0, "1 or more"));
        }
        Error::at_most("the number of GPUs", wish.count, (wish.allowed & all).count_ones() as usize)?;
        deadline.remaining();
        // An ordinary request is handed its token, and release 0.1.0 keeps its place in the queue.
        let is_ordinary = wish.count == 1 && wish.allowed & all == all && wish.roomy.is_none();
        // A request that could use nothing would keep every GPU from those behind it, if it were stopped just then.
        let usable = wish.usable()?;
        let mut locked = inner.lock(deadline)?;
        let request = self.new_request(&locked)?;
        request.set_gpus(0, 0);
        let held = if is_ordinary {
            locked.granted |= inner.rules.acquire(locked.table, request);
            request.restamp();
            drop(locked);
            let token = await_token(inner, request, deadline, wish.stop)?;
            Vec::from_iter(token.inspect(|_| request.restamp()).map(|token| (request, token)))
        } else {
            request.set_gpus(usable, wish.allowed);
            request.move_to(RequestPlace::Gathering(wish.count), stamp());
            drop(locked);
            let held = self.gather(inner, request, wish, deadline);
            if !held.as_ref().is_ok_and(|held| !held.is_empty()) {
                inner.release(request);
            }
            held?
        };
        Ok(held.into_iter().map(|(request, token)| Token::without_history(inner, request, token)).collect())
    }

    fn new_request<'a>(&self, locked: &Locked<'a>) -> Result<&'a RequestSlot> {
        let request = locked.new_request(&self.label)?;
        request.urgency.store(self.urgency, Relaxed);
        request.last_gpu.store(nix::unistd::geteuid().as_raw(), Relaxed);
        Ok(request)
    }

    fn gather<'a>(
        &self,
        inner: &'a Inner,
        request: &'a RequestSlot,
        wish: &Wish<'_>,
        mut deadline: Deadline,
    ) -> Result<Vec<(&'a RequestSlot, usize)>> {
        let (mut held, is_stopped) = (GpuSet::MAX, || wish.stop.is_some_and(|stop| stop.load(SeqCst)));
        while !is_stopped() {
            let usable = wish.usable()?;
            // Giving up would need the lock too.
            let mut locked = inner.lock(Deadline::NEVER)?;
            let (table, held_before) = (locked.table, held);
            held = inner.rules.held_gpus(table);
            // A GPU that lacks memory is worth waiting for only if a holder may be about to free some, or has just done so.
            let hopeful = usable | wish.allowed & (held | held_before);
            if request.set_gpus(usable, if (hopeful.count_ones() as usize) < wish.count { 0 } else { hopeful }) {
                locked.announce_change();
            }
            let settled = inner.rules.settle(table, Some(request));
            locked.granted |= settled.granted;
            if let Some(tokens) = settled.offer {
                return self.take(&mut locked, request, tokens);
            }
            let seen = table.changes.load(Relaxed);
            drop(locked);
            let is_last = deadline.remaining().is_some_and(|left| left <= LOOK_GAP);
            let has_changed = || (table.changes.load(Relaxed) != seen || is_stopped()).then_some(());
            match inner.wait(if is_last { deadline } else { LOOK_GAP.into() }, "acquire waited for GPUs", has_changed) {
                Err(Error::TimedOut) if !is_last => {}
                waited => waited?,
            }
        }
        Ok(Vec::new())
    }

    /// Each token gets a request of its own, as if it had been acquired alone.
    fn take<'a>(
        &self,
        locked: &mut Locked<'a>,
        first: &'a RequestSlot,
        tokens: Vec<usize>,
    ) -> Result<Vec<(&'a RequestSlot, usize)>> {
        let in_use = locked.table.in_use().iter().filter(|request| request.place() != RequestPlace::Free).count();
        Error::at_most("the number of requests in a partition", in_use + tokens.len() - 1, MAX_REQUESTS)?;
        let (arrival, table) = (first.arrival.load(Relaxed), locked.table);
        let take_one = |(at, token): (usize, usize)| {
            let request = if at == 0 { first } else { self.new_request(locked)? };
            request.arrival.store(arrival, Relaxed);
            request.set_gpus(0, 0);
            super::rules::grant(table, request, token);
            request.restamp();
            Ok((request, token))
        };
        let held = tokens.into_iter().enumerate().map(take_one).collect();
        // Those that gave way may be able to join a FIFO now.
        locked.granted |= self.partition.0.rules.settle(table, None).granted;
        // Other GPUs are now the least used, which changes who would take what.
        if self.partition.tokens_per_gpu() > 1 && table.has_gathering() {
            locked.announce_change();
        }
        held
    }
}
