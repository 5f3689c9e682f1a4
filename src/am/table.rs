//! Handlers by id.

use std::sync::OnceLock;

use crate::{Error, Result};

/// Handler ids are below this. Requests and replies each have their own.
pub const MAX_HANDLERS: usize = 1024;

/// Entries are never replaced, so running one needs no lock.
pub struct Table<Handler: ?Sized>(Box<[OnceLock<Box<Handler>>; MAX_HANDLERS]>);

impl<Handler: ?Sized> Default for Table<Handler> {
    fn default() -> Self {
        Self(Box::new([const { OnceLock::new() }; MAX_HANDLERS]))
    }
}

impl<Handler: ?Sized> Table<Handler> {
    /// Without an id, takes the highest that is free, which stays clear of those that people choose.
    pub fn register(&self, id: Option<u16>, mut handler: Box<Handler>) -> Result<u16> {
        if let Some(id) = id {
            Error::at_most("the handler id", id.into(), MAX_HANDLERS - 1)?;
            return self.0[usize::from(id)].set(handler).map(|()| id).map_err(|_| Error::HandlerTaken { id });
        }
        for (id, entry) in self.0.iter().enumerate().rev() {
            match entry.set(handler) {
                Ok(()) => return Ok(id as u16),
                Err(refused) => handler = refused,
            }
        }
        Err(Error::too_many("the number of handlers", MAX_HANDLERS))
    }

    #[inline(always)]
    pub fn get(&self, id: u16) -> Option<&Handler> {
        self.0.get(usize::from(id))?.get().map(|handler| &**handler)
    }
}
