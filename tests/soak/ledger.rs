//! What a group's members and its supervisor tell each other, in a file that pshm knows nothing of.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::MEMBERS;
use crate::mapped::Mapped;

/// How many of a sender's latest samples the ledger keeps track of.
pub const WINDOW: usize = 64;

macro_rules! checks {
    ($($check:ident: $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Check { $($check,)* }
        pub const CHECKS: &[&str] = &[$($name,)*];
    };
}

checks! {
    Plain: "plain messages",
    Long: "long messages and shared buffers",
    Active: "requests and replies",
    Put: "puts into windows",
    Tagged: "tagged messages",
    Collective: "collectives",
    Shrink: "shrinks",
    Rejoin: "rejoins",
    Sample: "samples of topics",
    GpuSample: "samples on the GPU",
    Work: "samples of work queues",
    Retry: "of those, retried after a death",
    Answer: "answers to calls",
    Unanswered: "calls whose server died",
    LargestLoan: "loans of a channel's largest sample",
    Lock: "locks in the store",
    Repair: "of those, taken from the dead",
    Queued: "values and messages in the store's queues",
    Allocation: "objects, blocks and cells in the store",
    Token: "GPU tokens",
    Inheritance: "of those, taken from the dead",
}

#[repr(C)]
pub struct Words {
    pub members: [Account; MEMBERS],
    /// While kills are coming, members work without a pause.
    pub is_rushing: AtomicBool,
    /// Tells the survivors of a job to rejoin.
    pub is_replacing: AtomicBool,
    /// Tells the senders of a channel to hold off, since their small loans could pass the witness's large one for ever.
    pub is_draining: AtomicBool,
    pub timers: AtomicUsize,
    pub forks: AtomicUsize,
    pub checked: [AtomicUsize; CHECKS.len()],
    /// What the witness has on its heap, and what it finds taken in a store or a partition.
    pub heap: AtomicUsize,
    pub taken: AtomicUsize,
    /// Who is in each place that only one may be in, or 0.
    pub occupants: [AtomicUsize; 8],
}

/// It passes from a member to its replacement.
#[repr(C)]
pub struct Account {
    /// By thread.
    pub steps: [AtomicUsize; 2],
    /// Unless it is 0, the member has a timer kill it this many microseconds into its next step.
    pub fuse: AtomicUsize,
    pub is_to_fork: AtomicBool,
    pub next_number: AtomicUsize,
    /// By number, round the window: one more than the latest that has been sent, and that has been received.
    pub sent: [AtomicUsize; WINDOW],
    pub received: [AtomicUsize; WINDOW],
}

pub type Ledger = Mapped<Words>;

pub fn open(folder: &Path) -> Ledger {
    // SAFETY: the words are atomics, and nothing else opens the file.
    unsafe { Mapped::open(&folder.join("ledger")) }
}
