//! Timing a work: choosing a count, whole rounds, then single operations. Rank 0's clock decides.

use std::hint::black_box;
use std::ops::Range;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use pshm::Endpoint;

use super::error::Result;
use super::payloads::{Aligned, Payloads};

pub const DEFAULT_SIZES: [usize; 3] = [8, 1 << 10, 32 << 10];
const ROUNDS: usize = 5;
/// With calibration and sampling, a case takes about nine times this.
const ROUND_TIME: Duration = Duration::from_millis(30);
const MOST_GROWTH: f64 = 8.0;
const MOST_SAMPLES: u64 = 100_000;
pub const PERCENTILES: [(&str, f64); 3] = [("p50", 0.5), ("p99", 0.99), ("p999", 0.999)];

/// A work, ready to run.
pub struct Trial<'a> {
    /// Does this rank's part in some steps, and returns how many operations it saw end meanwhile.
    pub run: Box<dyn FnMut(Range<u64>) -> Result<u64> + 'a>,
    pub operations_per_step: u64,
    pub steps_per_sample: u64,
    /// Whether all is done when rank 0 is. If not, a round's time includes its closing barrier.
    pub ends_at_rank_0: bool,
    /// What each operation spends on purpose, and its time leaves out.
    pub untimed_nanos: f64,
    pub steps_done: u64,
    /// Checks what the step of this number has left, untimed, after each round.
    pub audit: Box<dyn FnMut(u64) -> Result<()> + 'a>,
    /// What rank 0 runs after each round, for comparison.
    pub memcpy: Option<Box<Trial<'a>>>,
}

/// Nanoseconds per operation.
pub struct Timing {
    /// Steps in a round.
    pub count: u64,
    pub median: f64,
    pub memcpy: Option<f64>,
    pub percentiles: [f64; PERCENTILES.len()],
}

impl<'a> Trial<'a> {
    pub fn new(run: impl FnMut(Range<u64>) -> Result<u64> + 'a) -> Self {
        Self {
            run: Box::new(run),
            operations_per_step: 1,
            steps_per_sample: 1,
            ends_at_rank_0: false,
            untimed_nanos: 0.0,
            steps_done: 0,
            audit: Box::new(|_| Ok(())),
            memcpy: None,
        }
    }

    /// A work whose every step is one operation.
    pub fn each_step(mut step: impl FnMut(u64) -> Result<()> + 'a) -> Self {
        Self::new(move |steps| steps.clone().try_for_each(&mut step).map(|()| steps.end - steps.start))
    }

    /// A plain copy between private buffers, to a place that is aligned as a window is.
    pub fn memcpy(bytes: usize) -> Self {
        let (payloads, mut copy) = (Payloads::new(bytes), Aligned::new(bytes));
        Self::each_step(move |step| {
            copy.copy_from_slice(payloads.get(0, step));
            black_box(copy.as_ptr());
            Ok(())
        })
    }

    fn time(&mut self, count: u64) -> Result<Duration> {
        let start = Instant::now();
        self.advance(count).map(|_| start.elapsed())
    }

    fn advance(&mut self, count: u64) -> Result<u64> {
        self.steps_done += count;
        (self.run)(self.steps_done - count..self.steps_done)
    }

    fn round(&mut self, endpoint: &Endpoint, count: u64) -> Result<Duration> {
        start_with_rank_0(endpoint)?;
        let start = Instant::now();
        let own_part = self.time(count)?;
        endpoint.barrier()?;
        let time = if self.ends_at_rank_0 { own_part } else { start.elapsed() };
        (self.audit)(self.steps_done - 1).map(|()| time)
    }

    /// The count that fills a round.
    fn calibrate(&mut self, endpoint: &Endpoint) -> Result<u64> {
        let mut count = 1;
        loop {
            // The faster of two, so that page faults or one lost time slice do not end the search early.
            let time = self.round(endpoint, count)?.min(self.round(endpoint, count)?);
            let time = Duration::from_nanos(as_rank_0_says(endpoint, time.as_nanos() as u64)?);
            count = (count as f64 * ROUND_TIME.div_duration_f64(time).min(MOST_GROWTH)).ceil() as u64;
            // A shorter round may be mostly the time that a large job's ranks take to wake.
            if time >= ROUND_TIME / 2 {
                return Ok(count);
            }
        }
    }

    fn percentiles(&mut self, endpoint: &Endpoint, count: u64) -> Result<[f64; PERCENTILES.len()]> {
        let batch = self.steps_per_sample.min(count);
        let samples = (count / batch).min(MOST_SAMPLES);
        let mut picoseconds = Histogram::<u32>::new_with_max(1 << 50, 3).expect("the bounds are valid");
        start_with_rank_0(endpoint)?;
        if endpoint.rank() == 0 {
            for _ in 0..samples {
                let start = Instant::now();
                let operations = self.advance(batch)?;
                // An earlier poll may have handled this batch too.
                if let Some(each) = (start.elapsed().as_nanos() as u64 * 1000).checked_div(operations) {
                    picoseconds.saturating_record(each);
                }
            }
        } else {
            self.advance(samples * batch)?;
        }
        endpoint.barrier()?;
        Ok(PERCENTILES
            .map(|(_, quantile)| picoseconds.value_at_quantile(quantile) as f64 / 1000.0 - self.untimed_nanos))
    }
}

pub fn measure(endpoint: &Endpoint, trial: &mut Trial, count: Option<u64>) -> Result<Timing> {
    let count = count.map_or_else(|| trial.calibrate(endpoint), Ok)?;
    let (mut rounds, mut copies) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        rounds.push(trial.round(endpoint, count)?);
        // No audit may compete with the copy for memory.
        endpoint.barrier()?;
        copies.extend(trial.memcpy.as_mut().map(|memcpy| memcpy.time(count)).transpose()?);
    }
    let per_step = |mut times: Vec<Duration>| {
        times.sort();
        times[ROUNDS / 2].as_nanos() as f64 / count as f64
    };
    let median = per_step(rounds) / trial.operations_per_step as f64 - trial.untimed_nanos;
    let memcpy = trial.memcpy.is_some().then(|| per_step(copies));
    Ok(Timing { count, median, memcpy, percentiles: trial.percentiles(endpoint, count)? })
}

/// After a barrier alone, others could start early, and rank 0 would handle their messages inside it, untimed.
fn start_with_rank_0(endpoint: &Endpoint) -> Result<()> {
    endpoint.barrier()?;
    as_rank_0_says(endpoint, 0).map(drop)
}

pub fn as_rank_0_says(endpoint: &Endpoint, mut word: u64) -> Result<u64> {
    endpoint.broadcast(0, std::slice::from_mut(&mut word))?;
    Ok(word)
}
