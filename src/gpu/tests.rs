//! The rules, against a model that keeps its queues as lists, and against examples worked by hand.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::Partition;
use super::engines::{self, Claim, Phase};
use super::rules::{Rules, grant, token_of};
use super::settings::EngineOrder;
use super::table::{GIVES_WAY, GpuSet, RequestPlace, RequestSlot, Table, stamp};
use super::task::await_token;
use crate::os::file::MemoryFile;
use crate::os::memory::Shared;
use crate::{Deadline, Store};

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

#[test]
fn a_request_that_was_forgotten_goes_on_though_the_lock_was_busy() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::create(folder.path().join("store"), 1 << 20).unwrap();
    let partition = Partition::options().gpus(["0"]).open(&store, "all").unwrap();
    let locked = partition.0.lock(Deadline::NEVER).unwrap();
    let place = |place| locked.new_request(&[0; 8]).inspect(|request| request.move_to(place, GIVES_WAY)).unwrap();
    let [gathering, request] = [RequestPlace::Gathering(1), RequestPlace::Waiting].map(place);
    thread::scope(|scope| {
        scope.spawn(|| await_token(&partition.0, request, Duration::from_secs(30).into(), None));
        while !locked.table.granted.is_awaited() {
            thread::sleep(Duration::from_millis(1));
        }
        // As release 0.1.0 removes the dead, on a busy machine.
        locked.table.vacate(gathering);
        partition.wake();
        thread::sleep(Duration::from_millis(200));
        let start = Instant::now();
        drop(locked);
        while request.place() == RequestPlace::Waiting && start.elapsed().as_secs() < 20 {
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(request.place(), RequestPlace::Holding(0));
    });
}

/// A gathering request, with its GPUs and the count of changes at its last look.
type Gatherer<'a> = (&'a RequestSlot, GpuSet, Option<u32>);

/// As its owner does, who sleeps until there is a change. Says whether it looked.
fn look(table: &Table, rules: Rules, (request, allowed, seen): &mut Gatherer<'_>) -> bool {
    let RequestPlace::Gathering(count) = request.place() else { return false };
    if seen.replace(table.changes.load(Relaxed)) == Some(table.changes.load(Relaxed)) {
        return false;
    }
    if let Some(tokens) = rules.settle(table, Some(request)).offer {
        let gpus = tokens.iter().fold(0, |set: GpuSet, token| set | 1 << (token % rules.gpus));
        assert!(tokens.len() == count && gpus.count_ones() as usize == count && gpus & !*allowed == 0);
        for (at, token) in tokens.into_iter().enumerate() {
            let part = if at == 0 { *request } else { table.vacancy().unwrap() };
            part.urgency.store(request.urgency.load(Relaxed), Relaxed);
            part.arrival.store(request.arrival.load(Relaxed), Relaxed);
            grant(table, part, token);
        }
        rules.settle(table, None);
        if rules.tokens > rules.gpus {
            table.note_change();
        }
    }
    true
}

/// Takes a step. Whoever leaves the priority queue in it must take nothing that one ahead of it lacks.
fn keep_order<T>(table: &Table, rules: Rules, gatherers: &[Gatherer<'_>], step: impl FnOnce() -> T) -> T {
    let placed = || table.in_use().iter().filter(|request| token_of(request).is_some());
    let before = Vec::from_iter(placed().map(RequestSlot::rank));
    let outcome = step();
    Model::of(table, rules);
    for new in placed().filter(|request| !before.contains(&request.rank())) {
        let gpu = token_of(new).unwrap() % rules.gpus;
        for ahead in table.in_use().iter().filter(|request| request.rank() < new.rank()) {
            let wants_it = gatherers.iter().any(|it| std::ptr::eq(it.0, ahead) && it.1 >> gpu & 1 != 0);
            // With several tokens and allotments, one still further ahead may change its choice to this one's GPU.
            let may_lose = rules.tokens > rules.gpus
                && gatherers.iter().any(|it| it.1.count_ones() as usize != rules.gpus)
                && gatherers.iter().any(|it| it.0.rank() < ahead.rank());
            let gathers = matches!(ahead.place(), RequestPlace::Gathering(_)) && !may_lose;
            assert!(ahead.place() != RequestPlace::Waiting, "it passed a waiting request");
            assert!(
                !(gathers && wants_it) || rules.settle(table, Some(ahead)).offer.is_some(),
                "it passed a gathering one"
            );
        }
    }
    outcome
}

/// Lets all look who have been told to. Then none may be asleep that could go on.
fn come_to_rest(table: &Table, rules: Rules, gatherers: &mut Vec<Gatherer<'_>>) {
    loop {
        gatherers.retain(|it| matches!(it.0.place(), RequestPlace::Gathering(_)));
        let all = gatherers.clone();
        if !gatherers.iter_mut().rev().any(|it| keep_order(table, rules, &all, || look(table, rules, it))) {
            break;
        }
    }
    let before = Model::of(table, rules);
    assert!(gatherers.iter().all(|it| rules.settle(table, Some(it.0)).offer.is_none()), "a lost wake-up");
    rules.settle(table, None);
    assert_eq!(before, Model::of(table, rules), "a forgotten request");
}

proptest! {
    #![proptest_config(Config { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn gathering_excludes_keeps_order_and_serves_everybody(
        (mode, gpus, per_gpu, cpus) in (0..4usize, 1..5usize, 1..4usize, 1..8usize),
        affinity in prop::bool::weighted(0.3),
        steps in prop::collection::vec((0..20u8, 0..3u64, any::<usize>(), any::<GpuSet>()), 0..120),
    ) {
        let (table, rules) = (table(), Rules { affinity, ..rules(mode, gpus, per_gpu, cpus) });
        let mut gatherers = Vec::new();
        for (action, urgency, which, set) in steps {
            let live = Vec::from_iter(table.in_use().iter().filter(|request| request.place() != RequestPlace::Free));
            let (all, chosen) = (gatherers.clone(), live.get(which % live.len().max(1)));
            match (action, chosen) {
                (0..3, _) => _ = keep_order(&table, rules, &all, || arrive(&table, rules, urgency, [set as u32 % 4, 5, 50])),
                (3..7, _) => {
                    let (request, allowed) = (table.vacancy().unwrap(), (set | 1 << (set % 7 % gpus as u64)) % (1 << gpus));
                    request.urgency.store(urgency, Relaxed);
                    request.arrival.store(table.tick(), Relaxed);
                    request.set_gpus(allowed, allowed);
                    request.move_to(RequestPlace::Gathering(1 + which % allowed.count_ones() as usize), stamp());
                    table.note_change();
                    gatherers.push((request, allowed, None));
                }
                (7..14, Some(request)) => _ = keep_order(&table, rules, &all, || rules.release(&table, request)),
                (14, Some(request)) => keep_order(&table, rules, &all, || {
                    table.vacate(request);
                    rules.repair(&table);
                }),
                (15..18, _) if !all.is_empty() => {
                    keep_order(&table, rules, &all, || look(&table, rules, &mut gatherers[which % all.len()]));
                }
                _ => come_to_rest(&table, rules, &mut gatherers),
            }
            gatherers.retain(|it| matches!(it.0.place(), RequestPlace::Gathering(_)));
        }
        while !table.in_use().is_empty() {
            come_to_rest(&table, rules, &mut gatherers);
            rules.release(&table, (0..rules.tokens).find_map(|token| holder(&table, token)).expect("a deadlock"));
        }
    }
}
