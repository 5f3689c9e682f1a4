//! Which messages a receive accepts, and which it has found.

use std::ffi::c_int;

use pshm::{Peers, Receipt, Tags};

use crate::native::boundary::{check_reserved, given};
use crate::native::error::{Failure, PSHM_NO_RANK, Result};
use crate::native::job::ranks::{one_or_any, rank_list};

/// The messages that a receive accepts. Leave what is not needed zero, as in `{.source = 2, .tag = 7}`.
#[repr(C)]
pub struct pshm_pattern {
    /// A rank, or PSHM_ANY_RANK.
    pub source: c_int,
    pub tag: u64,
    /// The bits in which a message's tag may differ from `tag`. UINT64_MAX accepts any tag.
    pub ignored_bits: u64,
    /// In place of `source`: any of `source_count` ranks. The others' deaths do not end the receive.
    pub sources: *const c_int,
    pub source_count: usize,
    /// For a later release. It must be zero.
    pub reserved: u64,
}

/// What a message is, apart from its bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pshm_receipt {
    /// Its sender's rank in the team; or PSHM_NO_RANK, if there is no message to describe.
    pub source: c_int,
    pub tag: u64,
    pub len: usize,
    /// For a later release.
    pub reserved: u64,
}

impl pshm_receipt {
    pub(super) const NONE: Self = Self { source: PSHM_NO_RANK, tag: 0, len: 0, reserved: 0 };
}

impl From<Receipt> for pshm_receipt {
    #[inline(always)]
    fn from(Receipt { source, tag, len, .. }: Receipt) -> Self {
        Self { source: source as c_int, tag, len, reserved: 0 }
    }
}

/// Calls `receive` with the sources and tags of a pattern.
///
/// # Safety
/// Its `sources` are as for [`rank_list`].
#[inline(always)]
pub(super) unsafe fn matching<T>(
    pattern: Option<&pshm_pattern>,
    receive: impl FnOnce(Peers<'_>, Tags) -> T,
) -> Result<T> {
    let &pshm_pattern { source, tag, ignored_bits, sources, source_count, reserved } = given(pattern, "from")?;
    check_reserved(reserved)?;
    let listed;
    let from = match source_count {
        0 if sources.is_null() => one_or_any(source, "source")?,
        0 => return Err(Failure::Argument { name: "source_count", expected: "at least 1, unless sources is NULL" }),
        _ => {
            // SAFETY: the caller's promise.
            listed = unsafe { rank_list(sources, source_count) }?;
            Peers::These(&listed)
        }
    };
    Ok(receive(from, Tags::masked(tag, !ignored_bits)))
}
