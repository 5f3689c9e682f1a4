//! The command line, and the cases that it asks for.

use clap::ValueEnum;

use super::error::{self, Error};
use super::measure::DEFAULT_SIZES;
use super::work::{Case, Work};
use crate::run::parse_ranks;

const LONG_SIZES: [usize; 2] = [1 << 20, 64 << 20];
/// A default size is left out if one operation would move more, so that large jobs end soon too.
const MOST_DEFAULT_TRAFFIC: usize = 256 << 20;
/// Days of work, and far from overflowing a count of messages.
const MOST_STEPS: usize = 1 << 40;

/// What to measure, and how.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// What to measure [default: all that needs no GPU]
    work: Option<Work>,

    /// The number of ranks, 1 to 1024 [default: 2]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks, allow_negative_numbers = true)]
    pub ranks: Option<usize>,

    /// The payload's size, such as 8, 64k or "2 MiB" [default: 8, 1k and 32k]
    #[arg(long, value_name = "B", value_parser = parse_bytes, allow_hyphen_values = true)]
    bytes: Option<usize>,

    /// Steps in each round [default: as many as fill a short time]
    #[arg(long, value_name = "C", value_parser = parse_count, allow_hyphen_values = true)]
    pub count: Option<u64>,

    /// Send plain messages instead of active messages
    #[arg(long)]
    plain: bool,

    /// Send plain messages, and receive them in batches
    #[arg(long)]
    batch: bool,

    /// Let a second thread use each endpoint, in pingpong or stream
    #[arg(long, value_name = "HOW", ignore_case = true)]
    pub other_thread: Option<OtherThread>,

    /// In topic or call, let each side fall asleep before every sample
    #[arg(long)]
    asleep: bool,

    /// In gpuhandover or gpuframe, use a simulated GPU
    #[arg(long)]
    simulate: bool,

    /// Print one JSON object a line instead of a table
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OtherThread {
    /// It runs a few steps of the work first, and ends
    Used,
    /// The progress thread runs throughout
    Progress,
}

impl Options {
    /// The cases to run in a job of `ranks`.
    pub fn cases(&self, ranks: usize) -> error::Result<Vec<Case>> {
        if let Some(asked) = self.ranks.filter(|&asked| asked != ranks) {
            return Err(Error::Usage(format!("-n is {asked}, but the launcher started {ranks} ranks; drop -n")));
        }
        // In the other works a ledger would have two writers at once.
        if self.other_thread.is_some() && !(matches!(self.work, Some(Work::Pingpong | Work::Stream)) && ranks > 1) {
            return Err(Error::Usage(
                "--other-thread is for pingpong and stream with 2 ranks or more; name one".into(),
            ));
        }
        if self.asleep && !(matches!(self.work, Some(Work::Topic | Work::Call)) && ranks > 1) {
            return Err(Error::Usage("--asleep is for topic and call with 2 ranks or more; name one".into()));
        }
        if self.simulate && !self.work.is_some_and(Work::needs_gpu) {
            return Err(Error::Usage("--simulate is for gpuhandover and gpuframe; name one".into()));
        }
        let works = if self.work.is_some() { self.work.as_slice() } else { Work::value_variants() };
        let cases = works.iter().filter(|work| self.work.is_some() || !work.needs_gpu()).flat_map(|&work| {
            let plain = (self.plain || self.batch) && work.sends_messages() && !matches!(work, Work::Threads);
            self.sizes(work, ranks).into_iter().map(move |bytes| Case {
                work,
                bytes,
                plain,
                in_batches: plain && self.batch,
                asleep: self.asleep,
                is_simulated: self.simulate,
            })
        });
        cases.map(|case| case.check(ranks).map(|()| case)).collect()
    }

    fn sizes(&self, work: Work, ranks: usize) -> Vec<usize> {
        match (work.payloads_per_operation(ranks), self.bytes) {
            (0, _) => vec![0],
            (_, Some(bytes)) => vec![bytes],
            (_, None) if matches!(work, Work::Bulk | Work::Handover) => LONG_SIZES.into(),
            (_, None) if work.needs_gpu() => vec![6 << 20],
            (_, None) if matches!(work, Work::Fanout) => vec![4 << 10, 64 << 20],
            (_, None) if matches!(work, Work::Mixed) => vec![32 << 10],
            (_, None) if matches!(work, Work::Duplex | Work::Threads) => vec![8],
            (copies, None) => {
                DEFAULT_SIZES.into_iter().filter(|bytes| bytes * copies <= MOST_DEFAULT_TRAFFIC).collect()
            }
        }
    }
}

fn parse_bytes(text: &str) -> Result<usize, &'static str> {
    crate::values::parse_size(text).ok_or("give a size of 0 or more, such as 8, 64k or \"2 MiB\"")
}

fn parse_count(text: &str) -> Result<u64, &'static str> {
    match pshm::command::parse_count(text) {
        Some(count @ 1..=MOST_STEPS) => Ok(count as u64),
        _ => Err("give a whole number from 1 to 2^40, such as 1000 or 1e6"),
    }
}
