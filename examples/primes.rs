//! Counts primes on any number of workers, which may come, go and be killed.

use std::collections::HashMap;
use std::time::Duration;

use pshm::Channel;

const TASKS: u64 = 20;
const SPAN: u64 = 50_000;

fn is_prime(number: u64) -> bool {
    number >= 2 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

fn boss(tasks: Channel, counts: Channel) -> pshm::Result<()> {
    let (tasks, counts) = (tasks.producer::<u64>()?, counts.worker::<[u64; 2]>()?);
    for task in 0..TASKS {
        tasks.send(&task).wait()?;
    }
    // A count can come twice, so each is kept under its task's number.
    let mut done = HashMap::new();
    while (done.len() as u64) < TASKS {
        let [task, count] = *counts.recv().wait_by(Duration::from_secs(60))?;
        done.insert(task, count);
    }
    println!("there are {} primes below {}", done.values().sum::<u64>(), TASKS * SPAN);
    Ok(())
}

fn worker(tasks: Channel, counts: Channel) -> pshm::Result<()> {
    let (tasks, counts) = (tasks.worker::<u64>()?, counts.producer::<[u64; 2]>()?);
    loop {
        let task = tasks.recv().wait()?;
        println!("{} takes task {}{}", std::process::id(), *task, if task.retries() > 0 { " again" } else { "" });
        std::thread::sleep(Duration::from_millis(200)); // This leaves you time to kill the worker.
        let count = (*task * SPAN..(*task + 1) * SPAN).filter(|&number| is_prime(number)).count();
        counts.send(&[*task, count as u64]).wait()?;
        drop(task); // Only now is the task done.
    }
}

fn main() -> pshm::Result<()> {
    // Names with a slash are paths, so only programs that run in this folder meet.
    let (tasks, counts) = (Channel::named("./tasks"), Channel::named("./counts"));
    match std::env::args().nth(1).as_deref() {
        Some("boss") => boss(tasks, counts)?,
        Some("worker") => worker(tasks, counts)?,
        _ => println!("usage: primes boss|worker"),
    }
    Ok(())
}
