//! Who gets which token or GPU. These rules know no processes, clocks or locks.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::table::{MAX_GPUS, RequestPlace, RequestSlot, Table};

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

/// Each step returns whether it granted a token to a request that was waiting.
impl Rules {
    /// Places a request whose other fields are filled.
    #[inline]
    pub fn acquire(&self, table: &Table, request: &RequestSlot) {
        if self.has_room(table) {
            self.join_best(table, request);
        } else {
            request.move_to(RequestPlace::Waiting, 0);
        }
    }

    /// Removes a request, wherever it is.
    #[inline]
    pub fn release(&self, table: &Table, request: &RequestSlot) -> bool {
        let place = request.place();
        table.vacate(request);
        match place {
            RequestPlace::Queued(token) | RequestPlace::Holding(token)
                if !table.in_use().is_empty() && token < self.tokens =>
            {
                let promoted = self.promote(table, token);
                promoted | self.admit(table).unwrap_or_else(|| self.steal(table, token))
            }
            _ => false,
        }
    }

    /// Finishes whatever step a dead process had begun.
    pub fn repair(&self, table: &Table) {
        (0..self.tokens).for_each(|token| _ = self.promote(table, token));
        while self.admit(table).is_some() {}
        (0..self.tokens).for_each(|token| _ = self.steal(table, token));
    }

    /// The first GPU from `preferred` on that has the fewest leases.
    pub fn least_leased(&self, table: &Table, preferred: usize) -> usize {
        let leases = |gpu: &usize| {
            table.in_use().iter().filter(|request| request.place() == RequestPlace::Leasing(*gpu)).count()
        };
        (preferred..self.gpus).chain(0..preferred).min_by_key(leases).unwrap_or(0)
    }

    #[inline]
    fn has_room(&self, table: &Table) -> bool {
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
    fn join_best(&self, table: &Table, request: &RequestSlot) -> bool {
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
fn token_of(request: &RequestSlot) -> Option<usize> {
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
fn grant(table: &Table, request: &RequestSlot, token: usize) {
    let (orphaned, bit) = (&table.orphaned[token / 64], 1 << (token % 64));
    let before = orphaned.load(Relaxed);
    request.inherited.store(before & bit, Relaxed);
    request.move_to(RequestPlace::Holding(token), 0);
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
