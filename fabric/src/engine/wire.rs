//! The provider's active messages.
//!
//! ```text
//! a short message    SHORT ──▶                     all of it
//! a longer one       START ──▶  CHUNK ──▶ …        up to EAGER_LEN, whether or not it has been matched
//!                          ◀── GO                  once it has been, if there is more
//!                    CHUNK ──▶ …
//!                          ◀── DONE                only if the sender has asked
//! ```
//!
//! All are requests, so they keep their order. pshm's own tags cannot serve: they carry no data beside the tag, and
//! neither cut a message short nor let it be claimed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Peer;
use crate::abi::{FI_MSG, FI_TAGGED};

/// The ids of the handlers. `SHORT` and `START` each have four, one for each `Envelope::form`.
pub const SHORT: u16 = 0;
pub const START: u16 = 4;
pub const FORMS: u16 = 4;
pub const CHUNK: u16 = 8;
pub const GO: u16 = 9;
pub const DONE: u16 = 10;
/// The receiving endpoint has been closed.
pub const REFUSED: u16 = 11;
/// The sending endpoint has been closed.
pub const ABORTED: u16 = 12;
/// A message has come for a closed endpoint. This has that one's port in place of a message's number.
pub const CLOSED: u16 = 13;
/// The sender wants its message back. It is answered only if that has not been matched.
pub const CANCEL: u16 = 14;
pub const CANCELLED: u16 = 15;

/// The longest short message, which is also the longest that can be injected.
pub const INJECT_LEN: usize = 4096;
/// So much of a message is sent before it has been matched. Copying it hides the wait for `GO`.
pub const EAGER_LEN: usize = pshm::MAX_PAYLOAD;

/// Small chunks let both ends copy at once, and large ones cost less each.
pub fn chunk_len(message_len: usize) -> usize {
    (message_len / 8).next_power_of_two().clamp(INJECT_LEN, 32 << 10)
}

/// What a receive chooses a message by, and learns of it.
#[derive(Clone, Copy)]
pub struct Envelope {
    /// `FI_MSG` or `FI_TAGGED`.
    pub kind: u64,
    pub from: Peer,
    pub to_port: u16,
    pub tag: u64,
    pub data: Option<u64>,
    pub len: usize,
}

/// What the sender of a message that is not short waits for before it completes.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaits {
    Nothing,
    Arrival,
    Match,
}

#[inline(always)]
pub fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

#[inline(always)]
pub fn whole(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

impl Envelope {
    #[inline(always)]
    pub fn form(&self) -> u16 {
        u16::from(self.kind == FI_TAGGED) | u16::from(self.data.is_some()) << 1
    }

    /// The last is left out if it is 0, as it is for MPI. A message of 8 bytes then fills half a cache line, and never two.
    #[inline(always)]
    pub fn short_args(&self) -> [u32; 5] {
        let ([tag_low, tag_high], [data_low, data_high]) = (halves(self.tag), halves(self.data.unwrap_or(0)));
        [tag_low, tag_high, u32::from(self.from.port) << 16 | u32::from(self.to_port), data_low, data_high]
    }

    pub fn start_args(&self, id: u64, awaits: Awaits) -> [u32; 10] {
        let ([a, b, c, d, e], [len_low, len_high]) = (self.short_args(), halves(self.len as u64));
        let [id_low, id_high] = halves(id);
        [a, b, c, d, e, len_low, len_high, id_low, id_high, awaits as u32]
    }

    #[inline(always)]
    pub fn of_short(form: u16, rank: usize, args: &[u32], len: usize) -> Option<Self> {
        let (&[tag_low, tag_high, ports, data_low], rest) = args.split_first_chunk()?;
        let data_high = rest.first().copied().unwrap_or(0);
        Some(Self {
            kind: if form & 1 == 0 { FI_MSG } else { FI_TAGGED },
            from: Peer { rank: rank as u16, port: (ports >> 16) as u16 },
            to_port: ports as u16,
            tag: whole(tag_low, tag_high),
            data: (form & 2 != 0).then(|| whole(data_low, data_high)),
            len,
        })
    }

    /// Also gives the sender's number for the message, and what it awaits.
    pub fn of_start(form: u16, rank: usize, args: &[u32]) -> Option<(Self, u64, Awaits)> {
        let &[len_low, len_high, id_low, id_high, awaits] = args.last_chunk()?;
        let awaits = *[Awaits::Nothing, Awaits::Arrival, Awaits::Match].get(awaits as usize)?;
        Some((Self::of_short(form, rank, args, whole(len_low, len_high) as usize)?, whole(id_low, id_high), awaits))
    }
}

/// The words that wait for room. A process has one job at a time.
static UNTOLD: AtomicUsize = AtomicUsize::new(0);

/// Sends a word about a message, now or when there is room. It fails only if the rank has gone.
pub fn tell(job: &pshm::Endpoint, rank: u16, what: u16, id: u64) {
    struct Untold;
    impl Drop for Untold {
        fn drop(&mut self) {
            UNTOLD.fetch_sub(1, Relaxed);
        }
    }
    UNTOLD.fetch_add(1, Relaxed);
    let untold = Untold;
    _ = job.request(rank.into(), what).args(&halves(id)).enqueue(move |_| drop(untold));
}

pub fn has_untold() -> bool {
    UNTOLD.load(Relaxed) != 0
}
