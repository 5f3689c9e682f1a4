//! Printing, for terminals and scripts alike.

use std::io::{self, ErrorKind, Write};

/// Prints whole lines in one write, since many processes may share a terminal or a file.
pub fn print(text: &str) -> io::Result<()> {
    unless_unread(io::stdout().write_all(text.as_bytes()))
}

/// A reader that has gone, as `head` does, is no failure.
pub fn unless_unread(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|cause| if cause.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(cause) })
}

/// Escapes what a terminal would act on: control characters, and those that reorder or hide text.
pub fn harmless(text: &str) -> String {
    text.chars().map(|c| if "'\"\\".contains(c) { c.to_string() } else { c.escape_debug().to_string() }).collect()
}
