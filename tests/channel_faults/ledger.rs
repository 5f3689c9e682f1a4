//! What the members of a round of chaos have done, in a file that outlasts each of them.
#![allow(unsafe_code)]

use std::fs::File;
use std::path::Path;
use std::sync::atomic::AtomicUsize;

use memmap2::MmapRaw;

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

pub struct Ledger(MmapRaw);

impl Ledger {
    pub fn open(path: &Path) -> Self {
        let file = File::options().read(true).write(true).open(path).unwrap();
        file.set_len(size_of::<Words>() as u64).unwrap();
        Self(MmapRaw::map_raw(&file).unwrap())
    }
}

impl std::ops::Deref for Ledger {
    type Target = Words;

    fn deref(&self) -> &Words {
        // SAFETY: the mapping is aligned and long enough, and any bytes are valid atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
