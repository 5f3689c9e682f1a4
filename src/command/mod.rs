//! What the `pshm` command needs beyond the API. It is no part of that, and may change in any release.

pub mod inspect;
pub mod machine;
pub mod settings;

pub use crate::job::units::{parse_bytes, parse_count, parse_duration, unless_negative};
pub use crate::os::cpu::with_widest_vectors;
pub use crate::os::processes;
