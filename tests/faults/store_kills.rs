//! Busy stores, one of whose users is killed at a random instant. `KILLS` and `KILL_SEED` are as in `kills`.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SIGALRM, SIGKILL, SigEvent, SigHandler, SigevNotify, raise, signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use pshm::{Deadline, Error, Store};

use crate::common::kills::die_after;
use crate::common::{Job, Process};
use crate::store_work::{Doing, Ledger, MAX_RANKS, SLOTS, VICTIM, Worker, checked, mutex, queue};
use crate::{draw, halt, variable};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const SIZE: usize = 64 << 10;
const STEPS_AFTER_DEATH: usize = 300;

/// Offsets in version 1 of the file.
const DIRECTORY_HOLDER: u64 = 128;
const DIRECTORY_INHERITED: u64 = 140;
const JOURNAL_LEN: u64 = 144;
const FIRST_MEMBER_PID: u64 = 1548;
const BLOCK_OVERHEAD: usize = 256;

#[derive(Debug)]
struct Plan {
    seed: usize,
    /// A lone victim leaves the repairs to the next opener.
    size: usize,
    delay: Duration,
    /// If set, the victim lives on until it has made at least this many uncommitted changes to the directory.
    changes: Option<u64>,
}

impl Plan {
    fn new(seed: usize) -> Self {
        let choose = |what: &str, limit| draw((seed, what), limit);
        Self {
            seed,
            size: 1 + choose("size", MAX_RANKS),
            delay: Duration::from_micros(1 + choose("delay", 125 << choose("scale", 9)) as u64),
            changes: (choose("aimed", 3) == 0).then(|| 1 + choose("changes", 10) as u64),
        }
    }
}

/// Says which kill failed.
impl Drop for Plan {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{self:?}\nreplay it with KILLS=1 KILL_SEED={}", self.seed);
        }
    }
}

#[test]
fn a_store_outlives_a_random_kill() {
    let program = Job::new(MAX_RANKS).time_limit(TIME_LIMIT).program(take_part);
    let mut tally = BTreeMap::<_, usize>::new();
    let first = variable("KILL_SEED").unwrap_or(0);
    for plan in (first..first + variable("KILLS").unwrap_or(40)).map(Plan::new) {
        let folder = tempfile::tempdir().unwrap();
        let (path, ledger) = (folder.path().join("store"), Ledger::open(folder.path()));
        let fresh = Store::create(&path, SIZE).unwrap().free_bytes().unwrap();
        let spawn =
            |rank| program.rank(rank).env("FOLDER", folder.path()).env("KILL_SEED", plan.seed.to_string()).spawn();
        let mut ranks: Vec<_> = (0..plan.size).map(spawn).collect();
        ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));
        ranks.iter_mut().rev().for_each(|rank| rank.tell("go"));
        ranks.remove(VICTIM).expect_signal(SIGKILL);
        Process::expect_success(ranks);

        let (store, file) = (Store::options().open_by(&path, TIME_LIMIT).unwrap(), File::open(&path).unwrap());
        assert!(store.free_bytes_by(TIME_LIMIT).is_ok(), "the directory stayed locked");
        drop(checked(&ledger, mutex(&store).lock_by(Deadline::NOW)));
        let lost_value = check_queue(&store, &ledger);
        let orphan = empty(&store, &ledger);
        assert_eq!(store.free_bytes(), Ok(fresh));
        store.allocate(fresh - BLOCK_OVERHEAD, 1).unwrap();

        let in_directory = word(&file, DIRECTORY_INHERITED) as u32 != 0;
        assert!(in_directory || plan.changes.is_none(), "the kill missed the directory");
        let outcomes = [
            ("aimed at a transaction", plan.changes.is_some()),
            ("held the directory", in_directory),
            ("held the mutex", ledger.deaths_reported().load() != 0),
            ("took a value along", lost_value),
            ("left a block without an id", orphan),
        ];
        outcomes.into_iter().for_each(|(what, happened)| *tally.entry(what).or_default() += usize::from(happened));
    }
    println!("victims: {tally:?}");
}

