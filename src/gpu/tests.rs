//! The rules, against a model that keeps its queues as lists, and against examples worked by hand.

use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::engines::{self, Claim, Phase};
use super::rules::Rules;
use super::settings::EngineOrder;
use super::table::{RequestPlace, RequestSlot, Table};
use crate::os::file::MemoryFile;
use crate::os::memory::Shared;

fn table() -> Shared<Table> {
    let len = size_of::<Table>();
    MemoryFile::create(b"test", len, None).unwrap().map(0, len).unwrap().view(0)
}

/// The caps of a mode, by its number.
fn rules(mode: usize, gpus: usize, per_gpu: usize, cpus: usize) -> Rules {
    let tokens = gpus * per_gpu;
    let most_in_all = [cpus, cpus.max(tokens), usize::MAX, tokens][mode];
    Rules { gpus, tokens, most_in_all, most_in_one: most_in_all.div_ceil(tokens), affinity: false }
}

/// `history` is the GPU used last plus one, and the estimates without and with a move.
fn arrive(table: &Table, rules: Rules, urgency: u64, history: [u32; 3]) -> &RequestSlot {
    let request = table.vacancy().unwrap();
    request.urgency.store(urgency, Relaxed);
    request.arrival.store(table.tick(), Relaxed);
    request.claim.store(0, Relaxed);
    [&request.last_gpu, &request.estimates[0], &request.estimates[1]]
        .iter()
        .zip(history)
        .for_each(|(word, value)| word.store(value, Relaxed));
    rules.acquire(table, request);
    request
}

fn holder(table: &Table, token: usize) -> Option<&RequestSlot> {
    table.in_use().iter().find(|request| request.place() == RequestPlace::Holding(token))
}

/// Requests are their ranks, so the least is the most urgent.
#[derive(Debug, PartialEq)]
struct Model {
    fifos: Vec<Vec<(u64, u64)>>,
    waiting: Vec<(u64, u64)>,
}

impl Model {
    fn of(table: &Table, rules: Rules) -> Self {
        let ranks_at = |place: RequestPlace| {
            let mut requests: Vec<_> = table.in_use().iter().filter(|request| request.place() == place).collect();
            requests.sort_by_key(|request| (request.order(), request.rank()));
            requests.into_iter().map(RequestSlot::rank).collect::<Vec<_>>()
        };
        let fifo = |token: usize| {
            let (holders, queued) = (ranks_at(RequestPlace::Holding(token)), ranks_at(RequestPlace::Queued(token)));
            assert!(holders.len() == 1 || (holders.is_empty() && queued.is_empty()), "token {token} needs one holder");
            [holders, queued].concat()
        };
        Self { fifos: (0..rules.tokens).map(fifo).collect(), waiting: ranks_at(RequestPlace::Waiting) }
    }

    fn in_fifos(&self) -> usize {
        self.fifos.iter().map(Vec::len).sum()
    }

    fn acquire(&mut self, rules: Rules, request: (u64, u64)) {
        if self.in_fifos() >= rules.most_in_all {
            self.waiting.push(request);
            return self.waiting.sort();
        }
        let holders =
            |gpu: usize| self.fifos.iter().skip(gpu).step_by(rules.gpus).filter(|fifo| !fifo.is_empty()).count();
        let shortest =
            (0..rules.tokens).min_by_key(|&token| (self.fifos[token].len(), holders(token % rules.gpus), token));
        self.fifos[shortest.unwrap()].push(request);
    }

    fn release(&mut self, rules: Rules, request: (u64, u64)) {
        self.waiting.retain(|&other| other != request);
        let Some(token) = self.fifos.iter().position(|fifo| fifo.contains(&request)) else { return };
        self.fifos[token].retain(|&other| other != request);
        if !self.waiting.is_empty() {
            let head = self.waiting.remove(0);
            self.acquire(rules, head);
        } else if self.fifos[token].is_empty()
            && let Some(&waiter) = self.fifos.iter().flat_map(|fifo| fifo.iter().skip(1)).min()
        {
            self.fifos.iter_mut().for_each(|fifo| fifo.retain(|&other| other != waiter));
            self.fifos[token].push(waiter);
        }
    }

