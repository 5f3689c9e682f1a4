//! A broadcast.

use super::call::Call;
use super::chunks::{self, Lap};
use super::guard::TeamGuard;
use crate::Result;
use crate::progress::Step;

pub struct Broadcast {
    root: usize,
    has_posted: bool,
    /// Whether the root has posted, and the same call.
    has_met_root: bool,
    chunks_done: usize,
}

impl Broadcast {
    #[inline(always)]
    pub fn new(root: usize) -> Self {
        Self { root, has_posted: false, has_met_root: false, chunks_done: 0 }
    }

    /// `data` is the same in every step.
    #[inline(always)]
    pub fn step(&mut self, team: &mut TeamGuard<'_>, data: &mut [u8]) -> Result<Step<()>> {
        let is_root = self.root == team.rank();
        if !self.has_posted {
            if !team.has_free_slots() {
                return Ok(Step::Stalled);
            }
            let call = Call::broadcast(self.root, data.len());
            if is_root {
                team.post_as_root(call, data)?
            } else {
                team.post(call)
            };
            (self.has_posted, self.has_met_root) = (true, is_root);
        }
        self.has_met_root = self.has_met_root || team.has_root_posted(self.root)?;
        if !self.has_met_root {
            return Ok(Step::Stalled);
        }
        if chunks::count_for(data.len()) != 0 {
            return self.pass_chunks(team, data);
        }
        if !is_root {
            team.read_slot(self.root, data);
        }
        Ok(Step::Done(()))
    }

    fn pass_chunks(&mut self, team: &mut TeamGuard<'_>, data: &mut [u8]) -> Result<Step<()>> {
        let before = self.chunks_done;
        team.choose_lap(Lap::Long);
        for index in before..chunks::count_for(data.len()) {
            let has_passed = if self.root == team.rank() {
                team.try_write_chunk(data, index)?
            } else {
                team.try_read_chunk(self.root, index, data).then(|| team.count_chunks_read(index + 1)).is_some()
            };
            if !has_passed {
                return Ok(Step::unfinished(index != before));
            }
            self.chunks_done += 1;
        }
        Ok(Step::Done(()))
    }
}
