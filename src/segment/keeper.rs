//! What a rank's keeper thread does.
//!
//! The keeper that the kernel wakes at a death tells everybody. The dead member's byte lock outlasts
//! the mark on its life word until its last thread has ended.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Segment;
use super::life::Status;
use super::seat::Seat;
use crate::Result;
use crate::sync::keeper::{Duty, KeeperThread, Seen};

/// A little under the time between an idle keeper's scans.
const SPARE_AGEING: Duration = Duration::from_millis(900);

/// Dropping it leaves the job.
pub struct Keeper {
    _thread: KeeperThread,
    pub seat: Arc<Seat>,
}

impl Keeper {
    /// Becomes `rank`, unless somebody is or has been.
    pub fn start(segment: &Segment, rank: usize) -> Result<Option<Self>> {
        if segment.members[rank].status().is_some() || !segment.file.try_lock(rank)? {
            return Ok(None);
        }
        let (life, bell) =
            (segment.members.map(|members| &members[rank].life), segment.header.map(|header| &header.bell));
        let thread = KeeperThread::start(
            life,
            bell,
            rank,
            Watch { segment: segment.clone(), rank, deaths: 0, alarms: 0, aged_at: Instant::now() },
        )?;
        Ok(thread.map(|_thread| Self { _thread, seat: Arc::new(Seat::new(segment, rank)) }))
    }
}

struct Watch {
    segment: Segment,
    rank: usize,
    /// As of the last scan.
    deaths: usize,
    alarms: u64,
    aged_at: Instant,
}

impl Duty for Watch {
    fn arrive(&mut self, keeper_id: u32) -> bool {
        let member = &self.segment.members[self.rank];
        member.arrive(keeper_id).then(|| member.pid.store(std::process::id(), Relaxed)).is_some()
    }

    fn scan(&mut self) -> Seen {
        let (dead, mut lingering) = scan(&self.segment);
        match self.segment.own.scans_to_wake_up.fetch_update(Relaxed, Relaxed, |scans| scans.checked_sub(1)) {
            Ok(1) => self.segment.members[self.rank].doorbell.wake(),
            counted => lingering |= counted.is_ok(),
        }
        if self.aged_at.elapsed() >= SPARE_AGEING {
            self.aged_at = Instant::now();
            self.segment.age_spare_buffers(self.rank);
        }
        if std::mem::replace(&mut self.alarms, self.segment.alarms()) != self.alarms {
            self.segment.free_lost_buffers(self.rank);
            self.segment.free_lost_teams(self.rank);
        }
        Seen { new_deaths: std::mem::replace(&mut self.deaths, dead) < dead, lingering }
    }

    fn leave(&mut self) {
        self.segment.members[self.rank].leave();
        self.segment.report(self.rank);
    }
}

/// Reports departures. Returns how many ranks are dead, and whether any still has its lock.
fn scan(segment: &Segment) -> (usize, bool) {
    let (mut dead, mut lingering) = (0, false);
    for (rank, member) in segment.members.iter().enumerate().filter(|(_, member)| member.is_gone()) {
        segment.report(rank);
        let died = member.status() == Some(Status::Died);
        dead += usize::from(died);
        if member.is_released() {
            continue;
        }
        if segment.file.is_locked(rank) {
            lingering |= died;
        } else {
            member.release();
            segment.report(rank);
        }
    }
    (dead, lingering)
}
