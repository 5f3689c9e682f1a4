//! Rank 0's output: progress on a terminal, and a table or JSON.

use std::io::{self, ErrorKind, Write};

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use super::error::{Result, cannot};
use super::measure::{PERCENTILES, Timing};
use super::memory::Memory;
use super::work::Case;

const HEADINGS: [&str; 11] =
    ["work", "ranks", "bytes", "ns/op", "p50", "p99", "p99.9", "messages/s", "bandwidth/s", "memory", "memcpy_ns"];
const WIDTHS: [usize; 10] = [5, 7, 11, 11, 11, 11, 13, 11, 10, 11];

pub struct Row {
    pub case: Case,
    pub ranks: usize,
    pub timing: Timing,
    pub memory: Option<Memory>,
}

impl Row {
    fn messages_per_second(&self) -> f64 {
        self.case.work.payloads_per_operation(self.ranks) as f64 * 1e9 / self.timing.median
    }

    fn bytes_per_second(&self) -> f64 {
        self.messages_per_second() * self.case.mean_bytes() as f64
    }

    fn memory_bytes(&self) -> Option<u64> {
        self.memory.as_ref().map(|memory| memory.segment + memory.page_tables)
    }

    fn to_json(&self) -> String {
        let mut object = json!({
            "work": self.case.work.to_string(),
            "ranks": self.ranks,
            "bytes": self.case.bytes,
            "plain": self.case.plain,
            "batch": self.case.in_batches,
            "asleep": self.case.asleep,
            "simulated": self.case.is_simulated,
            "count": self.timing.count,
            "ns_per_op": self.timing.median,
            "memcpy_ns": self.timing.memcpy,
            "messages_per_second": self.messages_per_second(),
            "bytes_per_second": self.bytes_per_second(),
            "segment_bytes": self.memory.as_ref().map(|memory| memory.segment),
            "page_table_bytes": self.memory.as_ref().map(|memory| memory.page_tables),
            "memory_bytes": self.memory_bytes(),
        });
        for ((name, _), nanoseconds) in PERCENTILES.iter().zip(self.timing.percentiles) {
            object[format!("{name}_ns")] = nanoseconds.into();
        }
        object.to_string()
    }

    fn to_cells(&self) -> Vec<String> {
        let or_dash = |value: Option<u64>, show: fn(u64) -> String| value.filter(|&it| it > 0).map_or("-".into(), show);
        let size = |bytes| HumanBytes(bytes).to_string();
        let mut cells = vec![self.case.work.to_string(), self.ranks.to_string(), self.case.bytes.to_string()];
        cells.extend([self.timing.median].into_iter().chain(self.timing.percentiles).map(|time| format!("{time:.1}")));
        cells.push(or_dash(Some(self.messages_per_second() as u64), |count| HumanCount(count).to_string()));
        cells.push(or_dash(Some(self.bytes_per_second() as u64), size));
        cells.push(or_dash(self.memory_bytes(), size));
        cells.push(self.timing.memcpy.map_or("-".into(), |time| format!("{time:.1}")));
        if self.case.is_simulated {
            cells[0] += " (simulated)";
        }
        cells
    }
}

pub struct Report {
    json: bool,
    /// Hidden unless stderr is a terminal. It has no thread, so it is never drawn during a round.
    progress: ProgressBar,
}

impl Report {
    pub fn new(json: bool, rows: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}").expect("the template is valid");
        Self { json, progress: ProgressBar::new(rows as u64).with_style(style).with_finish(ProgressFinish::AndClear) }
    }

    pub fn announce(&self, case: Case) {
        self.progress.set_message(format!("{}, {} bytes", case.work, case.bytes));
    }

    /// Returns whether anybody still reads the output.
    pub fn add(&self, row: &Row) -> Result<bool> {
        let text = match (self.json, self.progress.position()) {
            (true, _) => row.to_json(),
            (false, 0) => format!("{}\n{}", align(&HEADINGS), align(&row.to_cells())),
            (false, _) => align(&row.to_cells()),
        };
        self.progress.inc(1);
        match self.progress.suspend(|| writeln!(io::stdout(), "{text}")) {
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(false),
            written => written.map(|()| true).map_err(cannot("write the results")),
        }
    }
}

fn align(cells: &[impl AsRef<str>]) -> String {
    let figures = cells[1..].iter().zip(WIDTHS).map(|(cell, width)| format!(" {:>width$}", cell.as_ref()));
    format!("{:9}{}", cells[0].as_ref(), figures.collect::<String>())
}
