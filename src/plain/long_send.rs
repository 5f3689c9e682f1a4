//! The sender's side of a long message.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use once_cell::race::OnceBox;

use super::transfer::{BLOCK, Offer, Phase, State};
use crate::Result;
use crate::os::memory::Shared;
use crate::os::mutex::Mutex;
use crate::pages::pool::Loan;
use crate::progress::Step;
use crate::ring::draft::Draft;
use crate::ring::outbox::Outboxes;
use crate::ring::port::Port;
use crate::segment::layout::{BLOCKS_AHEAD, Kind, TRANSFERS, Transfer};

/// This rank's tables of transfers, one for each receiver, opened on first use.
pub struct Transfers {
    outboxes: Arc<Outboxes>,
    tables: Box<[OnceBox<Table>]>,
}

struct Table {
    entries: Shared<[Transfer]>,
    /// A bit for each entry that a send has taken.
    taken: AtomicU32,
    /// The places in the ring's count of the offers that were cancelled. They are no messages.
    cancelled: Mutex<BTreeSet<u64>>,
}

impl Transfers {
    pub fn new(outboxes: &Arc<Outboxes>) -> Self {
        Self {
            outboxes: outboxes.clone(),
            tables: (0..outboxes.port().seat().size()).map(|_| OnceBox::new()).collect(),
        }
    }

    /// The count that a flush waits for, of the `sent` records in the ring of plain messages to a rank.
    pub fn due_of(&self, to: usize, sent: u64) -> u64 {
        let Some(table) = self.tables[to].get() else { return sent };
        let cancelled = table.cancelled.lock();
        let last_run = cancelled.range(..sent).rev().zip((0..sent).rev()).take_while(|&(&one, place)| one == place);
        sent - last_run.count() as u64
    }

    fn table(&self, to: usize) -> Result<&Table> {
        let (seat, segment) = (self.outboxes.port().seat(), self.outboxes.port().seat().segment());
        self.tables[to].get_or_try_init(|| {
            let span = segment.geometry.transfers(seat.rank(), to);
            segment.reserve(span)?;
            Ok(Box::new(Table { entries: segment.array(span), taken: 0.into(), cancelled: Mutex::default() }))
        })
    }
}

/// A long message on its way. Dropping it cancels, since the payload may go then.
pub struct LongSend<'a> {
    port: &'a Port,
    table: &'a Table,
    to: usize,
    /// Once the offer is in the ring: the entry, and the offer's place in the ring's count.
    offered: Option<(usize, u64)>,
    /// The attempt that `written` counts bytes for.
    attempt: u32,
    written: usize,
    /// The pages of block `n` are at `n % BLOCKS_AHEAD`, until they are needed for a later one.
    blocks: [Option<Loan<'a>>; BLOCKS_AHEAD],
    /// A whole block for the start of an attempt, so that none waits for pages.
    first_block: Option<Loan<'a>>,
}

impl<'a> LongSend<'a> {
    pub fn new(transfers: &'a Transfers, to: usize) -> Result<Self> {
        Ok(Self {
            port: transfers.outboxes.port(),
            table: transfers.table(to)?,
            to,
            offered: None,
            attempt: 0,
            written: 0,
            blocks: Default::default(),
            first_block: None,
        })
    }

    pub fn is_done(&self) -> bool {
        self.offered.is_some_and(|(entry, _)| State(self.table.entries[entry].state.load(Acquire)).is(Phase::Done))
    }

    /// Done once the receiver has the whole payload, which is the same in every step.
    pub fn step(&mut self, payload: &[u8]) -> Step<()> {
        let Some((entry, _)) = self.offered else { return Step::Stalled };
        let shared = &self.table.entries[entry];
        // Pairs with `Incoming::change`: the receiver has finished with the blocks that it counts as read.
        let state = State(shared.state.load(Acquire));
        if !state.is(Phase::Open) || state.is_direct() {
            return state.is(Phase::Done).then_some(()).into();
        }
        if state.attempt() != self.attempt {
            self.start_attempt(shared, state);
        }
        Step::unfinished(self.write_chunks(shared, state.blocks_read(), payload))
    }

