//! An exchange, or all-gather.

use super::call::Call;
use super::chunks::{self, Lap};
use super::guard::{Arrivals, TeamGuard};
use crate::Result;
use crate::os::copy::copy_bytes;
use crate::progress::Step;

pub struct Exchange {
    call: Call,
    has_posted: bool,
    arrivals: Arrivals,
    chunks_written: usize,
    /// The chunks that have been read from every rank, and from how many ranks the next has.
    chunks_read: usize,
    ranks_read: usize,
}

impl Exchange {
    #[inline(always)]
    pub fn new(call: Call, arrivals: Arrivals) -> Self {
        Self { call, has_posted: false, arrivals, chunks_written: 0, chunks_read: 0, ranks_read: 0 }
    }

    /// `all` has room for `mine` from every rank. Both are the same in every step.
    #[inline(always)]
    pub fn step(&mut self, team: &mut TeamGuard<'_>, mine: &[u8], all: &mut [u8]) -> Result<Step<()>> {
        if !self.has_posted {
            if !team.has_free_slots() {
                return Ok(Step::Stalled);
            }
            team.post_with_data(self.call, mine);
            self.has_posted = true;
        }
        if chunks::count_for(mine.len()) != 0 {
            return self.pass_chunks(team, mine, all);
        }
        if !team.has_met_all(&mut self.arrivals)? {
            return Ok(Step::Stalled);
        }
        for (source, part) in all.chunks_mut(mine.len().max(1)).enumerate() {
            if source == team.rank() { copy_bytes(part, mine) } else { team.read_slot(source, part) }
        }
        Ok(Step::Done(()))
    }

    fn pass_chunks(&mut self, team: &mut TeamGuard<'_>, mine: &[u8], all: &mut [u8]) -> Result<Step<()>> {
        let (len, count, rank, ranks) = (mine.len(), chunks::count_for(mine.len()), team.rank(), team.size());
        let mut has_moved = false;
        team.choose_lap(Lap::Short);
        while self.chunks_read < count {
            while self.chunks_written < count && team.try_write_chunk(mine, self.chunks_written)? {
                // Copying each chunk to its own place too, while it is in the cache, saves a pass over memory.
                let range = chunks::range_of(self.chunks_written, len);
                copy_bytes(&mut all[rank * len..][range.clone()], &mine[range]);
                (self.chunks_written, has_moved) = (self.chunks_written + 1, true);
            }
            // Reading only what this rank has written too keeps all ranks from waiting for each other.
            if !team.has_met_all(&mut self.arrivals)? || self.chunks_written == self.chunks_read {
                return Ok(Step::unfinished(has_moved));
            }
            while self.ranks_read < ranks - 1 {
                // Starting with the next rank spreads the readers over the writers.
                let source = (rank + 1 + self.ranks_read) % ranks;
                if !team.try_read_chunk(source, self.chunks_read, &mut all[source * len..][..len]) {
                    return Ok(Step::unfinished(has_moved));
                }
                (self.ranks_read, has_moved) = (self.ranks_read + 1, true);
            }
            (self.chunks_read, self.ranks_read) = (self.chunks_read + 1, 0);
            team.count_chunks_read(self.chunks_read);
        }
        Ok(Step::Done(()))
    }
}
