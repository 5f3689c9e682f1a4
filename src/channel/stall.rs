//! Why a try at a call has not finished it.

use super::format::Want;
use crate::error::Boxed;
use crate::{Error, Result};

/// What one try at a call has come to.
pub(super) type Tried<T> = Result<T, Stall>;

pub(super) enum Stall {
    For(Want),
    Failed(Boxed),
}

impl Stall {
    #[inline(always)]
    pub fn want(self) -> Result<Want> {
        match self {
            Self::For(want) => Ok(want),
            Self::Failed(error) => Err(error.unbox()),
        }
    }
}

impl From<Want> for Stall {
    #[inline(always)]
    fn from(want: Want) -> Self {
        Self::For(want)
    }
}

impl From<Boxed> for Stall {
    #[inline(always)]
    fn from(error: Boxed) -> Self {
        Self::Failed(error)
    }
}

impl From<Error> for Stall {
    #[cold]
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}
