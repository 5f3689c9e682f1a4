//! What the members of a round of chaos have done, in a file that outlasts each of them.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::atomic::AtomicUsize;

use crate::mapped::Mapped;

pub const MEMBERS: usize = 32;
/// The most that one member sends. A sample's number is its sender's times this, and its own.
pub const SAMPLES: usize = 1 << 16;

#[repr(C)]
pub struct Words {
    pub is_ending: AtomicUsize,
    /// How many each has begun to publish, and has published.
    pub begun: [AtomicUsize; MEMBERS],
    pub sent: [AtomicUsize; MEMBERS],
    /// What its receivers have noted of each sample.
    pub notes: [AtomicUsize; MEMBERS * SAMPLES],
}

pub type Ledger = Mapped<Words>;

pub fn open(path: &Path) -> Ledger {
    // SAFETY: the words are atomics, and nothing else opens the file.
    unsafe { Mapped::open(path) }
}
