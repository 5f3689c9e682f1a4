//! The command line. Its short flags are those of GPUSync's `gpuspin`.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::error::{Error, Result};

/// Ten years, which no clock overflows on.
const MOST_SECONDS: f64 = 10.0 * 365.0 * 86_400.0;
/// How often a store can be open at once.
pub const MOST_TASKS: usize = 1024;

/// One periodic task.
#[derive(Debug, Clone, clap::Args)]
#[command(allow_negative_numbers = true, args_override_self = true)]
pub struct Options {
    /// WCET PERIOD DURATION, or with -g, WCET GPU_WCET PERIOD DURATION: milliseconds, DURATION in seconds
    #[arg(value_name = "TIME")]
    times: Vec<String>,

    /// Use this GPU partition
    #[arg(short = 'g', value_name = "N")]
    pub partition: Option<usize>,
    /// GPUs per partition [default: all]
    #[arg(short = 'y', value_name = "N", value_parser = within(1..=64))]
    pub partition_size: Option<usize>,
    /// Tokens per GPU [default: 2]
    #[arg(short = 'r', value_name = "N", value_parser = within(1..=MOST_TASKS))]
    pub tokens_per_gpu: Option<usize>,
    /// Token mode: 0 IKGLP, 1 work-conserving IKGLP, 2 k-FMLP, 3 RGEM [default: 0]
    #[arg(short = 'G', value_name = "N", value_parser = within(0..=3))]
    pub mode: Option<usize>,
    /// Lift the limit on the length of a token's FIFO
    #[arg(short = 'F')]
    pub relaxed: bool,
    /// Choose tokens by affinity
    #[arg(short = 'a')]
    pub affinity: bool,
    /// Copy engines, 1 or 2 [default: 2]
    #[arg(short = 'C', value_name = "N", value_parser = within(1..=2))]
    pub copy_engines: Option<usize>,
    /// Engine order: 0 FIFO, 1 priority [default: 0]
    #[arg(short = 'E', value_name = "N", value_parser = within(0..=1))]
    pub engine_order: Option<usize>,
    /// Take a migration's two engine locks as a group
    #[arg(short = 'd')]
    pub group_locks: bool,
    /// The size of a copy's chunks
    #[arg(short = 'Z', value_name = "KiB", default_value = "2048", value_parser = kibibytes(1))]
    pub chunk_bytes: usize,
    /// What each job copies in
    #[arg(short = 'S', value_name = "KiB", default_value = "0", value_parser = kibibytes(0))]
    pub bytes_in: usize,
    /// What each job copies out
    #[arg(short = 'R', value_name = "KiB", default_value = "0", value_parser = kibibytes(0))]
    pub bytes_out: usize,
    /// The state that follows the task from GPU to GPU
    #[arg(short = 'T', value_name = "KiB", default_value = "0", value_parser = kibibytes(0))]
    pub state_bytes: usize,
    /// Migrate through the host
    #[arg(short = 'M')]
    pub through_host: bool,
    /// Spin, not block, on the GPU
    #[arg(short = 'x')]
    pub spinning: bool,
    /// The number of tasks that start together; one task's giving it is enough
    #[arg(short = 'm', value_name = "N", value_parser = within(1..=MOST_TASKS))]
    pub tasks: Option<usize>,
    /// Start together, once -m tasks wait
    #[arg(short = 'w')]
    pub start_together: bool,
    /// Scale CPU and GPU time
    #[arg(short = 's', value_name = "X", default_value = "1", value_parser = scale)]
    scale: f64,
    /// Use only the pool: no tokens or engine locks
    #[arg(short = 'N')]
    pool_only: bool,
    /// As -N, under SCHED_FIFO
    #[arg(short = 'I')]
    pub sched_fifo: bool,
    /// Priority: 1 to 511, lower is more urgent; with -I, 1 to 99, higher is [default: the job's deadline]
    #[arg(short = 'q', value_name = "N", value_parser = within(1..=511))]
    pub priority: Option<usize>,
    /// Pin to this cluster of CPUs
    #[arg(short = 'p', value_name = "N")]
    pub cluster: Option<usize>,
    /// CPUs per cluster, and the m of the token modes
    #[arg(short = 'z', value_name = "N", value_parser = within(1..=1024))]
    pub cluster_size: Option<usize>,
    /// Count the jobs that take more CPU time than this
    #[arg(short = 'b', value_name = "MS", value_parser = milliseconds)]
    pub budget: Option<Duration>,
    /// Measure the spin loop's accuracy, and exit
    #[arg(short = 'l')]
    pub calibrate: bool,
    /// Task class: no effect without a patched kernel
    #[arg(short = 'c', value_name = "CLASS")]
    class: Option<String>,
    /// Budget enforcement: no effect without a patched kernel
    #[arg(short = 'e')]
    enforce: bool,
    /// Budget signals: no effect without a patched kernel
    #[arg(short = 'i')]
    budget_signals: bool,
    /// No effect
    #[arg(short = 'o', value_name = "N")]
    column: Option<String>,

