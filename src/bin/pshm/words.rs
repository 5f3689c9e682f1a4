//! The words and tables that the reports share.

use std::fmt::{Display, Write};

use pshm::command::inspect::{Process, State};

use crate::output::harmless;

/// A name from another process, as text that a terminal will not act on.
pub fn shown(name: &[u8]) -> String {
    let chunks =
        name.utf8_chunks().map(|chunk| format!("{}{}", harmless(chunk.valid()), chunk.invalid().escape_ascii()));
    chunks.collect()
}

/// As `shown`, so that an empty name can be seen and typed.
pub fn title(name: &[u8]) -> String {
    if name.is_empty() { "\"\"".into() } else { shown(name) }
}

pub fn state(state: State) -> &'static str {
    match state {
        State::Absent => "absent",
        State::Running => "running",
        State::Waiting => "waiting",
        State::Stopped => "stopped",
        State::Left => "left",
        State::Dead => "dead",
    }
}

pub fn command(process: &Process) -> Option<String> {
    process.command.as_deref().map(shown)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Aligned columns, or nothing if there are no rows.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Option<String> {
    let rows = Vec::from_iter([headings.map(String::from)].into_iter().chain(rows));
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let mut line = String::new();
        row[..N - 1].iter().zip(widths).for_each(|(cell, width)| _ = write!(line, "{cell:width$}  "));
        if row[N - 1].is_empty() { format!("{}\n", line.trim_end()) } else { format!("{line}{}\n", row[N - 1]) }
    };
    (rows.len() > 1).then(|| rows.iter().map(line).collect())
}

pub fn paragraphs(parts: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(parts.into_iter().flatten()).join("\n")
}
