//! Reading the board: who is in which collective, and who has not come.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::Result;
use crate::os::look::ReadOnly;
use crate::segment::geometry::Geometry;
use crate::segment::layout::{Progress, SLOTS, Slot};
use crate::team::board::Awaited;
use crate::team::call::Call;

/// A collective that a rank has entered and not finished.
#[derive(Debug, Clone)]
pub struct Collective {
    /// Which of the job's it is, from 1.
    pub number: u64,
    /// The call, in words.
    pub call: String,
    /// The ranks that have not reached it.
    pub missing: Vec<usize>,
}

pub(super) struct Board {
    /// Each rank's last post.
    latest: Vec<(u64, Call)>,
    progress: Vec<Progress>,
    awaited: Vec<AtomicU32>,
}

impl Board {
    pub fn read(file: &ReadOnly, geometry: &Geometry) -> Result<Self> {
        let ranks = geometry.shape.ranks;
        let slots = file.array::<Slot>(geometry.world.slots.offset, SLOTS * ranks)?;
        let latest = |rank: usize| {
            let posts = slots[rank..].iter().step_by(ranks).map(|slot| (slot.number.load(Relaxed), Call::read(slot)));
            posts.max_by_key(|&(number, _)| number).unwrap_or_default()
        };
        Ok(Self {
            latest: (0..ranks).map(latest).collect(),
            progress: file.array(geometry.world.progress.offset, ranks)?,
            awaited: file.array(geometry.world.awaited.offset, ranks)?,
        })
    }

    pub fn entered(&self, rank: usize) -> u64 {
        self.latest[rank].0
    }

    pub fn unfinished(&self, rank: usize) -> Option<Collective> {
        let (number, call) = self.latest[rank];
        (number > self.progress[rank].read.finished.load(Relaxed)).then(|| Collective {
            number,
            call: call.to_string(),
            missing: (0..self.latest.len()).filter(|&other| self.entered(other) < number).collect(),
        })
    }

    /// Whose next step a rank that sleeps in a collective needs.
    pub fn awaited_by(&self, rank: usize) -> Vec<usize> {
        let code = self.awaited[rank].load(Relaxed);
        match (0..self.latest.len()).find(|&other| Awaited::Rank(other).code() == code) {
            Some(other) => vec![other],
            None => self.unfinished(rank).map(|collective| collective.missing).unwrap_or_default(),
        }
    }
}
