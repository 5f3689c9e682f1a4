//! Long active messages, whose payload lands in the target's window. The record holds only the range.

use std::ops::Range;

use crate::Result;
use crate::ring::draft::Draft;
use crate::ring::inbox::Parcel;
use crate::window::Window;

/// In a message's tag, above the handler's id.
pub const LONG: u16 = 1 << 15;
pub const RANGE_LEN: usize = size_of::<[u64; 2]>();

/// Room comes first, so that a send that times out has not touched the window.
pub fn land(draft: Draft<'_>, window: &Window, offset: usize, payload: &[u8]) -> Result<()> {
    window.put(offset, payload)?;
    draft.send(bytemuck::bytes_of(&[offset as u64, (offset + payload.len()) as u64]));
    Ok(())
}

#[inline]
pub fn landed(parcel: &Parcel<'_>) -> Option<Range<usize>> {
    let range: [u8; RANGE_LEN] = parcel.payload.try_into().ok().filter(|_| parcel.tag() & LONG != 0)?;
    let [start, end] = bytemuck::cast::<_, [u64; 2]>(range);
    Some(start as usize..end as usize)
}
