//! What a release has promised still holds. The `.txt` files here only ever gain lines.

#[cfg(feature = "cli")]
mod command;
#[path = "../common/mod.rs"]
mod common;
#[cfg(target_endian = "little")]
mod stores;
