//! `pshm pub` and `pshm sub`: lines or files between a topic and the shell. The manual is docs/channels/using.md.

mod error;
mod folder;
mod options;
mod publish;
mod stop;
mod subscribe;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use error::Error;
pub use options::{Pub, Sub};

use crate::fail;

pub fn publish(options: &Pub) -> ExitCode {
    run("pub", || publish::run(options))
}

pub fn subscribe(options: &Sub) -> ExitCode {
    run("sub", || subscribe::run(options))
}

/// `body` has left the topic by the time that a signal takes effect.
fn run(name: &str, body: impl FnOnce() -> Result<(), Error>) -> ExitCode {
    stop::catch_signals();
    let outcome = body();
    stop::obey_signal().unwrap_or_else(|| match outcome {
        Ok(()) | Err(Error::Unread) => ExitCode::SUCCESS,
        Err(error) => fail(format_args!("pshm {name}: {error}"), error.status()),
    })
}

/// In one write, since other processes may share stderr.
fn warn(name: &str, message: impl Display) {
    _ = io::stderr().write_all(format!("pshm {name}: {message}\n").as_bytes());
}
