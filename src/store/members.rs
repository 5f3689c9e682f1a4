//! Who has the store open.
//!
//! A member is retired once its byte lock has gone, which is after its last thread has. Only then
//! are its locks handed on. A copied store, or one found after a reboot, has no locks and so no members.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, MutexGuard};

use super::format::{Header, MAX_MEMBERS, Member};
use crate::os::fork::Origin;
use crate::os::memory::Shared;
use crate::os::mutex::Mutex;
use crate::os::named::{Access, NamedFile};
use crate::os::robust::OWNER_DIED;
use crate::os::{self, futex, thread};
use crate::sync::event::{Event, Fenced};
use crate::sync::keeper::{Duty, KeeperThread, Seen};
use crate::{Error, Result};

/// A token is `| generation: 48 | place: 16 |`, and never 0.
const PLACE_BITS: u32 = 16;

/// One opening of a store. Dropping it leaves.
pub struct Membership {
    _keeper: KeeperThread,
    pub members: MemberTable,
    pub place: usize,
    pub token: u64,
    pub origin: Origin,
    /// The last member in this place died, and entries may still name it as their holder.
    pub inherits_holds: bool,
}

/// The table of members, as this member and its keeper see it.
#[derive(Clone)]
pub struct MemberTable {
    pub header: Shared<Header>,
    pub file: Arc<NamedFile>,
    own: Arc<Own>,
}

/// Where a thread sleeps.
#[derive(Clone)]
pub struct Bed {
    pub event: Shared<Event>,
    /// The address of what it waits for, from which the event follows.
    pub awaited: usize,
}

impl Bed {
    pub fn on(event: Shared<Event>) -> Self {
        Self { awaited: std::ptr::from_ref::<Event>(&event).addr(), event }
    }
}

/// Those who wait for an embedded lock's holder are parked at the places below this one, and other waiters at the rest.
pub const PARKED_FOR_HOLDERS: usize = MAX_MEMBERS / 2;

/// What a member's threads and its keeper share outside the store.
#[derive(Default)]
struct Own {
    /// What the threads sleep on. The keeper wakes them after a death.
    sleepers: Mutex<Vec<Bed>>,
    /// Others must hear of this member's leaving, as of a death.
    leaves_something: AtomicBool,
    /// It may leave with an embedded lock held. Nothing counts those, since that would slow them down.
    uses_embedded: AtomicBool,
    /// The program has closed the descriptor, without which the keeper cannot tell that a dying member has gone.
    is_blind: AtomicBool,
}

impl Membership {
    pub fn join(header: Shared<Header>, file: Arc<NamedFile>) -> Result<Self> {
        thread::enable_remote_fences();
        os::fork::choose_mark();
        let members = MemberTable { header, file, own: Arc::default() };
        members.retire_all_without_locks();
        let place = members.claim_place()?;
        let member = members.header.map(|header| &header.members[place]);
        let inherits_holds = member.may_hold.swap(1, Relaxed) != 0;
        members.header.places_used.fetch_max(place as u64 + 1, Release);
        // `before` is odd if the place's last member has died since `retire` looked.
        let before = member.generation.load(Acquire);
        let generation = before.wrapping_add(2 + (os::random() >> 32)) | 1;
        let watch = Watch {
            members: members.clone(),
            place,
            generation,
            deaths: members.deaths(),
            lingering: Vec::new(),
            rings_left: 0,
        };
        let keeper = KeeperThread::start(
            member.map(|member| &member.life),
            members.header.map(|header| &header.bell),
            place,
            watch,
        )?;
        if before & 1 != 0 {
            members.announce_death();
        }
        let _keeper = keeper.expect("the place is ours");
        Ok(Self { _keeper, members, place, token: token(place, generation), origin: Origin::here(), inherits_holds })
    }
}

fn has_died(member: &Member) -> bool {
    member.life.load(Relaxed) & OWNER_DIED != 0
}

pub fn token(place: usize, generation: u64) -> u64 {
    generation << PLACE_BITS | place as u64
}

impl MemberTable {
    /// Whether the member that had this token will never touch the store again.
    pub fn is_over(&self, token_given: u64) -> bool {
        let place = token_given as u16 as usize;
        let generation = self.header.members.get(place).map_or(0, |member| member.generation.load(Acquire));
        generation & 1 == 0 || token(place, generation) != token_given
    }

    pub fn is_taken(&self, place: usize) -> bool {
        self.header.members[place].generation.load(Acquire) & 1 != 0
    }

    pub fn deaths(&self) -> u64 {
        self.header.deaths.load(Acquire)
    }

    fn claim_place(&self) -> Result<usize> {
        for place in (0..MAX_MEMBERS).filter(|&place| !self.is_taken(place)) {
            if self.file.try_lock(place, Access::Exclusive)? {
                return Ok(place);
            }
        }
        Err(Error::too_many("the number of times that the store is open", MAX_MEMBERS))
    }

