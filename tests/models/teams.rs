//! Survivors agree on one successor, no invitation is left open, and a team's entry is freed exactly once.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::os::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::{AtomicU32, fence};
use crate::os::memory::{Region, Shared};
use crate::segment::layout::{Progress, TeamEntry};
use crate::segment::roster::{Hold, Key, Roster, TeamId};
use crate::team::succession::Succession;
use crate::{Thread, check, thread, zeroed};

/// What the threads have done. Unlike loom's atomics, it orders nothing. `judge` sees it when the last has ended.
struct Log<T> {
    entries: RefCell<Vec<T>>,
    running: Cell<usize>,
}

fn judged<T: 'static>(bodies: Vec<Box<dyn FnOnce() -> T>>, judge: impl Fn(&[T]) + Clone + 'static) -> Vec<Thread> {
    let log = Rc::new(Log { entries: RefCell::default(), running: bodies.len().into() });
    let as_thread = |body: Box<dyn FnOnce() -> T>| {
        thread(&(log.clone(), judge.clone()), |(log, judge)| {
            let entry = body();
            log.entries.borrow_mut().push(entry);
            if log.running.replace(log.running.get() - 1) == 1 {
                judge(&log.entries.borrow());
            }
        })
    };
    bodies.into_iter().map(as_thread).collect()
}

fn body<S: Clone + 'static, T>(shared: &S, body: impl FnOnce(S) -> T + 'static) -> Box<dyn FnOnce() -> T> {
    let shared = shared.clone();
    Box::new(move || body(shared))
}

fn vacant(creator: usize, ranks: usize) -> Roster {
    Roster::new(TeamId::new(creator, 0, 0), Shared::default(), zeroed(ranks))
}

fn create(vacant: Roster, members: &[usize], key: u64) -> Roster {
    let roster = vacant.seize_vacant();
    roster.invite(members, Key::hashed(key));
    roster
}

/// The successor, its members and their value.
type Shrunk = (u64, Vec<usize>, u64);

/// A team that is being shrunk, with an entry for each member's candidate.
#[derive(Clone)]
struct Old {
    entry: Shared<TeamEntry>,
    members: Shared<[Progress]>,
    is_out: Shared<[AtomicU32]>,
    candidates: Vec<Roster>,
}

impl Old {
    fn new(ranks: usize) -> Self {
        let candidates = (0..ranks).map(|rank| vacant(rank, ranks)).collect();
        Self { entry: Shared::default(), members: zeroed(ranks), is_out: zeroed(ranks), candidates }
    }

    fn succession(&self) -> Succession<'_> {
        Succession { entry: &self.entry, members: &self.members }
    }

    fn vote(&self, rank: usize) {
        self.succession().vote(rank, 10 + rank as u64);
    }

    /// As a death or a drop, with the fence before its wake-ups.
    fn go(&self, rank: usize) {
        self.is_out[rank].store(1, Release);
        fence(SeqCst);
    }

    fn roster(&self, id: u64) -> Roster {
        let latest = self.candidates[TeamId(id).creator()].clone().latest();
        assert_eq!(latest.id().0, id);
        latest
    }

    /// The steps of `team::forming::try_shrink`. `None` stands for going to sleep.
    fn try_shrink(&self, rank: usize) -> Option<Shrunk> {
        let succession = self.succession();
        let id = succession.successor().or_else(|| {
            let survivors = succession.survivors(|rank| self.is_out[rank].load(Acquire) != 0)?;
            Some(succession.propose(create(self.candidates[rank].clone(), &survivors, 0).id().0))
        })?;
        let roster = self.roster(id);
        let survivors = Vec::from_iter((0..self.members.len()).filter(|&rank| roster.hold_of(rank).is_some()));
        let value = succession.least_value(&survivors);
        succession.resigned().for_each(|rank| _ = roster.change(rank, Hold::Invited, Hold::Dropped));
        assert!(roster.change(rank, Hold::Invited, Hold::Holding));
        Some((id, survivors, value))
    }
}

fn voter(old: &Old, rank: usize) -> Box<dyn FnOnce() -> Option<Shrunk>> {
    body(old, move |old| {
        old.vote(rank);
        old.try_shrink(rank)
    })
}

fn assert_agreed(outcomes: &[Option<Shrunk>]) {
    let first = outcomes.iter().flatten().next();
    assert!(outcomes.iter().flatten().all(|outcome| Some(outcome) == first), "{outcomes:?}");
    first.inspect(|(_, survivors, value)| assert_eq!(*value, 10 + survivors[0] as u64));
}

#[test]
fn the_last_voter_proposes_and_all_get_one_successor() {
    for (ranks, preemptions) in [(2, 4), (3, 2)] {
        check(preemptions, move || {
            let old = Old::new(ranks);
            judged((0..ranks).map(|rank| voter(&old, rank)).collect(), move |outcomes| {
                assert_agreed(outcomes);
                let (_, survivors, _) = outcomes.iter().flatten().next().expect("all have gone to sleep");
                assert_eq!(survivors.len(), ranks);
            })
        });
    }
}

#[test]
fn voters_that_differ_on_a_death_get_one_successor() {
    check(2, || {
        let old = Old::new(3);
        old.vote(0);
        let dying = body(&old, |old| (old.go(0), None).1);
        judged(vec![voter(&old, 1), dying, voter(&old, 2)], |outcomes| {
            assert_agreed(outcomes);
            let (_, survivors, _) = outcomes.iter().flatten().next().expect("all have gone to sleep");
            assert!(survivors.ends_with(&[1, 2]));
        })
    });
}

