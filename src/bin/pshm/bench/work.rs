//! The works. A new one needs a variant, its arms here, and a function that returns its [`Trial`].

use std::fmt;

use clap::ValueEnum;
use indicatif::HumanBytes;
use nix::sys::sysinfo::sysinfo;
use pshm::{Endpoint, MAX_PAYLOAD};

use super::error::{Error, Result};
use super::link::{Active, Link, Plain};
use super::measure::Trial;
use super::payloads::Payloads;
use super::{bulk, channels, collectives, frames, messages, put, store, tagged, token};

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Work {
    /// A message and its answer, between two ranks
    Pingpong,
    /// Messages from one rank to another
    Stream,
    /// A stream of messages of many sizes, up to the given one
    Mixed,
    /// Streams in both directions at once
    Duplex,
    /// Messages from every other rank to one
    Fanin,
    /// A message from each rank to each other
    Alltoall,
    /// A barrier
    Barrier,
    /// One rank's payload, copied to all
    Broadcast,
    /// Each rank's payload, copied to all
    Exchange,
    /// A sum of f32 over all ranks, in place
    Allreduce,
    /// The all-to-all collective, with a payload for each pair
    Transpose,
    /// A barrier on a team of all ranks that has been shrunk
    Teambarrier,
    /// A tagged message and its answer, through non-blocking calls
    Tagged,
    /// A sample through a topic, and one back through another
    Topic,
    /// A call to a service, and its answer
    Call,
    /// A sample from one publisher to all other ranks, of which two words are touched
    Fanout,
    /// A long message between private buffers, beside a plain memcpy
    Bulk,
    /// A shared buffer, handed from one rank to another
    Handover,
    /// A copy into another rank's window, beside a plain memcpy
    Put,
    /// A store's mutex, locked and unlocked by every rank
    Lock,
    /// A word through a store's queue and back
    Queue,
    /// A free GPU token, taken and returned
    Token,
    /// A stream from each of two threads that share an endpoint
    Threads,
    /// A frame on a GPU, handed to another rank, and an answer back
    Gpuhandover,
    /// The same, with a kernel that fills the frame, and a read of its last byte
    Gpuframe,
}

impl Work {
    pub fn needs_gpu(self) -> bool {
        matches!(self, Self::Gpuhandover | Self::Gpuframe)
    }

    pub fn sends_messages(self) -> bool {
        matches!(
            self,
            Self::Pingpong | Self::Stream | Self::Mixed | Self::Duplex | Self::Threads | Self::Fanin | Self::Alltoall
        )
    }

    /// How many payloads one operation delivers, over all ranks.
    pub fn payloads_per_operation(self, ranks: usize) -> usize {
        let peers = messages::peers(ranks);
        match self {
            Self::Barrier | Self::Teambarrier | Self::Lock | Self::Queue | Self::Token => 0,
            Self::Broadcast => peers,
            Self::Fanout => channels::subscribers(ranks),
            Self::Allreduce => ranks,
            Self::Alltoall | Self::Exchange | Self::Transpose => ranks * peers,
            _ => 1,
        }
    }

    /// How many payloads the ranks hold in memory.
    fn buffers(self, ranks: usize) -> usize {
        match self {
            Self::Barrier | Self::Teambarrier | Self::Lock | Self::Queue | Self::Token => 0,
            Self::Broadcast | Self::Tagged => 2 * ranks,
            Self::Transpose => 2 * ranks * ranks,
            Self::Exchange => (1 + ranks) * ranks,
            Self::Bulk | Self::Put => 5,
            Self::Handover => 1,
            Self::Gpuhandover | Self::Gpuframe => 0,
            Self::Topic | Self::Call => ranks + 4,
            Self::Fanout => channels::SAMPLES,
            _ => ranks,
        }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A work at one size.
#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub work: Work,
    pub bytes: usize,
    pub plain: bool,
    pub in_batches: bool,
    pub asleep: bool,
    pub is_simulated: bool,
}

impl Case {
    pub fn mean_bytes(self) -> usize {
        if matches!(self.work, Work::Mixed) { Payloads::mixed(self.bytes).mean_len() } else { self.bytes }
    }

    /// Refuses a size that the library or the machine cannot take.
    pub fn check(self, ranks: usize) -> Result<()> {
        let Self { work, bytes, .. } = self;
        let needed = bytes.saturating_mul(work.buffers(ranks)) as u64;
        let cause = if work.sends_messages() && bytes > MAX_PAYLOAD {
            format!("{work} sends messages of at most {MAX_PAYLOAD} bytes")
        } else if sysinfo().is_ok_and(|machine| needed > machine.ram_total()) {
            format!("{work} needs {} of buffers, more than this machine has", HumanBytes(needed))
        } else {
            return Ok(());
        };
        Err(Error::Usage(format!("{cause}; lower --bytes, or name another work")))
    }

    pub fn prepare(self, endpoint: &Endpoint) -> Result<Trial<'_>> {
        match (self.plain, self.in_batches) {
            (false, _) => self.prepare_with::<Active>(endpoint),
            (true, false) => self.prepare_with::<Plain<false>>(endpoint),
            (true, true) => self.prepare_with::<Plain<true>>(endpoint),
        }
    }

    fn prepare_with<'a, L: Link<'a>>(self, endpoint: &'a Endpoint) -> Result<Trial<'a>> {
        let link = || L::open(endpoint, Payloads::new(self.bytes));
        let active = || Active::open(endpoint, Payloads::new(self.bytes));
        Ok(match self.work {
            Work::Pingpong => messages::pingpong(endpoint, link()?),
            Work::Stream => messages::fanin(endpoint, link()?, 1),
            Work::Mixed => messages::fanin(endpoint, L::open(endpoint, Payloads::mixed(self.bytes))?, 1),
            Work::Duplex => messages::duplex(endpoint, link()?),
            Work::Threads => messages::threads(endpoint, [active()?, active()?]),
            Work::Fanin => messages::fanin(endpoint, link()?, messages::peers(endpoint.size())),
            Work::Alltoall => messages::alltoall(endpoint, link()?),
            Work::Barrier => collectives::barrier(endpoint),
            Work::Broadcast => collectives::broadcast(endpoint, self.bytes),
            Work::Exchange => collectives::exchange(endpoint, self.bytes),
            Work::Allreduce => collectives::all_reduce(endpoint, self.bytes),
            Work::Transpose => collectives::transpose(endpoint, self.bytes),
            Work::Teambarrier => collectives::team_barrier(endpoint)?,
            Work::Tagged => tagged::pingpong(endpoint, self.bytes),
            Work::Topic => channels::topic(endpoint, self.bytes, self.asleep)?,
            Work::Call => channels::call(endpoint, self.bytes, self.asleep)?,
            Work::Fanout => channels::fanout(endpoint, self.bytes)?,
            Work::Gpuhandover => frames::round_trip(endpoint, self.bytes, false, self.is_simulated)?,
            Work::Gpuframe => frames::round_trip(endpoint, self.bytes, true, self.is_simulated)?,
            Work::Bulk => bulk::bulk(endpoint, self.bytes),
            Work::Handover => bulk::handover(endpoint, self.bytes)?,
            Work::Lock => store::lock(endpoint)?,
            Work::Queue => store::queue(endpoint)?,
            Work::Token => token::token(endpoint)?,
            Work::Put => put::put(endpoint, self.bytes)?,
        })
    }
}
