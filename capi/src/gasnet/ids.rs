//! The ids under which pshm knows the client's handlers.
//!
//! A handler's prototype depends on the message's category, so each category has a range of ids.

/// The client's indices start here.
pub const FIRST_INDEX: u8 = 128;

pub const SHORT: u16 = 0;
pub const MEDIUM: u16 = 0x100;
pub const LONG: u16 = 0x200;
/// A Long that has no place in a window. Its payload is the destination and the length.
pub const LANDED: u16 = 0x300;

/// The request that runs a Medium reply's handler, when a scattered put has ended. No index of the client's gives this id.
pub fn notice_for(index: u8) -> u16 {
    LANDED | u16::from(index & !FIRST_INDEX)
}

pub fn index_of(id: u16) -> u8 {
    id as u8 | if id >= LANDED { FIRST_INDEX } else { 0 }
}
