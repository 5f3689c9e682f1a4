//! Reading a channel: its settings, its members, and who holds up whom.

use std::cell::LazyCell;
use std::sync::atomic::Ordering::Relaxed;

use super::samples::{Share, Tally};
use super::{Process, Sighting, State, Trouble};
use crate::Error;
use crate::channel::format::{Header, Listening, MAGIC, MAX_MEMBERS, Place, Role, VERSION, Want};
use crate::channel::members::CHARGE_MASK;
use crate::channel::settings::{Kind, Plan, Settings};
use crate::os::look::ReadOnly;

const ROLES: [Role; 6] = [Role::Publisher, Role::Subscriber, Role::Producer, Role::Worker, Role::Client, Role::Server];
const WANTS: [Want; 6] = [Want::Sample, Want::Room, Want::Memory, Want::Receivers, Want::Answer, Want::Client];

pub struct Channel {
    pub settings: Settings,
    /// The length of the largest sample.
    pub largest: usize,
    pub published: u64,
    /// The samples that wait for a receiver. In a topic, for the slowest.
    pub backlog: u64,
    /// A work queue's samples that have run out of retries.
    pub given_up: u64,
    /// What the samples that are still needed take.
    pub live_bytes: u64,
    /// The living, and the dead that nobody has noticed yet.
    pub members: Vec<Member>,
}

pub struct Member {
    pub process: Process,
    pub role: Role,
    pub state: State,
    pub wants: Option<Want>,
    /// Those that could end its wait, as indices into the channel's members.
    pub held_up_by: Vec<usize>,
    /// A living subscriber, worker or server whose end has not been dropped.
    pub is_receiver: bool,
    /// A subscriber's samples, or a client's answers, that it has yet to take.
    pub backlog: Option<u64>,
    /// Of a subscriber.
    pub lost: Option<u64>,
    pub share: Share,
    place: usize,
    /// A client's unread answers take all the memory that they may.
    is_overdrawn: bool,
}

impl Channel {
    /// One that has a file to itself.
    pub fn read(sighting: &Sighting) -> Result<Self, Trouble> {
        let file = sighting.open()?;
        if file.len() == 0 || file.one::<Header>(0)?.signals.places_used.into_inner() == 0 {
            return Err(Trouble::Unfinished);
        }
        Self::read_part(sighting, &file, 0, file.len())
    }

    pub(super) fn read_part(sighting: &Sighting, file: &ReadOnly, start: usize, len: usize) -> Result<Self, Trouble> {
        let header = file.one::<Header>(start)?;
        let theirs = header.version.load(Relaxed);
        if header.magic.load(Relaxed) == MAGIC && theirs != VERSION {
            return Err(Trouble::Version { ours: VERSION, theirs });
        }
        let settings = Settings::read(&header, len)?;
        let (plan, places) = (Plan::new(&settings), file.array::<Place>(start + Plan::PLACES, MAX_MEMBERS)?);
        let taken = Vec::from_iter((0..MAX_MEMBERS).filter(|&index| places[index].generation.load(Relaxed) & 1 != 0));
        // In this copy, the dead are retired as the next sweep will retire them.
        for &index in taken.iter().filter(|&&index| file.lock_at(start + index).is_none()) {
            places[index].generation.fetch_add(1, Relaxed);
        }
        let mut tally = Tally::take(file, start, &header, &settings, &places)?;
        let (floor, locks) = (header.floor.0.load(Relaxed), LazyCell::new(|| sighting.locks()));

        let describe = |index: usize| {
            let (place, share) = (&places[index], std::mem::take(&mut tally.shares[index]));
            let role = ROLES.into_iter().find(|&role| role as u32 == place.role.load(Relaxed));
            let role = role.filter(|&role| Kind::of(role) == settings.kind);
            let role = role.ok_or(Error::Damaged("a channel's member has no role in it"))?;
            let (pid, is_alive) = (place.pid.load(Relaxed), place.generation.load(Relaxed) & 1 != 0);
            // One in another PID namespace has given an id that means nothing here.
            let locker = || locks.iter().find(|(_, bytes)| bytes.contains(&(start + index))).map(|&(pid, _)| pid);
            let opener = || sighting.openers.iter().copied().find(|opener| opener.0 == pid).or_else(locker);
            let process = is_alive.then(opener).flatten().map_or(Process::unseen(pid), Process::seen);

            let is_receiver = is_alive && place.listening.load(Relaxed) == Listening::Yes as u32;
            let cursor = (is_receiver && role == Role::Subscriber).then(|| place.cursor.load(Relaxed));
            let backlog = cursor.map(|cursor| tally.tail.saturating_sub(cursor.max(floor)));
            let passed_over = |cursor| if settings.drops { floor.saturating_sub(cursor) } else { 0 };
            let wants = WANTS.into_iter().find(|&want| is_alive && want as u32 == place.awaits.load(Relaxed));
            // One that was stopped in its sleep no longer lacks what has come since.
            let wants = wants.filter(|&want| want != Want::Sample || backlog.unwrap_or(tally.queued) == 0);
            let unread = place.charged.load(Relaxed).wrapping_sub(place.taken.load(Relaxed)) & CHARGE_MASK;
            Ok(Member {
                state: if is_alive { State::of_living(&process, wants.is_some()) } else { State::Dead },
                process,
                role,
                wants,
                held_up_by: Vec::new(),
                is_receiver,
                backlog: backlog.or((is_alive && role == Role::Client).then_some(share.unread)),
                lost: cursor.map(|cursor| place.lost.load(Relaxed).saturating_add(passed_over(cursor))),
                share,
                place: index,
                is_overdrawn: (u64::from(plan.units / 2)..CHARGE_MASK / 2).contains(&unread),
            })
        };
        let members = taken.into_iter().map(describe).collect::<crate::Result<Vec<_>>>()?;
        let slowest = members.iter().filter_map(|member| member.backlog).max().unwrap_or(0);
        let mut channel = Self {
            largest: plan.largest,
            published: tally.tail,
            backlog: if settings.kind == Kind::Topic { slowest } else { tally.queued },
            given_up: header.given_up.load(Relaxed).saturating_add(tally.out_of_retries),
            live_bytes: tally.live_bytes,
            members,
            settings,
        };
        for index in 0..channel.members.len() {
            let holds_up = |&other: &usize| channel.holds_up(&channel.members[other], &channel.members[index]);
            channel.members[index].held_up_by = (0..channel.members.len()).filter(holds_up).collect();
        }
        Ok(channel)
    }

    fn holds_up(&self, other: &Member, waiter: &Member) -> bool {
        let Settings { kind, capacity, drops, .. } = self.settings;
        let backlog = if kind == Kind::Topic { other.backlog.unwrap_or(0) } else { self.backlog };
        let could_take = |least: usize| other.is_receiver && !drops && backlog >= least as u64;
        match waiter.wants {
            None | Some(Want::Sample | Want::Receivers) => false,
            Some(Want::Room) => could_take(capacity),
            // Members of one role borrow from one pool, and those of the other receive from it.
            Some(Want::Memory) if other.role == waiter.role => other.share.borrowed != 0,
            Some(Want::Memory) => other.share.held != 0 || other.share.unread != 0 || could_take(1),
            Some(Want::Answer) => {
                waiter.share.servers.contains(&other.place) || (waiter.share.has_untaken_call && other.is_receiver)
            }
            Some(Want::Client) => other.is_overdrawn && other.share.servers.contains(&waiter.place),
        }
    }
}