    /// The entry and the first block are taken in the offer's turn. Taken earlier, they could hold up those ahead of it.
    /// Returns whether there were both.
    pub fn try_offer(&mut self, draft: Draft<'_>, payload: &[u8]) -> Result<bool> {
        // Only the holder of a draft takes an entry. Pairs with `drop`.
        let entry = self.table.taken.load(Acquire).trailing_ones() as usize;
        if entry < TRANSFERS {
            self.first_block = self.port.pool(Kind::Plain).allocate(self.to, Kind::Plain, BLOCK)?;
        }
        if self.first_block.is_none() {
            return Ok(false);
        }
        self.table.taken.fetch_or(1 << entry, Relaxed);
        let shared = &self.table.entries[entry];
        // The receiver will probably go the same way as last time.
        let last = State(shared.state.load(Relaxed));
        let state = last.next_attempt(last.is_direct());
        self.start_attempt(shared, state);
        shared.state.store(state.0, Release);
        self.offered = Some((entry, self.port.traffic_to(self.to, Kind::Plain).sent));
        let offer = Offer {
            entry,
            attempt: state.attempt(),
            len: payload.len(),
            address: payload.as_ptr().expose_provenance(),
        };
        draft.send(bytemuck::bytes_of(&offer.pack()));
        Ok(true)
    }

    fn start_attempt(&mut self, shared: &Transfer, state: State) {
        for block in self.blocks.iter_mut().filter_map(Option::take).filter(|block| block.len() == BLOCK) {
            self.first_block.get_or_insert(block);
        }
        (self.attempt, self.written) = (state.attempt(), 0);
        shared.chunks.bytes_written.store(0, Relaxed);
        // Pairs with `Incoming::bytes_written`.
        shared.chunks.attempt.store(self.attempt, Release);
    }

    /// Returns whether there was room for any.
    fn write_chunks(&mut self, shared: &Transfer, blocks_read: usize, payload: &[u8]) -> bool {
        let (before, receiver) = (self.written, &self.port.seat().segment().members[self.to]);
        for chunk in payload[before..].chunks(chunk_len(payload.len())) {
            let (number, offset) = (self.written / BLOCK, self.written % BLOCK);
            if offset == 0 && !self.take_block(shared, number, blocks_read, BLOCK.min(payload.len() - self.written)) {
                break;
            }
            self.blocks[number % BLOCKS_AHEAD].as_mut().expect("it was taken for its first chunk").write(offset, chunk);
            self.written += chunk.len();
            // Pairs with `Incoming::bytes_written`.
            shared.chunks.bytes_written.store(self.written as u64, Release);
            receiver.doorbell.wake();
        }
        self.written != before
    }

    /// Finds pages for block `number`: fresh ones if there are any, since those are in neither end's cache.
    fn take_block(&mut self, shared: &Transfer, number: usize, blocks_read: usize, len: usize) -> bool {
        if number >= blocks_read + BLOCKS_AHEAD {
            return false;
        }
        let fresh = || self.port.pool(Kind::Plain).allocate(self.to, Kind::Plain, len).ok().flatten();
        let mut read = number.saturating_sub(BLOCKS_AHEAD)..blocks_read.min(number);
        let block = self.first_block.take().or_else(fresh);
        let Some(block) = block.or_else(|| read.find_map(|old| self.blocks[old % BLOCKS_AHEAD].take())) else {
            return false;
        };
        shared.chunks.blocks[number % BLOCKS_AHEAD].store(block.first_page() as u32, Relaxed);
        self.blocks[number % BLOCKS_AHEAD] = Some(block);
        true
    }

    /// False if the receiver has finished first.
    pub fn cancel(&mut self) -> bool {
        let Some((entry, place)) = self.offered.take() else { return true };
        let (seat, state) = (self.port.seat(), &self.table.entries[entry].state);
        let cancel = |state: u64| (!State(state).is(Phase::Done)).then(|| State(state).with_phase(Phase::Cancelled).0);
        let is_cancelled = state.fetch_update(AcqRel, Acquire, cancel).is_ok();
        if is_cancelled {
            let (mut cancelled, released) =
                (self.table.cancelled.lock(), self.port.traffic_to(self.to, Kind::Plain).released);
            cancelled.insert(place);
            *cancelled = cancelled.split_off(&released);
            seat.segment().members[self.to].doorbell.wake();
        }
        self.table.taken.fetch_and(!(1 << entry), Release);
        seat.doorbell().wake();
        is_cancelled
    }
}

impl Drop for LongSend<'_> {
    fn drop(&mut self) {
        if !self.port.seat().is_inherited() {
            self.cancel();
        }
    }
}

/// The bytes that the sender writes before it tells the receiver, which divide a block. The two copy side by
/// side except for the first and the last chunk, so a shorter message has shorter ones.
fn chunk_len(message_len: usize) -> usize {
    (message_len / 8).clamp(BLOCK / 8, BLOCK).next_power_of_two()
}
