//! `pshm._native`, on which the package's Python code stands. `pshm/_native.pyi` describes it.

mod channel;
mod dlpack;
mod error;
mod memory;
mod operation;
mod sample;
mod store;
mod team;
mod tokens;
mod wait;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        channel::{Call, End, Notifier, new_queue_file},
        dlpack::Stream,
        memory::{Memory, View, is_plain},
        operation::{Bell, Operation},
        sample::{Loan, Sample},
        store::{Mutex, Store},
        team::Team,
        tokens::Task,
    };
}
