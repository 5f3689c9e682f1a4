//! What deaths, idleness, many ranks and new buffers cost:
//! `cargo bench --bench faults [-- death|token|idle|crowd|poll|buffer]`.
//!
//! The program starts itself as the ranks. Each prints its figures, and then waits for its input to close.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, hint, io, process, thread};

use nix::time::ClockId;
use pshm::gpu::Partition;
use pshm::{Endpoint, Error, Store};

#[path = "../src/bin/pshm/bench/usage.rs"]
mod usage;

const ROLE: &str = "BENCH_ROLE";

fn main() -> pshm::Result<()> {
    if let Ok(role) = env::var(ROLE) {
        return be_a_rank(&role);
    }
    let chosen: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let benchmarks: [(&str, fn()); 6] =
        [("death", death), ("token", token), ("idle", idle), ("crowd", crowd), ("poll", poll), ("buffer", buffer)];
    for (name, benchmark) in benchmarks {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            benchmark();
        }
    }
    Ok(())
}

fn death() {
    for (ranks, role) in [(2, "wait"), (64, "wait"), (2, "wait-large"), (64, "wait-large")] {
        let memory = if role == "wait" { "" } else { " of 2 GiB" };
        report_kills(&format!("a kill{memory} reaches all of {ranks} ranks"), ranks, role);
    }
}

fn token() {
    report_kills("a waiter has a killed holder's GPU token", 2, "token");
}

fn report_kills(what: &str, ranks: usize, role: &str) {
    let mut slowest: Vec<_> = (0..9).map(|_| time_to_hear_of_a_kill(ranks, role) * 1e3).collect();
    slowest.sort_by(f64::total_cmp);
    println!("{what}: median {:.2} ms, worst {:.2} ms", slowest[4], slowest[8]);
}

fn time_to_hear_of_a_kill(ranks: usize, role: &str) -> f64 {
    let mut job = Job::start(ranks, role);
    job.figures(0);
    thread::sleep(Duration::from_millis(50));
    let killed = seconds(ClockId::CLOCK_MONOTONIC);
    job.0[0].kill().expect("a living rank");
    // Reading at once would compete with the ranks.
    thread::sleep(Duration::from_millis(100));
    job.figures(1).into_iter().fold(0.0, f64::max) - killed
}

fn idle() {
    for (ranks, role, what) in [(2, "idle", "idle"), (64, "idle", "idle"), (2, "trickle", "with a message every 10 ms")]
    {
        let most = Job::start(ranks, role).figures(1).into_iter().fold(0.0, f64::max);
        println!("one of {ranks} ranks, {what}: {:.3}% of a core", most * 100.0);
    }
}

fn crowd() {
    let start = Instant::now();
    let bytes: f64 = Job::start(512, "barrier").figures(0).iter().sum();
    println!("512 ranks start, join, pass a barrier and leave: {:.2?}, {:.0} MiB", start.elapsed(), bytes / 1048576.0);
}

fn poll() {
    for ranks in [32, 320, 32, 320] {
        println!(
            "an empty poll, after hearing from all of {ranks} ranks: {:.1} ns",
            Job::start(ranks, "poll").figures(0)[0] * 1e9
        );
    }
}

fn buffer() {
    for _ in 0..3 {
        let [shared, plain] = ["shared", "plain"].map(|role| Job::start(2, role).figures(0)[0] * 1e6);
        println!("6 MiB are written, sent and read: {shared:.0} µs in a new shared buffer, {plain:.0} µs by `send`");
    }
}

fn be_a_rank(role: &str) -> pshm::Result<()> {
    let endpoint = Endpoint::builder().on_request(0, |request| request.reply(0).send()).on_reply(0, |_| ()).join()?;
    let is_first = endpoint.rank() == 0;
    let _ballast = hint::black_box(vec![1_u8; if role == "wait-large" && is_first { 2 << 30 } else { 0 }]);
    endpoint.barrier()?;
    let figure = match role {
        "wait" | "wait-large" => {
            println!("0");
            assert_eq!(endpoint.wait_until(|| false), Err(Error::Died { rank: 0 }));
            let told = seconds(ClockId::CLOCK_MONOTONIC);
            thread::sleep(Duration::from_millis(50));
            told
        }
        "token" => inherit_a_token(&endpoint)?,
        "idle" | "trickle" => share_of_a_core(&endpoint, role == "trickle" && is_first)?,
        "poll" => empty_poll(&endpoint)?,
        "shared" | "plain" => pass_frames(&endpoint, role == "shared")?,
        _ => (usage::page_table_bytes().unwrap_or(0) + usage::segment_bytes().filter(|_| is_first).unwrap_or(0)) as f64,
    };
    println!("{figure}");
    io::stdin().read_to_end(&mut Vec::new()).expect("input");
    Ok(())
}