    /// For a store that is a copy, or from before a reboot. Each look at a lock takes time for all the others, but one that
    /// is there shows that its member has done this already.
    fn retire_all_without_locks(&self) {
        let has_living = |place: usize| self.is_taken(place) && self.file.is_locked(place);
        let is_known_whole = (0..MAX_MEMBERS).any(has_living);
        self.retire(None, |member| !is_known_whole || has_died(member));
    }

    /// Retires those among the suspects whose locks have gone. Returns the tokens of the others.
    fn retire(&self, own_place: Option<usize>, is_suspect: impl Fn(&Member) -> bool) -> Vec<u64> {
        let used = if own_place.is_some() { self.header.places_used.load(Acquire) as usize } else { MAX_MEMBERS };
        let mut lingering = Vec::new();
        for (place, member) in
            self.header.members.iter().enumerate().take(used).filter(|&(place, _)| Some(place) != own_place)
        {
            // A member has its lock for as long as its generation is odd.
            let generation = member.generation.load(Acquire);
            if generation & 1 == 0 || !is_suspect(member) {
                continue;
            }
            if self.file.is_locked(place) {
                lingering.push(token(place, generation));
            } else {
                // Both before and after, so that whoever dies or is stopped in between has told the others to look.
                self.header.deaths.fetch_add(1, Release);
                _ = member.generation.compare_exchange(generation, generation.wrapping_add(1), AcqRel, Relaxed);
                self.announce_death();
            }
        }
        lingering
    }

    fn announce_death(&self) {
        self.header.deaths.fetch_add(1, Release);
        futex::wake_all(&self.header.bell);
    }

    pub fn sleepers(&self) -> MutexGuard<'_, Vec<Bed>> {
        self.own.sleepers.lock()
    }

    /// Says that this member may leave with a lock held, a barrier broken, or the like.
    #[cold]
    pub fn note_leftover(&self) {
        self.own.leaves_something.store(true, Relaxed);
    }

    pub fn note_embedded_use(&self) {
        self.own.uses_embedded.store(true, Relaxed);
    }

    /// Fails if a wait might be for a member whose death this one cannot see.
    pub fn check_sight(&self) -> Result<()> {
        if self.own.is_blind.load(Relaxed) { self.file.check() } else { Ok(()) }
    }

    /// Names a member for people.
    pub fn describe(&self, token: u64) -> String {
        let member = self.header.members.get(token as u16 as usize).filter(|_| token != 0);
        member.map_or("another process".into(), |member| format!("process {}", member.pid.load(Relaxed)))
    }
}

struct Watch {
    members: MemberTable,
    place: usize,
    generation: u64,
    /// As of the last time that this member's sleepers were woken.
    deaths: u64,
    /// The dead that still had their locks at the last scan.
    lingering: Vec<u64>,
    /// A keeper that was awake has missed the bell, so it is rung again.
    rings_left: u32,
}

impl Duty for Watch {
    fn arrive(&mut self, keeper_id: u32) -> bool {
        let member = &self.members.header.members[self.place];
        member.pid.store(std::process::id(), Relaxed);
        member.awaited.store(0, Relaxed);
        member.life.store(keeper_id, Relaxed);
        member.generation.store(self.generation, Release);
        true
    }

    fn scan(&mut self) -> Seen {
        let before = self.members.deaths();
        let lingering = self.members.retire(Some(self.place), has_died);
        let goes_blind = !lingering.is_empty()
            && self.members.file.check().is_err()
            && !self.members.own.is_blind.swap(true, Relaxed);
        // Whoever retired one of them may have been killed or stopped before saying so.
        if std::mem::replace(&mut self.lingering, lingering).into_iter().any(|token| self.members.is_over(token)) {
            self.members.announce_death();
        }
        let deaths = self.members.deaths();
        if deaths != before {
            self.rings_left = 2;
        } else if self.rings_left > 0 {
            self.rings_left -= 1;
            futex::wake_all(&self.members.header.bell);
        }
        let new_deaths = std::mem::replace(&mut self.deaths, deaths) != deaths;
        if new_deaths || goes_blind {
            self.members.sleepers().iter().for_each(|bed| bed.event.notify(Fenced::ByBoth));
        }
        Seen { new_deaths, lingering: !self.lingering.is_empty() }
    }

    fn leave(&mut self) {
        let member = &self.members.header.members[self.place];
        member.generation.store(self.generation.wrapping_add(1), Release);
        member.life.store(0, Relaxed);
        if self.members.own.uses_embedded.load(Relaxed) {
            let parking = &self.members.header.members[..PARKED_FOR_HOLDERS];
            parking.iter().for_each(|place| place.parked.notify(Fenced::ByBoth));
        }
        // This keeper may be the only one that knows of a death.
        if self.members.own.leaves_something.load(Relaxed) || !self.lingering.is_empty() || self.rings_left != 0 {
            self.members.announce_death();
        }
    }
}