    /// Use this many simulated GPUs instead of real ones
    #[arg(long, value_name = "N", value_parser = within(1..=64))]
    pub simulate: Option<usize>,
    /// Add this task to a Chrome trace, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub timeline: Option<PathBuf>,
    /// Print the report as one JSON object
    #[arg(long)]
    pub json: bool,
    /// The store in which tasks meet, by name or path [default: gpuspin-UID]
    #[arg(long, value_name = "NAME")]
    pub store: Option<OsString>,
    /// How long -w waits for the other tasks
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub start_timeout: Duration,
}

/// A task's times, already scaled.
#[derive(Clone, Copy)]
pub struct Times {
    pub cpu: Duration,
    pub gpu: Duration,
    pub period: Duration,
    pub duration: Duration,
}

impl Options {
    pub fn is_pool_only(&self) -> bool {
        self.pool_only || self.sched_fifo
    }

    pub fn times(&self) -> Result<Times> {
        let (cpu, gpu, period, duration) = match (self.partition, &self.times[..]) {
            (None, [cpu, period, duration]) => (cpu, "0", period, duration),
            (Some(_), [cpu, gpu, period, duration]) => (cpu, gpu.as_str(), period, duration),
            _ => {
                return Err(Error::Usage(
                    "give WCET PERIOD DURATION, or with -g, WCET GPU_WCET PERIOD DURATION".into(),
                ));
            }
        };
        let bad = |name: &str, text: &str, remedy: &str| Error::Usage(format!("{name} is {text}; {remedy}"));
        let above_zero = |name, text: &str, parse: fn(&str) -> Parsed<Duration>| match parse(text) {
            Ok(Duration::ZERO) => Err(bad(name, text, "give a time above 0")),
            parsed => parsed.map_err(|remedy| bad(name, text, &remedy)),
        };
        let limit = above_zero("PERIOD", period, milliseconds)?;
        let scaled = |name, text: &str| match milliseconds(text).map_err(|remedy| bad(name, text, &remedy))? {
            time if time > limit => Err(bad(name, text, &format!("give at most PERIOD, which is {period}"))),
            time => from_seconds(time.as_secs_f64() * self.scale)
                .ok_or_else(|| Error::Usage(format!("-s makes {name} longer than ten years; give a smaller scale"))),
        };
        let duration = above_zero("DURATION", duration, seconds)?;
        Ok(Times { cpu: scaled("WCET", cpu)?, gpu: scaled("GPU_WCET", gpu)?, period: limit, duration })
    }

    /// One line for each flag that is accepted and does nothing.
    pub fn notes(&self) -> impl Iterator<Item = &'static str> {
        let notes = [
            (self.class.is_some(), "-c needs a patched kernel: the task gets no real-time class"),
            (self.enforce, "-e needs a patched kernel: budgets are not enforced; -b counts overruns"),
            (self.budget_signals, "-i needs a patched kernel: an overrun raises no signal; -b counts overruns"),
            (self.column.is_some(), "-o has no effect: no column of execution times is read"),
            (self.tasks.is_some() && !self.start_together, "-m has no effect without -w: this task starts at once"),
        ];
        notes.into_iter().filter_map(|(is_given, note)| is_given.then_some(note))
    }
}

/// A value, or else what to give instead.
type Parsed<T> = std::result::Result<T, String>;

fn within(range: RangeInclusive<usize>) -> impl Fn(&str) -> Parsed<usize> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("give a whole number from {} to {}", range.start(), range.end()))
    }
}

fn kibibytes(least: usize) -> impl Fn(&str) -> Parsed<usize> + Clone {
    move |text| Ok(within(least..=isize::MAX as usize >> 10)(text)? << 10)
}

fn scale(text: &str) -> Parsed<f64> {
    text.parse().ok().filter(|scale| (0.0..f64::INFINITY).contains(scale)).ok_or("give a number of 0 or more".into())
}

fn milliseconds(text: &str) -> Parsed<Duration> {
    let time = text.parse().ok().and_then(|count: f64| from_seconds(count / 1e3));
    time.ok_or("give milliseconds, from 0 to ten years' worth".into())
}

fn seconds(text: &str) -> Parsed<Duration> {
    text.parse().ok().and_then(from_seconds).ok_or("give seconds, from 0 to ten years' worth".into())
}

fn from_seconds(count: f64) -> Option<Duration> {
    (0.0..=MOST_SECONDS).contains(&count).then(|| Duration::from_secs_f64(count.abs()))
}
