//! What sleeping threads wait for, left in the segment for `pshm inspect`, and told after a time-out. No protocol reads it.

use std::fmt;

use super::layout::Member;
use crate::error::list_ranks;
use crate::os::atomic::Ordering::Relaxed;

/// What a thread waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// A plain message.
    Message = 1,
    /// A condition of the program's own.
    Condition,
    /// Room in a ring, or in the sender's pages.
    Room,
    /// The receiver of a long message.
    Receiver,
    /// The handling of the messages that it has sent.
    Flush,
    /// A collective. The world's board says which one, and whom it waits for.
    Collective,
}

/// `| second rank: 16 | first rank: 16 | how many ranks, or 0 for any: 16 | reason: 16 |`
#[derive(Clone, Copy)]
pub struct WaitNote(pub u64);

impl WaitNote {
    /// For a thread whose sleep holds up nothing.
    pub const UNSEEN: Self = Self(0);

    #[inline(always)]
    pub fn new(reason: Reason, ranks: &[usize]) -> Self {
        let rank = |index: usize| ranks.get(index).map_or(0, |&rank| u64::from(rank as u16));
        Self(reason as u64 | u64::from(ranks.len() as u16) << 16 | rank(0) << 32 | rank(1) << 48)
    }

    #[inline(always)]
    pub fn is_for(self, reason: Reason) -> bool {
        self.0 as u16 == reason as u16
    }

    /// The reason, the first two ranks, and how many more there are.
    pub fn unpack(self) -> Option<(Reason, Vec<usize>, usize)> {
        use Reason::*;
        let [number, count, ranks @ ..] = [0, 16, 32, 48].map(|shift| usize::from((self.0 >> shift) as u16));
        let reason =
            [Message, Condition, Room, Receiver, Flush, Collective].into_iter().find(|&one| one as usize == number)?;
        Some((reason, ranks.into_iter().take(count).collect(), count.saturating_sub(ranks.len())))
    }
}

impl fmt::Display for WaitNote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((reason, ranks, more)) = self.unpack() else { return write!(formatter, "a call waited") };
        let ranks = match more {
            _ if ranks.is_empty() => "any rank".into(),
            0 => list_ranks(&ranks),
            _ => format!("{} and {more} more", list_ranks(&ranks)),
        };
        match reason {
            Reason::Message => write!(formatter, "recv waited for a message from {ranks}"),
            Reason::Condition => write!(formatter, "a wait's condition waited on {ranks}"),
            Reason::Room => write!(formatter, "send waited for room, which {ranks} makes by receiving or polling"),
            Reason::Receiver => write!(
                formatter,
                "a send of over 64 KiB waited for {ranks} to receive it, so two ranks must not both start with one that waits"
            ),
            Reason::Flush => write!(formatter, "flush waited for {ranks} to deal with its messages"),
            Reason::Collective => write!(formatter, "a collective waited for {ranks}"),
        }
    }
}

impl Member {
    /// A thread that finds no free word tries again at its next sleep. A wake-up reaches all of a rank's threads.
    pub fn show_during(&self, wait: WaitNote, sleep: impl FnOnce()) {
        let mut words = self.waits.iter().filter(|_| wait.0 != WaitNote::UNSEEN.0);
        let word = words.find(|word| word.compare_exchange(0, wait.0, Relaxed, Relaxed).is_ok());
        sleep();
        if let Some(word) = word {
            word.store(0, Relaxed);
        }
    }
}
