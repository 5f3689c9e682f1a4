//! Who gets which token or GPU. These rules know no processes or locks.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::table::{GIVES_WAY, MAX_GPUS, RequestPlace, RequestSlot, Table, stamp};

/// Token `i` belongs to GPU `i % gpus`.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub gpus: usize,
    pub tokens: usize,
    /// The most requests in all FIFOs together, and in one, holders included.
    pub most_in_all: usize,
    pub most_in_one: usize,
    pub affinity: bool,
}

/// Each step returns whether it has news for a request that was waiting.
impl Rules {
    /// Places a request whose other fields are filled.
    #[inline]
    pub fn acquire(&self, table: &Table, request: &RequestSlot) -> bool {
        let has_gathering = table.in_use().len() > 1 && table.has_gathering();
        if !has_gathering && self.has_room(table) {
            self.join_best(table, request);
            return false;
        }
        request.move_to(RequestPlace::Waiting, GIVES_WAY);
        has_gathering && {
            table.note_change();
            self.settle(table, None);
            true
        }
    }

    /// Removes a request, wherever it is.
    #[inline]
    pub fn release(&self, table: &Table, request: &RequestSlot) -> bool {
        let place = request.place();
        table.vacate(request);
        !table.in_use().is_empty() && self.refill(table, place)
    }

    fn refill(&self, table: &Table, left: RequestPlace) -> bool {
        let token = match left {
            RequestPlace::Queued(token) | RequestPlace::Holding(token) if token < self.tokens => Some(token),
            _ => None,
        };
        let promoted = token.is_some_and(|token| self.promote(table, token));
        if table.has_gathering() || matches!(left, RequestPlace::Gathering(_)) {
            // Those in the FIFOs are ahead of any that gathers.
            token.inspect(|&token| _ = self.steal(table, token));
            table.note_change();
            self.settle(table, None);
            return true;
        }
        promoted | token.is_some_and(|token| self.admit(table).unwrap_or_else(|| self.steal(table, token)))
    }

    /// Finishes whatever step a dead process had begun.
    pub fn repair(&self, table: &Table) {
        (0..self.tokens).for_each(|token| _ = self.promote(table, token));
        // In the order of `refill`.
        if !table.has_gathering() {
            while self.admit(table).is_some() {}
        }
        (0..self.tokens).for_each(|token| _ = self.steal(table, token));
        table.note_change();
        self.settle(table, None);
    }

    /// The first GPU from `preferred` on that has the fewest leases.
    pub fn least_leased(&self, table: &Table, preferred: usize) -> usize {
        let leases = |gpu: &usize| {
            table.in_use().iter().filter(|request| request.place() == RequestPlace::Leasing(*gpu)).count()
        };
        (preferred..self.gpus).chain(0..preferred).min_by_key(leases).unwrap_or(0)
    }

    #[inline]
    pub fn has_room(&self, table: &Table) -> bool {
        table.in_use().iter().filter(|request| token_of(request).is_some()).count() < self.most_in_all
    }

    /// Places the priority queue's head. `None` if there is none, or no room.
    fn admit(&self, table: &Table) -> Option<bool> {
        let head = most_urgent(table, |place| place == RequestPlace::Waiting).filter(|_| self.has_room(table))?;
        Some(self.join_best(table, head))
    }

    /// Gives an empty FIFO the most urgent waiter of another.
    fn steal(&self, table: &Table, token: usize) -> bool {
        let waiter = most_urgent(table, |place| matches!(place, RequestPlace::Queued(_)));
        waiter.filter(|_| fifo(table, token).next().is_none()).map(|waiter| grant(table, waiter, token)).is_some()
    }

    /// Makes a FIFO's first request its holder, if it has none.
    fn promote(&self, table: &Table, token: usize) -> bool {
        let has_holder = fifo(table, token).any(|request| request.place() == RequestPlace::Holding(token));
        let first = fifo(table, token).min_by_key(|request| request.order()).filter(|_| !has_holder);
        first.map(|first| grant(table, first, token)).is_some()
    }

    #[inline]
    pub fn join_best(&self, table: &Table, request: &RequestSlot) -> bool {
        let is_alone = !self.affinity && table.in_use().len() == 1;
        let token = if is_alone { 0 } else { self.best_fifo(table, request) };
        let is_free = is_alone || fifo(table, token).next().is_none();
        if is_free {
            grant(table, request, token)
        } else {
            request.move_to(RequestPlace::Queued(token), table.tick())
        }
        is_free
    }

    fn best_fifo(&self, table: &Table, request: &RequestSlot) -> usize {
        let mut holders = [0u16; MAX_GPUS];
        for other in table.in_use() {
            if let RequestPlace::Holding(token) = other.place() {
                holders[token % self.gpus] += 1;
            }
        }
        let cost = |token: &usize| {
            let (gpu, len) = (token % self.gpus, fifo(table, *token).count());
            let finish = || fifo(table, *token).chain([request]).map(|request| estimate(request, gpu)).sum::<u64>();
            let by_affinity = self.affinity.then(|| (finish(), !was_last_on(request, gpu)));
            (len >= self.most_in_one, by_affinity, len, holders[gpu])
        };
        (0..self.tokens).min_by_key(cost).unwrap_or(0)
    }
}

#[inline]
pub fn token_of(request: &RequestSlot) -> Option<usize> {
    match request.place() {
        RequestPlace::Queued(token) | RequestPlace::Holding(token) => Some(token),
        _ => None,
    }
}

#[inline]
fn fifo(table: &Table, token: usize) -> impl Iterator<Item = &RequestSlot> {
    table.in_use().iter().filter(move |request| token_of(request) == Some(token))
}

fn most_urgent(table: &Table, is_candidate: impl Fn(RequestPlace) -> bool) -> Option<&RequestSlot> {
    table.in_use().iter().filter(|request| is_candidate(request.place())).min_by_key(|request| request.rank())
}

#[inline]
pub fn grant(table: &Table, request: &RequestSlot, token: usize) {
    let (orphaned, bit) = (&table.orphaned[token / 64], 1 << (token % 64));
    let before = orphaned.load(Relaxed);
    request.inherited.store(before & bit, Relaxed);
    request.move_to(RequestPlace::Holding(token), request.stamp().map_or(0, |_| stamp()));
    orphaned.store(before & !bit, Release);
}

fn was_last_on(request: &RequestSlot, gpu: usize) -> bool {
    request.last_gpu.load(Relaxed) as usize == gpu + 1
}

/// Never 0, so that requests without a history still count.
fn estimate(request: &RequestSlot, gpu: usize) -> u64 {
    let moves = request.last_gpu.load(Relaxed) != 0 && !was_last_on(request, gpu);
    request.estimates[usize::from(moves)].load(Relaxed).max(1).into()
}
