//! Meeting the other ranks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::Segment;
use super::geometry::Shape;
use super::keeper::Keeper;
use super::layout::Header;
use super::life::Status;
use super::seat::Seat;
use crate::os::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use crate::os::atomic::fence;
use crate::os::pause::Pause;
use crate::os::rendezvous::{Venue, Visit};
use crate::os::usher::Usher;
use crate::os::{futex, thread};
use crate::{Deadline, Error, Result};

/// The values of `Header::start`. The first to be set stays, so all ranks agree on the outcome.
pub const JOINING: u32 = 0;
const STARTED: u32 = 1;
const TIMED_OUT: u32 = 2;
/// Plus the rank that went before all had arrived.
const LOST: u32 = 3;

/// A rank's membership of a job. Dropping it leaves.
pub struct Membership {
    // The name goes first, so that it is free by the time that others see this rank leave.
    _usher: Option<Usher>,
    _venue: Option<Venue>,
    keeper: Keeper,
}

impl Membership {
    /// Returns once every rank has arrived. A job of one needs no name.
    pub fn join(
        name: Option<&OsStr>,
        group: Option<u32>,
        rank: usize,
        shape: Shape,
        mut deadline: Deadline,
    ) -> Result<Self> {
        // Now, since the kernel is slow about it once the process has other threads.
        thread::enable_remote_fences();
        deadline.remaining();
        let membership = match name {
            Some(name) => Self::meet(name, group, rank, shape, &mut deadline)?,
            None => Self { _usher: None, _venue: None, keeper: claim_in_new(&Segment::create(b"", shape)?, rank)? },
        };
        membership.seat().segment().await_start(deadline)?;
        Ok(membership)
    }

    #[inline(always)]
    pub fn seat(&self) -> &Arc<Seat> {
        &self.keeper.seat
    }

    fn meet(name: &OsStr, group: Option<u32>, rank: usize, shape: Shape, deadline: &mut Deadline) -> Result<Self> {
        let is_path = name.as_bytes().contains(&b'/');
        let venue = if is_path { Venue::at(Path::new(name), group) } else { Venue::named(name.as_bytes(), group) }?;
        let mut pause = Pause::default();
        loop {
            let mut obstacle = Error::JoinTimedOut {
                missing: (0..shape.ranks).filter(|&other| other != rank).collect(),
                launcher: None,
                is_again: false,
            };
            match venue.visit(deadline)? {
                Visit::Host(listener) => {
                    let segment = Segment::create(name.as_bytes(), shape)?;
                    let keeper = claim_in_new(&segment, rank)?;
                    let usher = Usher::start(listener, &venue, &segment.file)?;
                    return Ok(Self { _usher: Some(usher), _venue: Some(venue), keeper });
                }
                Visit::Guest(file) => {
                    let header = file.map(0, size_of::<Header>())?.view::<Header>(0);
                    match Segment::open(file, shape).and_then(|segment| claim(&segment, rank)) {
                        Ok(Some(keeper)) => return Ok(Self { _usher: None, _venue: Some(venue), keeper }),
                        Ok(None) => {
                            if let Error::JoinTimedOut { is_again, .. } = &mut obstacle {
                                *is_again = header.start.load(Relaxed) == STARTED;
                            }
                        }
                        // An earlier job of this name may still be winding down.
                        Err(error @ (Error::Differs { .. } | Error::RankTaken { .. })) if is_ending(&header) => {
                            obstacle = error
                        }
                        Err(error) => return Err(error),
                    }
                }
                Visit::Retry => {}
            }
            pause.take(deadline).or(Err(obstacle))?;
        }
    }
}

fn is_ending(header: &Header) -> bool {
    header.start.load(Relaxed) > STARTED || header.alarms.load(Relaxed) != 0
}

fn claim_in_new(segment: &Segment, rank: usize) -> Result<Keeper> {
    claim(segment, rank)?.ok_or(Error::Damaged("a new segment has members"))
}

/// Takes the rank's place. `None` means that it may be free later.
fn claim(segment: &Segment, rank: usize) -> Result<Option<Keeper>> {
    let member = &segment.members[rank];
    let theirs = member.pid.load(Relaxed);
    if member.is_alive() && theirs != 0 {
        return Err(Error::RankTaken { rank, ours: std::process::id(), theirs });
    }
    if segment.header.start.load(Acquire) != JOINING {
        return Ok(None);
    }
    for cpu in thread::allowed_cpus() {
        segment.header.cpus[cpu / 64 % segment.header.cpus.len()].fetch_or(1 << (cpu % 64), Relaxed);
    }
    segment.header.needs_fences.fetch_or(u32::from(!thread::enable_remote_fences()), Relaxed);
    Keeper::start(segment, rank)
}

impl Segment {
    fn await_start(&self, mut deadline: Deadline) -> Result<()> {
        loop {
            let is_late = deadline.has_passed();
            if self.header.start.load(Acquire) == JOINING {
                self.settle_start();
            }
            match self.header.start.load(Acquire) {
                JOINING if is_late => self.decide_start(TIMED_OUT),
                JOINING => futex::wait(&self.header.start, JOINING, deadline.remaining()),
                STARTED => return Ok(()),
                TIMED_OUT => {
                    return Err(Error::JoinTimedOut {
                        missing: self.missing().collect(),
                        launcher: None,
                        is_again: false,
                    });
                }
                lost => {
                    let rank = (lost - LOST) as usize;
                    let error = self.members.get(rank).and_then(|member| member.status()?.error(rank));
                    return Err(error.unwrap_or(Error::Damaged("joining ended for no reason")));
                }
            }
        }
    }

    /// Starts the job if all have arrived, or fails it if one has gone before that.
    pub(super) fn settle_start(&self) {
        fence(SeqCst); // Of two last arrivals, at least one sees the other.
        let gone = self.members.iter().position(|member| member.status().is_some_and(|status| status != Status::Alive));
        if self.missing().next().is_none() {
            self.decide_start(STARTED);
        } else if let Some(rank) = gone {
            self.decide_start(LOST + rank as u32);
        }
    }

    fn decide_start(&self, outcome: u32) {
        _ = self.header.start.compare_exchange(JOINING, outcome, SeqCst, Relaxed);
        // Also when another decided: it may have died before waking anyone.
        futex::wake_all(&self.header.start);
    }

    fn missing(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|&rank| self.members[rank].status().is_none())
    }
}
