//! What all named objects share: how they are opened, their types and their initial values.

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_void};

use pshm::store::{Named, OfType};
use pshm::{Deadline, Error, Store};

use super::pshm_store;
use crate::native::boundary::{call_back, deadline, given, text};
use crate::native::error::{Failure, Result};

/// How to open a store or an object: create it, or fail with PSHM_ERR_EXISTS.
pub const PSHM_CREATE: c_int = 1;
/// Find it, whatever its size or length, or fail with PSHM_ERR_NOT_FOUND.
pub const PSHM_OPEN: c_int = 2;
/// Find it, or else create it. Of many that try at once, one creates it. An object must have the given length.
pub const PSHM_OPEN_OR_CREATE: c_int = 3;
/// As PSHM_OPEN, waiting for somebody to create it.
pub const PSHM_WAIT_FOR: c_int = 4;

/// A type's identity, which all who open an object must agree on. Rust's numbers are called "u8" to "f64".
#[repr(C)]
pub struct pshm_type {
    /// Up to 255 bytes of UTF-8.
    pub name: *const c_char,
    pub size: usize,
    /// A power of two of up to 4,096 that divides the size.
    pub alignment: usize,
    /// Zeros, for a later release.
    pub reserved: [u64; 2],
}

impl pshm_type {
    /// It also checks the reserved field.
    ///
    /// # Safety
    /// As for [`text`], of the name.
    pub(crate) unsafe fn name<'a>(&self) -> Result<&'a str> {
        if self.reserved != [0; 2] {
            return Err(Failure::Argument { name: "the type", expected: "zeros in its reserved field" });
        }
        // SAFETY: the caller's promise.
        unsafe { text(self.name, "the type's name") }
    }

    /// # Safety
    /// As for [`text`], of the name.
    pub(super) unsafe fn of<'a>(&self, store: &'a Store) -> Result<OfType<'a>> {
        // SAFETY: the caller's promise.
        Ok(store.of_type(unsafe { self.name() }?, self.size, self.alignment)?)
    }
}

/// Sets one zeroed value of a new object, while others who open it wait. NULL leaves the zeros.
/// If it returns false, nothing is created and the call fails with PSHM_ERR_ARGUMENT.
pub type pshm_initializer =
    Option<unsafe extern "C" fn(value: *mut c_void, index: usize, context: *mut c_void) -> bool>;

/// # Safety
/// `initializer` must accept `context`, and a value of this size.
pub(super) unsafe fn initialize(
    initializer: pshm_initializer,
    context: *mut c_void,
    index: usize,
    value: &mut [u8],
) -> Result<()> {
    // SAFETY: the caller's promise.
    let is_set = initializer.is_none_or(|set| call_back(|| unsafe { set(value.as_mut_ptr().cast(), index, context) }));
    is_set.then_some(()).ok_or(Failure::Argument { name: "the initial value", expected: "initialize to return true" })
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum How {
    Create,
    Open,
    OpenOrCreate,
    WaitFor,
}

impl How {
    pub(super) fn new(how: c_int) -> Result<Self> {
        match how {
            PSHM_CREATE => Ok(Self::Create),
            PSHM_OPEN => Ok(Self::Open),
            PSHM_OPEN_OR_CREATE => Ok(Self::OpenOrCreate),
            PSHM_WAIT_FOR => Ok(Self::WaitFor),
            _ => Err(Failure::Argument {
                name: "how",
                expected: "PSHM_CREATE, PSHM_OPEN, PSHM_OPEN_OR_CREATE or PSHM_WAIT_FOR",
            }),
        }
    }
}

/// The checked arguments of a call that opens an object.
pub(super) struct Opening<'a> {
    store: Cow<'a, Store>,
    how: How,
    pub(super) name: &'a str,
    pub(super) deadline: Deadline,
}

impl<'a> Opening<'a> {
    /// # Safety
    /// As for [`text`].
    pub(super) unsafe fn new(
        store: Option<&'a pshm_store>,
        how: c_int,
        name: *const c_char,
        timeout: i64,
    ) -> Result<Self> {
        let (store, how) = (&given(store, "store")?.0, How::new(how)?);
        let store = if how == How::Create { Cow::Owned(store.only_new()) } else { Cow::Borrowed(store) };
        // SAFETY: the caller's promise.
        Ok(Self { store, how, name: unsafe { text(name, "name") }?, deadline: deadline(timeout)? })
    }

    /// For a kind without values.
    pub(super) fn untyped<H: Named>(&self, construct: impl FnOnce(&Store) -> pshm::Result<H>) -> Result<H> {
        self.choose(&*self.store, Store::find_by, Store::wait_for_by, |store| Ok(construct(store)?))
    }

    /// Without a type, the values are Rust's `()`.
    ///
    /// # Safety
    /// As for [`text`], of the type's name.
    pub(super) unsafe fn of_type(&self, of: Option<&pshm_type>) -> Result<OfType<'_>> {
        let Some(of) = of else { return Ok(self.store.of_type("()", 0, 1)?) };
        // SAFETY: the caller's promise.
        unsafe { of.of(&self.store) }
    }

    /// Takes the way that `how` names.
    pub(super) fn choose<S, H>(
        &self,
        source: S,
        find: impl FnOnce(S, &str, Deadline) -> pshm::Result<Option<H>>,
        wait_for: impl FnOnce(S, &str, Deadline) -> pshm::Result<H>,
        construct: impl FnOnce(S) -> Result<H>,
    ) -> Result<H> {
        let Self { name, deadline, .. } = *self;
        match self.how {
            How::Create | How::OpenOrCreate => construct(source),
            How::Open => Ok(find(source, name, deadline)?.ok_or_else(|| Error::NotFound { name: name.into() })?),
            How::WaitFor => Ok(wait_for(source, name, deadline)?),
        }
    }
}
