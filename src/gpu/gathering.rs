//! The rules for requests that gather several GPUs at once, or accept only some.
//!
//! Such a request holds nothing while it waits, so none can deadlock. Those behind it leave its GPUs alone, so it cannot
//! starve. Its owner takes the tokens itself, which lets it first look at the GPUs' memory.

use std::sync::atomic::Ordering::Relaxed;

use super::rules::{Rules, grant, token_of};
use super::table::{GpuSet, MAX_TOKENS, RequestPlace, RequestSlot, Table};

/// What a pass through the priority queue has come to.
#[derive(Default)]
pub struct Settled {
    /// A request that was waiting has a token now.
    pub granted: bool,
    /// The tokens that the asker may take, in the order of their GPUs.
    pub offer: Option<Vec<usize>>,
}

/// The tokens that nobody holds, and that nobody ahead in the queue is about to take.
struct Spare<'a> {
    rules: &'a Rules,
    is_taken: [bool; MAX_TOKENS],
    /// The GPUs that have such a token.
    gpus: GpuSet,
    in_fifos: usize,
}

impl<'a> Spare<'a> {
    fn new(rules: &'a Rules, table: &Table) -> Self {
        let mut spare = Self { rules, is_taken: [false; MAX_TOKENS], gpus: 0, in_fifos: 0 };
        for token in table.in_use().iter().filter_map(token_of) {
            spare.is_taken[token] = true;
            spare.in_fifos += 1;
        }
        spare.gpus = (0..rules.gpus).filter(|&gpu| spare.on(gpu).next().is_some()).fold(0, |set, gpu| set | 1 << gpu);
        spare
    }

    fn on(&self, gpu: usize) -> impl Iterator<Item = usize> {
        (gpu..self.rules.tokens).step_by(self.rules.gpus).filter(|&token| !self.is_taken[token])
    }

    /// A token on each of the `count` least used among `gpus`, or none at all.
    fn take(&mut self, gpus: GpuSet, count: usize) -> Option<Vec<usize>> {
        let gpus = gpus & self.gpus;
        if (gpus.count_ones() as usize) < count {
            return None;
        }
        let mut chosen = Vec::from_iter((0..self.rules.gpus).filter(|gpu| gpus >> gpu & 1 != 0));
        chosen.sort_by_key(|&gpu| std::cmp::Reverse(self.on(gpu).count()));
        chosen.truncate(count);
        chosen.sort_unstable();
        let take_one = |gpu| {
            let token = self.on(gpu).next()?;
            self.is_taken[token] = true;
            let is_full = self.on(gpu).next().is_none();
            self.gpus &= !(GpuSet::from(is_full) << gpu);
            Some(token)
        };
        chosen.into_iter().map(take_one).collect()
    }
}

impl Rules {
    /// Serves the priority queue in its order. `asker` is the caller's own request.
    pub fn settle(&self, table: &Table, asker: Option<&RequestSlot>) -> Settled {
        let waits =
            |request: &&RequestSlot| matches!(request.place(), RequestPlace::Waiting | RequestPlace::Gathering(_));
        let mut waiters = Vec::from_iter(table.in_use().iter().filter(waits));
        waiters.sort_by_cached_key(|request| request.rank());
        let (mut settled, mut spare) = (Settled::default(), Spare::new(self, table));
        // Release 0.1.0 does not look again when a gathering request dies, so its requests never give way to one.
        let first_gathering = waiters.iter().position(|request| request.place() != RequestPlace::Waiting);
        for (at, request) in waiters.iter().enumerate() {
            let goes_first = first_gathering.is_none_or(|first| at < first) || !request.gives_way();
            if request.place() == RequestPlace::Waiting && goes_first && spare.in_fifos < self.most_in_all {
                settled.granted |= self.join_best(table, request);
                spare = Spare::new(self, table);
            }
        }
        for request in waiters {
            match request.place() {
                // Those behind it could keep the FIFOs full for ever.
                RequestPlace::Waiting if spare.in_fifos >= self.most_in_all => break,
                RequestPlace::Waiting => {
                    if let Some(tokens) = spare.take(GpuSet::MAX, 1) {
                        grant(table, request, tokens[0]);
                        (settled.granted, spare.in_fifos) = (true, spare.in_fifos + 1);
                    }
                }
                RequestPlace::Gathering(count) => match spare.take(request.usable(), count) {
                    None => spare.gpus &= !request.awaited(),
                    offer if asker.is_some_and(|asker| std::ptr::eq(asker, request)) => settled.offer = offer,
                    Some(_) => {}
                },
                _ => {}
            }
        }
        settled
    }

    /// Whether a request that gave way has been forgotten. Only release 0.1.0 leaves the table so.
    pub fn is_stalled(&self, table: &Table, request: &RequestSlot) -> bool {
        request.place() == RequestPlace::Waiting && self.has_room(table) && !table.has_gathering()
    }

    pub fn held_gpus(&self, table: &Table) -> GpuSet {
        table.in_use().iter().filter_map(token_of).fold(0, |set, token| set | 1 << (token % self.gpus))
    }
}

impl Table {
    #[inline]
    pub fn has_gathering(&self) -> bool {
        self.in_use().iter().any(|request| matches!(request.place(), RequestPlace::Gathering(_)))
    }

    /// Has each gathering request look again, once it is woken.
    pub fn note_change(&self) {
        self.changes.fetch_add(1, Relaxed);
    }
}

/// A gathering request keeps its sets in words that only requests with tokens have a use for.
impl RequestSlot {
    /// The GPUs that it would take now.
    fn usable(&self) -> GpuSet {
        self.inherited.load(Relaxed)
    }

    /// The GPUs that it keeps from those behind it, until it can have enough.
    fn awaited(&self) -> GpuSet {
        self.estimates.iter().rev().fold(0, |set, half| set << 32 | GpuSet::from(half.load(Relaxed)))
    }

    /// Returns whether that changes them.
    pub fn set_gpus(&self, usable: GpuSet, awaited: GpuSet) -> bool {
        let before = (self.usable(), self.awaited());
        self.inherited.store(usable, Relaxed);
        self.estimates[0].store(awaited as u32, Relaxed);
        self.estimates[1].store((awaited >> 32) as u32, Relaxed);
        before != (usable, awaited)
    }
}
