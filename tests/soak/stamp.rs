//! Payloads that check themselves, and the order in which they must come.

use std::sync::atomic::Ordering::SeqCst;

use crate::MEMBERS;
use crate::common::{check, fill};
use crate::ledger::{Ledger, WINDOW};
use crate::member::Dice;

/// A payload starts with this, and the rest follows from it and from the length.
#[derive(Debug, Clone, Copy, PartialEq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Stamp {
    pub sender: usize,
    pub life: usize,
    pub number: usize,
}

/// The shortest payload, which has one word to check its stamp by.
pub const SHORTEST: usize = size_of::<Stamp>() + 8;

pub fn length(dice: &mut Dice, longest: usize) -> usize {
    SHORTEST + dice.scaled(longest - SHORTEST)
}

impl Stamp {
    pub fn write(self, bytes: &mut [u8]) {
        let (start, rest) = bytes.split_at_mut(size_of::<Self>());
        start.copy_from_slice(bytemuck::bytes_of(&self));
        fill(self, rest);
    }

    pub fn payload(self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.write(&mut bytes);
        bytes
    }

    #[track_caller]
    pub fn read(bytes: &[u8]) -> Self {
        assert!(bytes.len() >= SHORTEST, "a payload has only {} bytes", bytes.len());
        let (start, rest) = bytes.split_at(size_of::<Self>());
        let stamp = bytemuck::pod_read_unaligned(start);
        check(stamp, rest.len(), rest);
        stamp
    }

    /// Notes it where all of the group's receivers do, and says whether it is new.
    pub fn note(self, ledger: &Ledger) -> bool {
        ledger.members[self.sender].received[self.number % WINDOW].fetch_max(self.number + 1, SeqCst) != self.number + 1
    }
}

/// The last stamp that one receiver has had from each sender.
#[derive(Default)]
pub struct Order([Option<Stamp>; MEMBERS]);

impl Order {
    /// Nothing may come twice or late. Returns how many numbers were passed over since the sender's last.
    #[track_caller]
    pub fn gap_before(&mut self, stamp: Stamp) -> usize {
        let Some(last) = self.0[stamp.sender].replace(stamp) else { return 0 };
        // One that dies just after sending leaves its replacement to use the number again.
        let least = last.number + usize::from(stamp.life == last.life);
        assert!(stamp.life >= last.life && stamp.number >= least, "{stamp:?} came after {last:?}");
        stamp.number.saturating_sub(last.number + 1)
    }
}