#[test]
fn a_voter_that_resigns_is_not_left_invited() {
    check(4, || {
        let old = Old::new(2);
        old.vote(0);
        // The steps of dropping a `TeamMember`.
        let resigning = body(&old, |old| {
            old.succession().resign(0).inspect(|&id| _ = old.roster(id).change(0, Hold::Invited, Hold::Dropped));
            old.go(0);
            None
        });
        judged(vec![resigning, voter(&old, 1)], move |outcomes| {
            let (id, ..) = outcomes.iter().flatten().next().expect("it has gone to sleep");
            // Unlike a load, this reads the latest value.
            assert!(!old.candidates[1].clone().latest().change(0, Hold::Invited, Hold::Dropped), "in team {id}");
        })
    });
}

/// The steps of `Segment::free_team_if_unused`. It reads what each member wrote, as erasing would overwrite it.
fn try_free(roster: &Roster, extent: &Region, rank: usize, is_released: impl Fn(usize) -> bool) -> bool {
    let has_seized = roster.seize_if_unused(rank, is_released);
    if has_seized {
        (0..extent.len()).step_by(8).for_each(|at| _ = extent.read_payload(at));
        extent.write_payload(0, 0);
        roster.vacate();
    }
    has_seized
}

fn use_and_drop(roster: &Roster, extent: &Region, rank: usize) {
    if roster.change(rank, Hold::Invited, Hold::Holding) {
        extent.write_payload(8 * rank, 1);
        assert!(roster.change(rank, Hold::Holding, Hold::Dropped));
    }
}

fn assert_once(have_freed: &[bool]) {
    assert_eq!(have_freed.iter().filter(|&&has_freed| has_freed).count(), 1);
}

#[test]
fn the_last_holder_frees_a_team_once() {
    for (ranks, preemptions) in [(2, 4), (3, 2)] {
        check(preemptions, move || {
            let team = (create(vacant(0, ranks), &Vec::from_iter(0..ranks), 0), Region::zeroed(8 * ranks));
            let holder = |rank| {
                body(&team, move |(roster, extent)| {
                    use_and_drop(&roster, &extent, rank);
                    try_free(&roster, &extent, rank, |_| false)
                })
            };
            judged((0..ranks).map(holder).collect(), assert_once)
        });
    }
}

#[test]
fn a_holder_or_a_keeper_frees_what_the_dead_held_once() {
    check(3, || {
        let team = (create(vacant(0, 3), &[0, 1], 0), Region::zeroed(16), Shared::new(AtomicU32::new(0)));
        let free = |(roster, extent, released): &(Roster, Region, Shared<AtomicU32>), rank| {
            try_free(roster, extent, rank, |member| member == 1 && released.load(Acquire) != 0)
        };
        let holder = body(&team, move |team| (use_and_drop(&team.0, &team.1, 0), free(&team, 0)).1);
        let keeper = body(&team, move |team| (team.2.store(1, Release), free(&team, 2)).1);
        judged(vec![holder, keeper], assert_once)
    });
}

#[test]
fn an_invitation_is_accepted_or_withdrawn() {
    check(4, || {
        let team = (create(vacant(0, 2), &[1], 0), Region::zeroed(16));
        let creator = body(&team, |(roster, extent)| {
            roster.change(1, Hold::Invited, Hold::Dropped) && try_free(&roster, &extent, 0, |_| false)
        });
        let member = body(&team, |(roster, extent)| {
            use_and_drop(&roster, &extent, 1);
            try_free(&roster, &extent, 1, |_| false)
        });
        judged(vec![creator, member], assert_once)
    });
}

#[test]
fn a_slow_rank_leaves_the_next_use_of_an_entry_alone() {
    check(3, || {
        let team = (create(vacant(0, 2), &[0], 0), Region::zeroed(8));
        assert!(team.0.change(0, Hold::Invited, Hold::Dropped));
        let creator = body(&team, |(roster, extent)| {
            let has_freed = try_free(&roster, &extent, 0, |_| false);
            if roster.is_vacant() {
                assert_eq!(extent.read_payload(0), 0);
                let next = create(roster, &[0, 1], 1);
                assert!(next.change(0, Hold::Invited, Hold::Holding) && next.key().is_some());
            }
            has_freed
        });
        let slow = body(&team, |(roster, extent)| {
            let has_freed = try_free(&roster, &extent, 1, |_| false);
            assert!(!roster.change(1, Hold::Invited, Hold::Dropped));
            let latest = roster.clone().latest();
            if latest.id() != roster.id() && latest.key().is_some() {
                assert_eq!((latest.key(), latest.hold_of(1)), (Some(Key::hashed(1)), Some(Hold::Invited)));
            }
            has_freed
        });
        judged(vec![creator, slow], assert_once)
    });
}

#[test]
fn a_keeper_leaves_a_team_alone_that_is_being_created() {
    check(4, || {
        let entry = vacant(0, 2);
        let keeper = thread(&entry, |entry| assert!(!entry.latest().seize_if_unused(1, |_| false)));
        vec![thread(&entry, |entry| drop(create(entry, &[0], 0))), keeper]
    });
}

#[test]
fn no_revoker_returns_before_the_revocation_has_been_reported() {
    check(2, || {
        let team = (create(vacant(0, 2), &[0, 1], 0), Shared::new(AtomicU32::new(0)));
        let revoker = |rank| {
            body(&team, move |(roster, reports)| {
                roster.revoke(rank, || _ = reports.fetch_add(1, Relaxed));
                assert!(reports.load(Relaxed) != 0 && roster.is_troubled());
                roster.revoker()
            })
        };
        let mut threads = judged(vec![revoker(0), revoker(1)], |seen| assert!(seen[0].is_some() && seen[0] == seen[1]));
        threads.push(thread(&team.0, |roster| assert!(!roster.is_troubled() || roster.revoker().is_some())));
        threads
    });
}