    fn check_invariants(&self, rules: Rules) {
        assert!(self.in_fifos() <= rules.most_in_all && self.fifos.iter().all(|fifo| fifo.len() <= rules.most_in_one));
        assert!(self.waiting.is_empty() || self.in_fifos() == rules.most_in_all);
        let anyone_waits = !self.waiting.is_empty() || self.fifos.iter().any(|fifo| fifo.len() > 1);
        let any_idles = self.fifos.iter().any(Vec::is_empty);
        assert!(rules.affinity || rules.most_in_all < rules.tokens || !(anyone_waits && any_idles));
    }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn tokens_follow_the_model(
        (mode, gpus, per_gpu, cpus) in (0..4usize, 1..4usize, 1..4usize, 1..12usize),
        affinity in prop::bool::weighted(0.3),
        steps in prop::collection::vec((0..20u8, 0..4u64, any::<usize>(), [0..4u32, 0..50, 0..99]), 0..200),
    ) {
        let (table, rules) = (table(), Rules { affinity, ..rules(mode, gpus, per_gpu, cpus) });
        let (mut model, mut live) = (Model::of(&table, rules), Vec::new());
        for (action, urgency, which, history) in steps {
            let before = Model::of(&table, rules);
            if action < 11 || live.is_empty() {
                live.push(arrive(&table, rules, urgency, history));
                model.acquire(rules, live[live.len() - 1].rank());
            } else {
                let request = live.swap_remove(which % live.len());
                model.release(rules, request.rank());
                if action < 19 {
                    rules.release(&table, request);
                } else {
                    // As if its process had died after the first word of the release.
                    table.vacate(request);
                    rules.repair(&table);
                }
            }
            let now = Model::of(&table, rules);
            now.check_invariants(rules);
            prop_assert_eq!(now.in_fifos() + now.waiting.len(), live.len());
            for (old, new) in before.fifos.iter().zip(&now.fifos) {
                let stayed: Vec<_> = old.iter().copied().filter(|request| new.contains(request)).collect();
                prop_assert!(new.starts_with(&stayed), "FIFO order");
                prop_assert!(old.first().is_none_or(|held| new.first() == Some(held) || live.iter().all(|it| it.rank() != *held)), "no preemption");
            }
            if !affinity {
                prop_assert_eq!(&now, &model);
            }
        }
    }

    #[test]
    fn engine_locks_exclude_keep_order_and_never_deadlock(
        by_priority: bool,
        group_locks: bool,
        steps in prop::collection::vec((0..6usize, 0..4u8, 0..4u8), 0..200),
    ) {
        let (table, order) = (table(), if by_priority { EngineOrder::Priority } else { EngineOrder::Fifo });
        let holders: Vec<_> = (0..6).map(|urgency| arrive(&table, rules(3, 6, 1, 1), urgency % 3, [0; 3])).collect();
        for (who, a, b) in steps {
            let phase = if a == b || group_locks { Phase::WantsBoth } else { Phase::WantsFirst };
            match Claim::of(holders[who]) {
                Some(_) => holders[who].claim.store(0, Relaxed),
                None => Claim { locks: [a.min(b), a.max(b)], phase, order: table.tick() }.store(holders[who]),
            }
            let before: Vec<_> = engines::claims(&table).collect();
            engines::settle(&table, order, None);
            let after: Vec<_> = engines::claims(&table).map(|(_, claim)| claim).collect();
            prop_assert!(after.is_empty() || after.iter().any(|claim| claim.phase == Phase::Holds), "deadlock");
            for lock in 0..4 {
                let owners: Vec<_> = (0..after.len()).filter(|&index| after[index].held().contains(&lock)).collect();
                prop_assert!(owners.len() <= 1);
                let waiters = (0..before.len()).filter(|&index| before[index].1.wanted().contains(&lock));
                let first = waiters.clone().min_by_key(|&index| (if by_priority { before[index].0.rank().0 } else { 0 }, before[index].1.order));
                prop_assert!(waiters.filter(|index| owners.contains(index)).all(|index| Some(index) == first), "order");
            }
        }
    }
}

#[test]
fn the_priority_queue_refills_a_fifo_and_then_a_waiter_is_moved() {
    let (table, rules) = (table(), rules(0, 2, 1, 4));
    for urgency in [1, 2, 3, 4, 0, 9, 8] {
        arrive(&table, rules, urgency, [0; 3]);
    }
    let granted = [(); 5].map(|()| {
        assert!(rules.release(&table, holder(&table, 1).unwrap()));
        holder(&table, 1).unwrap().urgency.load(Relaxed)
    });
    assert_eq!(granted, [4, 9, 8, 0, 3]);
}

#[test]
fn only_the_work_conserving_mode_uses_more_tokens_than_cpus() {
    for (mode, third) in [(0, RequestPlace::Waiting), (1, RequestPlace::Holding(2))] {
        let (table, rules) = (table(), rules(mode, 2, 2, 2));
        let places = [(); 3].map(|()| arrive(&table, rules, 0, [0; 3]).place());
        assert_eq!(places, [RequestPlace::Holding(0), RequestPlace::Holding(1), third]);
    }
}

#[test]
fn affinity_waits_for_the_last_gpu_only_when_that_finishes_sooner() {
    for (moving, place) in
        [(100, RequestPlace::Queued(1)), (20, RequestPlace::Queued(1)), (19, RequestPlace::Holding(0))]
    {
        let (table, rules) = (table(), Rules { affinity: true, ..rules(2, 2, 1, 1) });
        assert_eq!(arrive(&table, rules, 0, [2, 10, 10]).place(), RequestPlace::Holding(1));
        assert_eq!(arrive(&table, rules, 0, [2, 10, moving]).place(), place);
    }
}
