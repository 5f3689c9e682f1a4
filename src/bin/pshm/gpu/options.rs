//! The command lines.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::time::Duration;

use super::pool::Pool;
use crate::values::parse_timeout;

/// What a pool can have.
const MAX_GPUS: usize = 64;

#[derive(Debug, clap::Args)]
pub struct Run {
    #[command(flatten)]
    pub pool: Pool,

    /// The pool's GPUs, as ordinals, ranges or UUIDs [default: the pool's, or else all]
    #[arg(long, value_name = "0-3,6", value_parser = parse_gpus, allow_negative_numbers = true)]
    pub gpus: Option<Gpus>,

    /// How many commands may run on each GPU [default: the pool's, or else 1]
    #[arg(long, value_name = "N", value_parser = parse_positive, allow_negative_numbers = true)]
    pub tokens: Option<usize>,

    /// How many different GPUs the command gets, all at once
    #[arg(long, value_name = "N", value_parser = parse_positive, default_value = "1", allow_negative_numbers = true)]
    pub count: usize,

    /// Higher goes first, and equals go in order of arrival
    #[arg(long, value_name = "N", value_parser = parse_priority, default_value = "0", allow_negative_numbers = true)]
    pub priority: i32,

    /// Wait for GPUs with this much memory free, such as 20G
    #[arg(long, value_name = "SIZE", value_parser = parse_size, allow_hyphen_values = true)]
    pub min_free: Option<u64>,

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
    #[arg(long = "token")]
    pub tokens: Vec<usize>,
    #[arg(value_parser = parse_timeout)]
    pub timeout: Duration,
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

/// An alias, since clap takes a field of type `Vec` for an option that repeats.
type Gpus = Vec<String>;

fn parse_gpus(text: &str) -> Result<Gpus, String> {
    let gpus = text.split(',').map(|part| expand(part.trim())).collect::<Result<Vec<_>, _>>()?.concat();
    let mut seen = BTreeSet::new();
    for gpu in &gpus {
        let is_plain = gpu.chars().all(|c| c.is_ascii_alphanumeric() || "-/".contains(c));
        if !is_plain || !gpu.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(format!(
                "{gpu:?} is no GPU; give ordinals, ranges or UUIDs with commas between them, such as 0-3,6"
            ));
        }
        if !seen.insert(gpu.trim_start_matches('0').to_ascii_lowercase()) {
            return Err(format!("GPU {gpu} is named twice; to run more on each GPU, use --tokens"));
        }
    }
    Ok(gpus)
}

/// The ordinals of a range, or else the one name.
fn expand(part: &str) -> Result<Gpus, String> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let ends = part.split_once('-').map(|(first, last)| (first.trim(), last.trim()));
    let Some((first, last)) = ends.filter(|(first, last)| is_number(first) && (is_number(last) || last.is_empty()))
    else {
        return Ok(vec![part.to_owned()]);
    };
    match (first.parse::<usize>(), last.parse::<usize>()) {
        (Ok(first), Ok(last)) if first <= last && last - first < MAX_GPUS => {
            Ok((first..=last).map(|ordinal| ordinal.to_string()).collect())
        }
        _ => Err(format!("{part} is no range of 1 to {MAX_GPUS} GPUs; give both ends, the lower first, such as 0-3")),
    }
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = crate::values::parse_size(text);
    // 0.5 lacks its unit, and must not pass for 0.
    let least = text.contains(|c| matches!(c, '1'..='9')).into();
    bytes.map(|bytes| bytes.max(least) as u64).ok_or("give a size such as 20G or \"512 MiB\"")
}

fn parse_priority(text: &str) -> Result<i32, &'static str> {
    text.parse().or(Err("give a whole number of 32 bits, such as 5 or -1"))
}

fn parse_positive(text: &str) -> Result<usize, &'static str> {
    text.parse().map(NonZeroUsize::get).or(Err("give a whole number of 1 or more"))
}
