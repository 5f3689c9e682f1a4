//! Broadcast and exchange. Short data travels in the slot; the rest streams through the sender's
//! chunks, which it reuses once every rank has read them.

use std::ops::Range;

use super::board::Awaited;
use super::call::Call;
use super::{Turn, doom};
use crate::net::wait::Serve;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::copy::copy_bytes;
use crate::segment::geometry::Span;
use crate::segment::layout::{CHUNK_BYTES, CHUNKS, Slot};
use crate::{Error, Result};

const SLOT_BYTES: usize = 96;

/// The writer's view of its chunks.
#[derive(Default)]
pub struct Chunks {
    written: u64,
    /// For each chunk: the collective that used it last, and how many chunks of that it ends.
    last_use: [(u64, u64); CHUNKS],
    /// For each chunk: the bytes that have memory behind them.
    reserved: [usize; CHUNKS],
}

/// Ends the group's collectives unless the transfer runs to its end, a handler's panic included:
/// others may be waiting for data that will now never come.
struct Underway<'t, 'a, S>(&'t mut Turn<'a, S>, Option<Error>);

impl<S> Drop for Underway<'_, '_, S> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(error) = self.1.take() {
            let Turn { board, net, state, .. } = self.0;
            state.gave_up = Some(error);
            _ = board.header.quitter.compare_exchange(0, board.rank as u32 + 1, Release, Relaxed);
            net.segment().raise_alarm();
        }
    }
}

