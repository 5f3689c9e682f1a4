//! The command lines.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::time::Duration;

use super::pool::Pool;
use crate::values::parse_timeout;

#[derive(Debug, clap::Args)]
pub struct Run {
    #[command(flatten)]
    pub pool: Pool,

    /// The pool's GPUs, as ordinals or UUIDs [default: the pool's, or else all]
    #[arg(long, value_name = "0,1", value_parser = parse_gpus, allow_negative_numbers = true)]
    pub gpus: Option<Gpus>,

    /// How many commands may run on each GPU [default: the pool's, or else 1]
    #[arg(long, value_name = "N", value_parser = parse_tokens, allow_negative_numbers = true)]
    pub tokens: Option<usize>,

    /// Give up waiting for a GPU after this long, such as 30, 500ms or 2min
    #[arg(long, value_name = "T", value_parser = parse_timeout, default_value = "never", allow_negative_numbers = true)]
    pub timeout: Duration,

    /// The program and its arguments, passed on as they are
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Debug, clap::Args)]
pub struct Status {
    #[command(flatten)]
    pub pool: Pool,

    /// Print one JSON object a line instead of a table
    #[arg(long)]
    pub json: bool,
}

/// What the wrapper tells its guard.
#[derive(Debug, clap::Args)]
pub struct Guard {
    #[command(flatten)]
    pub pool: Pool,
    pub token: usize,
    #[arg(value_parser = parse_timeout)]
    pub timeout: Duration,
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

/// An alias, since clap takes a field of type `Vec` for an option that repeats.
type Gpus = Vec<String>;

fn parse_gpus(text: &str) -> Result<Gpus, String> {
    let gpus: Gpus = text.split(',').map(|gpu| gpu.trim().to_owned()).collect();
    let mut seen = BTreeSet::new();
    for gpu in &gpus {
        let is_plain = gpu.chars().all(|c| c.is_ascii_alphanumeric() || "-/".contains(c));
        if !is_plain || !gpu.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(format!("{gpu:?} is no GPU; give ordinals or UUIDs with commas between them, such as 0,1"));
        }
        if !seen.insert(gpu.trim_start_matches('0').to_ascii_lowercase()) {
            return Err(format!("GPU {gpu} is named twice; to run more on each GPU, use --tokens"));
        }
    }
    Ok(gpus)
}

fn parse_tokens(text: &str) -> Result<usize, &'static str> {
    text.parse().map(NonZeroUsize::get).or(Err("give a whole number of 1 or more"))
}
