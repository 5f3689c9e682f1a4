//! The internals that the targets in `fuzz/` drive. No other build has this module.

pub use crate::job::settings::Choices;
pub use crate::os::file::MemoryFile;
pub use crate::os::memory::Region;
pub use crate::os::page_size;
pub use crate::os::rendezvous::{Venue, Visit};
pub use crate::pages::allocator::{Allocator, give_back};
pub use crate::segment::Segment;
pub use crate::segment::geometry::{Geometry, QUEUE_DEPTH_LIMITS, QUEUE_MEMORY_LIMITS, Shape, Span};
pub use crate::segment::layout::{Header, KINDS, Kind, Member, RingControl};
