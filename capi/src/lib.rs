//! pshm's C libraries, written against its public API alone.
#![allow(unsafe_code)]

mod gasnet;
mod logging;
mod native;
