//! `pshm inspect` on damaged copies of a job, a store and a channel that were in use. It may find fault with them, but
//! must not panic or hang, or print what a terminal would act on.
#![no_main]
#![allow(dead_code, reason = "the command's files have more than this needs")]

#[path = "../../src/bin/pshm/inspect/channel.rs"]
mod channel;
#[path = "../../src/bin/pshm/inspect/job.rs"]
mod job;
#[path = "../../src/bin/pshm/output.rs"]
mod output;
#[path = "../../src/bin/pshm/inspect/store.rs"]
mod store;
#[path = "../../src/bin/pshm/words.rs"]
mod words;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use arbitrary::Arbitrary;
use nix::fcntl::{FcntlArg, fcntl};
use pshm::command::inspect::{self, Census, Sighting, Sort, Trouble};
use pshm::gpu::Partition;
use pshm::{Channel, Deadline, Result};
use pshm_fuzz::{Change, all_steps, builder, contents, file_with, job_name, open_memory, shape, store_bytes};

/// As the command has it.
struct Report {
    text: String,
    json: serde_json::Value,
    troubles: Vec<String>,
}

#[derive(Debug, Arbitrary)]
struct Input {
    sample: u8,
    are_alive: bool,
    other_len: Option<u32>,
    /// Each names a line that is in use, and a word in it.
    #[arbitrary(with = all_steps)]
    damage: Vec<(u16, u8, Change)>,
}

struct Sample {
    sort: Sort,
    len: usize,
    /// The offsets and bytes of the lines that are not all zeros.
    lines: Vec<(usize, Vec<u8>)>,
}

static SAMPLES: LazyLock<[Sample; 4]> = LazyLock::new(|| {
    let store = store_bytes(2 << 20, |store| fill(store).unwrap());
    let all = [(Sort::Job, busy_job()), (Sort::Store, Ok(store)), (Sort::Channel, topic()), (Sort::Channel, service())];
    all.map(|(sort, bytes)| {
        let bytes = bytes.unwrap();
        let used = bytes.chunks(64).enumerate().filter(|(_, line)| line.iter().any(|&byte| byte != 0));
        Sample { sort, len: bytes.len(), lines: used.map(|(index, line)| (64 * index, line.to_vec())).collect() }
    })
});

libfuzzer_sys::fuzz_target!(|input: Input| {
    let (sample, (file, path)) = (&SAMPLES[usize::from(input.sample % 4)], file_with(&[]));
    sample.lines.iter().for_each(|(offset, line)| file.write_all_at(line, *offset as u64).unwrap());
    file.set_len(input.other_len.map_or(sample.len, |len| len as usize % (2 * sample.len)) as u64).unwrap();
    for (line, word, change) in &input.damage {
        change.apply(&file, sample.lines[usize::from(*line) % sample.lines.len()].0 + 8 * usize::from(word % 8));
    }
    input.are_alive.then(|| lock_all(&file));
    // An empty census finds this file by its path, and looks at no other.
    let mut sighting = Census::default().named(path.as_ref(), |_| false).unwrap()[0].clone();
    sighting.sort = sample.sort;
    match report(&sighting) {
        Ok(Report { text, .. }) => assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}"),
        Err(trouble) => assert!(!input.damage.is_empty() || input.other_len.is_some(), "{trouble}"),
    }
});

fn report(sighting: &Sighting) -> Result<Report, Trouble> {
    match sighting.sort {
        Sort::Job => job::report(sighting),
        Sort::Store => store::report(sighting),
        Sort::Channel => Ok(channel::report(&inspect::Channel::read(sighting)?, b"channel", None)),
    }
}

/// A member counts as alive while its byte is locked.
fn lock_all(file: &File) {
    let lock = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl(file, FcntlArg::F_OFD_SETLK(&lock)).unwrap();
}

fn busy_job() -> Result<Vec<u8>> {
    let join = |rank| builder(shape(2, 4), rank).join().unwrap();
    let (first, _second) = std::thread::scope(|scope| {
        let second = scope.spawn(|| join(1));
        (join(0), second.join().unwrap())
    });
    first.send(1, &[0; 10_000]).and(first.barrier_notify(None))?;
    while first.send_by(1, b"waiting", Deadline::NOW).is_ok() {}
    Ok(contents(&open_memory("pshm:")))
}

fn fill(store: &pshm::Store) -> Result<impl Sized + use<>> {
    let (mutex, rwlock) = (store.mutex("mutex", || 1_u64)?, store.rwlock("rwlock", || 1_u64)?);
    let partition = Partition::options().gpus(["0", "1"]).open(store, "gpus")?;
    let mut task = partition.task("task");
    std::mem::forget((mutex.lock()?, rwlock.read()?, task.acquire()?));
    store.queue("queue", 4)?.send(1_u64).and(store.message_queue("mail", 4, 8)?.send(b"mail", 1))?;
    let queue = Channel::in_store(store, "channel").memory(64 << 10);
    let (producer, worker) = (queue.producer::<u64>()?, queue.worker::<u64>()?);
    (0..3).try_for_each(|value| producer.send(&value).wait())?;
    let others = (store.semaphore("semaphore", 2)?, store.barrier("barrier", 2)?, store.allocate(100, 8)?);
    Ok((worker.recv().wait()?, producer, task, mutex, rwlock, others))
}

fn topic() -> Result<Vec<u8>> {
    let topic = Channel::named(job_name()).memory(64 << 10).capacity(4).drop_oldest(true).history(2);
    let (publisher, subscriber) = (topic.publisher::<u64>()?, topic.subscriber::<u64>()?);
    (0..8).try_for_each(|value| publisher.send(&value).wait())?;
    let _held = (subscriber.recv().wait()?, publisher.loan().wait()?);
    Ok(contents(&open_memory("pshm-channel:")))
}

fn service() -> Result<Vec<u8>> {
    let service = Channel::named(job_name()).memory(64 << 10);
    let (client, server) = (service.client::<u64, u64>()?, service.server::<u64, u64>()?);
    let (_calls, request) = ([client.send(&1).wait()?, client.send(&2).wait()?], server.recv().wait()?);
    request.send(&3).wait()?;
    Ok(contents(&open_memory("pshm-channel:")))
}