/// Rank 0 holds the token until it is killed.
fn inherit_a_token(endpoint: &Endpoint) -> pshm::Result<f64> {
    let name = env::var("PSHM_JOB").expect("a job");
    let store = Store::options().temporary(true).open_or_create(&name, 1 << 20)?;
    let mut task = Partition::options().gpus(["0"]).tokens_per_gpu(1).open(&store, "gpus")?.task("bench");
    let held = (endpoint.rank() == 0).then(|| task.acquire()).transpose()?;
    endpoint.barrier()?;
    Store::remove(name)?;
    println!("0");
    if held.is_some() {
        endpoint.wait_until(|| false)?;
    }
    drop(held);
    assert!(task.acquire()?.last_holder_died());
    Ok(seconds(ClockId::CLOCK_MONOTONIC))
}

fn share_of_a_core(endpoint: &Endpoint, sends: bool) -> pshm::Result<f64> {
    const SPAN: Duration = Duration::from_secs(5);
    let (end, before) = (Instant::now() + SPAN, seconds(ClockId::CLOCK_PROCESS_CPUTIME_ID));
    while sends && Instant::now() < end {
        endpoint.request(1, 0).send()?;
        thread::sleep(Duration::from_millis(10));
        endpoint.poll()?;
    }
    assert_eq!(endpoint.wait_on_by(&[], end, || false), Err(Error::TimedOut));
    Ok((seconds(ClockId::CLOCK_PROCESS_CPUTIME_ID) - before) / SPAN.as_secs_f64())
}

fn empty_poll(endpoint: &Endpoint) -> pshm::Result<f64> {
    const POLLS: u32 = 2_000_000;
    endpoint.request(0, 0).send()?;
    endpoint.barrier()?;
    let mut best = f64::MAX;
    for _ in 0..if endpoint.rank() == 0 { 10 } else { 0 } {
        let start = Instant::now();
        (0..POLLS).try_for_each(|_| endpoint.poll().map(drop))?;
        best = best.min(start.elapsed().as_secs_f64() / f64::from(POLLS));
    }
    endpoint.barrier().map(|()| best)
}

fn pass_frames(endpoint: &Endpoint, is_shared: bool) -> pshm::Result<f64> {
    const LEN: usize = 6 << 20;
    let (mut private, mut times) = (vec![0; LEN], Vec::new());
    for frame in 1..=u8::MAX {
        let start = Instant::now();
        if endpoint.rank() == 1 {
            assert_eq!(endpoint.recv()?.iter().fold(0, |odd, byte| odd | (byte ^ frame)), 0);
        } else if is_shared {
            let mut buffer = endpoint.create_buffer(LEN)?;
            buffer.fill(frame);
            endpoint.send_buffer(1, buffer)?;
        } else {
            private.fill(frame);
            endpoint.send(1, &private)?;
        }
        endpoint.barrier()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}

fn seconds(clock: ClockId) -> f64 {
    Duration::from(clock.now().expect("a clock")).as_secs_f64()
}

/// Dropping it lets the ranks leave, and waits for them.
struct Job(Vec<Child>);

impl Job {
    fn start(ranks: usize, role: &str) -> Self {
        let start = |rank: usize| {
            let mut command = Command::new(env::current_exe().expect("this program's path"));
            command.env(ROLE, role).env("PSHM_JOB", format!("bench-{}", process::id()));
            command.env("PSHM_RANK", rank.to_string()).env("PSHM_SIZE", ranks.to_string());
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("a new rank (is `ulimit -n` too low?)")
        };
        Self((0..ranks).map(start).collect())
    }

    /// The next figure of each rank from `first` on.
    fn figures(&mut self, first: usize) -> Vec<f64> {
        let read = |rank: &mut Child| {
            let mut line = String::new();
            BufReader::with_capacity(1, rank.stdout.as_mut()?).read_line(&mut line).ok()?;
            line.trim().parse().ok()
        };
        self.0[first..].iter_mut().map(|rank| read(rank).expect("a figure")).collect()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|rank| rank.stdin = None);
        self.0.iter_mut().for_each(|rank| _ = rank.wait());
    }
}