impl<S: Serve> Turn<'_, S> {
    pub fn broadcast(&mut self, root: usize, data: &mut [u8]) -> Result<()> {
        if let Err(error) = self.net.check_rank(root) {
            return self.refuse(error);
        }
        let call = Call::broadcast(root, data.len());
        self.transfer(|turn| {
            if root == turn.board.rank { turn.send_to_all(call, data) } else { turn.receive_from(root, call, data) }
        })
    }

    /// `all` has room for `mine` from every rank.
    pub fn exchange(&mut self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        let (len, rank, ranks) = (mine.len(), self.board.rank, self.net.size());
        if len.checked_mul(ranks) != Some(all.len()) {
            return self
                .refuse(Error::Misuse("the result of an exchange needs room for exactly one part from each rank"));
        }

        self.transfer(|turn| {
            let (before, rest) = all.split_at_mut(rank * len);
            let (own, after) = rest.split_at_mut(len);
            // Copying each chunk to its own place too, while it is in the cache, saves a pass over memory.
            let mut keep = |part: Range<usize>| copy_bytes(&mut own[part.clone()], &mine[part]);
            let mut written = turn.post_with_data(Call::exchange(len), mine, &mut keep)?;
            turn.await_everyone()?;
            if !turn.all_say_the_same() {
                turn.compare_calls()?;
            }
            for index in 0..len.div_ceil(CHUNK_BYTES) {
                turn.write_chunks(mine, &mut written, index + 1, &mut keep)?;
                // Starting with the next rank spreads the readers over the writers.
                let later = (rank + 1..).zip(after.chunks_mut(len));
                for (source, part) in later.chain(before.chunks_mut(len).enumerate()) {
                    turn.read_chunk(source, index, part)?;
                }
                turn.count_read(index, len);
            }
            Ok(())
        })
    }

    #[cold]
    fn refuse(&mut self, error: Error) -> Result<()> {
        let post = |turn: &mut Self| {
            turn.post(Call::refused());
            Ok(())
        };
        self.transfer(post).and(Err(error))
    }

    #[inline(always)]
    fn transfer(&mut self, steps: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.idle.deadline().is_now() {
            return Err(Error::Misuse("a broadcast or an exchange cannot be tried; give it time to wait"));
        }
        self.check_may_start()?;
        let abandoned = Error::Abandoned { rank: self.board.rank };
        let mut underway = Underway(self, Some(abandoned));
        let result = underway.0.await_free_slots().and_then(|()| steps(underway.0));
        match &result {
            Ok(()) | Err(Error::Mismatch(_)) => {
                underway.0.finish(true);
                underway.1 = None;
            }
            Err(cause @ (Error::Died { .. } | Error::Left { .. } | Error::Abandoned { .. })) => {
                underway.1 = Some(cause.clone())
            }
            Err(_) => {}
        }
        result
    }

    #[inline(always)]
    fn send_to_all(&mut self, call: Call, data: &[u8]) -> Result<()> {
        // The root may never wait, so it looks for trouble first.
        let next = self.state.number + 1;
        if let Some(error) =
            (self.net.segment().alarms() != 0).then(|| doom(self.board, next, Awaited::Everyone)).flatten()
        {
            return Err(error);
        }
        // It reads nothing. Saying so now keeps two ranks that both claim to be the root from waiting for each other.
        self.board.finish(next);
        let mut written = self.post_with_data(call, data, |_| {})?;
        self.write_chunks(data, &mut written, usize::MAX, |_| {})
    }

    #[inline(always)]
    fn receive_from(&mut self, root: usize, call: Call, data: &mut [u8]) -> Result<()> {
        self.post(call);
        let (board, number) = (self.board, self.state.number);
        self.wait(Awaited::Rank(root), || board.has_posted(root, number))?;
        call.check(board.rank, Call::read(&board.row(number)[root]), root)?;
        for index in 0..data.len().div_ceil(CHUNK_BYTES) {
            self.read_chunk(root, index, data)?;
            self.count_read(index, data.len());
        }
        Ok(())
    }

    /// Posts, and writes what can be written without waiting. Returns how many chunks that was.
    #[inline(always)]
    fn post_with_data(&mut self, call: Call, data: &[u8], mut after: impl FnMut(Range<usize>)) -> Result<usize> {
        let slot = &self.board.row(self.state.number + 1)[self.board.rank];
        if data.len() <= SLOT_BYTES {
            write_slot(slot, data);
        } else {
            slot.data[0].store(self.state.chunks.written, Relaxed);
        }
        self.post(call);
        if data.len() <= SLOT_BYTES {
            after(0..data.len());
        }
        let mut written = 0;
        self.write_chunks(data, &mut written, 0, after).map(|()| written)
    }

    /// Writes until `needed` chunks are out, and on for as long as there is room. Calls `after` with each.
    #[inline(always)]
    fn write_chunks(
        &mut self,
        data: &[u8],
        written: &mut usize,
        needed: usize,
        mut after: impl FnMut(Range<usize>),
    ) -> Result<()> {
        while data.len() > SLOT_BYTES && *written < data.len().div_ceil(CHUNK_BYTES) {
            let (board, place) = (self.board, self.state.chunks.written as usize % CHUNKS);
            let (number, chunks) = self.state.chunks.last_use[place];
            if number > self.state.all_finished {
                if *written >= needed && !(0..board.members.len()).all(|rank| board.has_read(rank, number, chunks)) {
                    break;
                }
                self.await_readers(number, chunks)?;
            }
            self.write_chunk(place, &data[chunk_range(*written, data.len())])?;
            after(chunk_range(*written, data.len()));
            *written += 1;
            self.state.chunks.last_use[place] = (self.state.number, *written as u64);
        }
        Ok(())
    }

    fn write_chunk(&mut self, place: usize, bytes: &[u8]) -> Result<()> {
        let (segment, mine) = (self.net.segment(), &mut self.state.chunks);
        let offset = (self.board.rank * CHUNKS + place) * CHUNK_BYTES;
        if mine.reserved[place] < bytes.len() {
            segment.reserve(Span { offset: segment.geometry.chunks.offset + offset, len: bytes.len() })?;
            mine.reserved[place] = bytes.len().next_multiple_of(segment.geometry.shape.page_size);
        }
        self.chunks.write(offset, bytes);
        mine.written += 1;
        // Pairs with `read_chunk`.
        self.board.progress[self.board.rank].written.store(mine.written, Release);
        self.board.announce(None);
        Ok(())
    }

    /// Copies one chunk's worth of `source`'s data to its place in `data`.
    #[inline(always)]
    fn read_chunk(&mut self, source: usize, index: usize, data: &mut [u8]) -> Result<()> {
        let board = self.board;
        let slot = &board.row(self.state.number)[source];
        if data.len() <= SLOT_BYTES {
            read_slot(slot, data);
            return Ok(());
        }
        let count = slot.data[0].load(Relaxed).wrapping_add(index as u64);
        self.wait(Awaited::Rank(source), || board.progress[source].written.load(Acquire) > count)?;
        let range = chunk_range(index, data.len());
        self.chunks.read((source * CHUNKS + count as usize % CHUNKS) * CHUNK_BYTES, &mut data[range]);
        Ok(())
    }

    #[inline(always)]
    fn count_read(&self, index: usize, len: usize) {
        if len > SLOT_BYTES {
            // Pairs with `Board::has_read`.
            self.board.progress[self.board.rank].read.chunks.store(index as u64 + 1, Release);
            self.board.announce(None);
        }
    }
}

fn chunk_range(index: usize, len: usize) -> Range<usize> {
    index * CHUNK_BYTES..len.min((index + 1) * CHUNK_BYTES)
}

#[inline(always)]
fn write_slot(slot: &Slot, data: &[u8]) {
    let (words, rest) = data.as_chunks();
    let last = (!rest.is_empty()).then(|| std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)));
    for (word, bytes) in slot.data.iter().zip(words.iter().copied().chain(last)) {
        word.store(u64::from_ne_bytes(bytes), Relaxed);
    }
}

#[inline(always)]
fn read_slot(slot: &Slot, data: &mut [u8]) {
    let (words, rest) = data.as_chunks_mut();
    for (word, bytes) in slot.data.iter().zip(words.iter_mut()) {
        *bytes = word.load(Relaxed).to_ne_bytes();
    }
    if !rest.is_empty() {
        rest.copy_from_slice(&slot.data[words.len()].load(Relaxed).to_ne_bytes()[..rest.len()]);
    }
}
