//! The functions of `pshm.h`, which cbindgen writes from this folder.
//!
//! Doc comments on `pub` items become the header's comments. Handles are `Option<&T>` or `Option<Box<T>>`, and
//! results go to `Option<&mut MaybeUninit<T>>`: C sees plain pointers, and NULL cannot be overlooked.
#![allow(non_camel_case_types, reason = "types have their C names")]
#![allow(clippy::missing_safety_doc, reason = "the header's first comment states what callers promise")]

pub(crate) mod boundary;
mod channel;
mod device;
pub(crate) mod error;
mod gpu;
mod job;
mod numbers;
mod store;
pub(crate) mod team;
