//! Pins the layout down, and lets its structures be laid over a mapping.
#![allow(unsafe_code)]

use super::layout::*;
use crate::os::memory::overlay;

// Each of these consists of atomics and padding.
overlay! {
    Header: 256 { magic @ 0, version @ 8, ranks @ 16, next_extent @ 48, start @ 56, bell @ 60, cpus @ 72, common @ 216 }
    Member: 512 { life @ 0, doorbell @ 8, pid @ 408, window @ 416, waits @ 448 }
    RingControl: 256 { sender @ 0, receiver @ 128 }
    Transfer: 256 { state @ 0, chunks @ 128 }
    BufferEntry: 32 { holder @ 0, plot @ 8, history @ 24 }
    TeamEntry: 128 { state @ 0, plot @ 16, successor @ 40 }
    TeamHeader: 128 { sleepers @ 0, quitter @ 4 }
    Slot: 128 { number @ 0, data @ 32 }
    Progress: 256 { read @ 0, written @ 128 }
}