fn take_part() {
    let (plan, rank) = (Plan::new(variable("KILL_SEED").unwrap()), variable("PSHM_RANK").unwrap());
    let folder: PathBuf = variable("FOLDER").unwrap();
    let (store, ledger) = (Store::open(folder.join("store")).unwrap(), Ledger::open(&folder));
    let life = store.mutex("life", || ()).unwrap();
    let _alive = (rank == VICTIM).then(|| life.lock().unwrap());
    halt("ready");
    let _timer = match plan.changes {
        _ if rank != VICTIM => None,
        Some(changes) => Some(die_in_transaction(store.path(), plan.delay, changes)),
        None => {
            die_after(plan.delay);
            None
        }
    };
    let mut worker = Worker::new(rank, &store, &ledger, &life);
    let deaths_seen = (0..).map(|step| worker.step((plan.seed, step)));
    deaths_seen.skip_while(|seen| !seen).take(STEPS_AFTER_DEATH).for_each(drop);
}

/// Says whether a value was lost, as only one that the victim was receiving may be.
fn check_queue(store: &Store, ledger: &Ledger) -> bool {
    let queue = queue(store);
    while !queue.is_empty() {
        assert!(ledger.receive(queue.recv_by(Deadline::NOW).unwrap()), "a value came twice");
    }
    let sent = (0..MAX_RANKS).flat_map(|rank| (0..ledger.sent(rank).load()).map(move |n| [rank as u64, n]));
    let lost: Vec<_> = sent.filter(|&value| ledger.receive(value)).collect();
    assert!(lost.len() <= ledger.was_doing(VICTIM, Doing::Receiving).into(), "lost {lost:?}");
    !lost.is_empty()
}

/// Destroys and frees everything. Says whether the victim left a block whose id it had not passed on.
fn empty(store: &Store, ledger: &Ledger) -> bool {
    store.list().unwrap().iter().for_each(|object| assert_eq!(store.destroy(&object.name), Ok(true)));
    for rank in 0..MAX_RANKS {
        let ids = (0..SLOTS).filter_map(|slot| ledger.id(rank, slot));
        let stale: Vec<_> = ids.filter_map(|id| store.free(id).err()).collect();
        assert!(stale.iter().all(|error| matches!(error, Error::Stale { .. })), "{stale:?}");
        assert!(stale.len() <= ledger.was_doing(rank, Doing::Freeing).into(), "{stale:?}");
    }
    let left = store.blocks().unwrap();
    assert!(left.len() <= ledger.was_doing(VICTIM, Doing::Allocating).into(), "still in use: {left:?}");
    left.iter().for_each(|&id| store.free(id).unwrap());
    !left.is_empty()
}

fn word(file: &File, offset: u64) -> u64 {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, offset).unwrap();
    u64::from_ne_bytes(bytes)
}

/// After the delay, interrupts this thread again and again, and kills it once it is caught in a transaction.
fn die_in_transaction(path: &Path, delay: Duration, changes: u64) -> Timer {
    static AIM: OnceLock<(File, u64)> = OnceLock::new();
    extern "C" fn look(_: libc::c_int) {
        let Some((file, changes)) = AIM.get() else { return };
        let holder = word(file, DIRECTORY_HOLDER);
        let is_ours = holder != 0 && word(file, FIRST_MEMBER_PID + 32 * (holder & 0xffff)) as u32 == std::process::id();
        if is_ours && word(file, JOURNAL_LEN) >= *changes {
            _ = raise(SIGKILL);
        }
    }
    AIM.set((File::open(path).unwrap(), changes)).unwrap();
    // SAFETY: the handler makes only system calls, and neither allocates nor locks.
    unsafe { signal(SIGALRM, SigHandler::Handler(look)) }.unwrap();
    let target = SigevNotify::SigevThreadId { signal: SIGALRM, thread_id: nix::unistd::gettid().as_raw(), si_value: 0 };
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(target)).unwrap();
    let times = Expiration::IntervalDelayed(delay.into(), Duration::from_micros(200).into());
    timer.set(times, TimerSetTimeFlags::empty()).unwrap();
    timer
}
