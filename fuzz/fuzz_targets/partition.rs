//! A GPU partition whose table is overwritten between calls. Any call may fail; none may panic, fault or hang, or give
//! a GPU that the partition does not have.
#![no_main]

use std::any::Any;
use std::sync::LazyLock;

use arbitrary::Arbitrary;
use pshm::gpu::{Engine, Mode, Partition, Priority, Token};
use pshm::{Deadline, Store};
use pshm_fuzz::{Change, all_steps, deadline, file_with, store_bytes};

const GPUS: [&str; 3] = ["first GPU", "second", "third"];
/// Offsets in the table. Its lock comes before the counts, and is left alone: releasing a token has no deadline.
const COUNTS: usize = 16;
const GPU_NAMES: usize = 128;
const REQUESTS: usize = 4224;

#[derive(Debug, Arbitrary)]
struct Input {
    mode: u8,
    #[arbitrary(with = all_steps)]
    steps: Vec<Step>,
}

#[derive(Debug, Arbitrary)]
enum Step {
    /// In a request, or else in the counts, the settings and the first name.
    Damage {
        request: Option<u8>,
        word: u8,
        change: Change,
    },
    /// Gives a request the state, the token or GPU, and the order. Its owner stays.
    Place {
        request: u8,
        state: u8,
        index: u8,
        order: u8,
    },
    Acquire {
        several: Option<u8>,
        level: i8,
        patience: u8,
    },
    Lock {
        token: u8,
        engine: u8,
        patience: u8,
    },
    Release(u8),
    Lease(u8),
    List,
    OpenAgain,
}

/// Copies of a store in use, so that their requests are those of the dead. Each comes with its table's offset.
static SAMPLES: LazyLock<[(Vec<u8>, usize); 4]> = LazyLock::new(|| {
    [Mode::Ikglp, Mode::WorkConserving, Mode::KFmlp, Mode::Rgem].map(|mode| {
        let options = Partition::options().mode(mode).group_locks(mode == Mode::KFmlp);
        let bytes = store_bytes(4096, |store| {
            let partition = options.gpus(GPUS).tokens_per_gpu(2).open(store, "gpus").unwrap();
            let mut task = partition.task("dead");
            std::mem::forget(task.acquire().unwrap());
            (partition.lease(1).unwrap(), task)
        });
        let names = bytes.windows(GPUS[0].len()).position(|window| window == GPUS[0].as_bytes()).unwrap();
        (bytes, names - GPU_NAMES)
    })
});

libfuzzer_sys::fuzz_target!(|input: Input| {
    let (bytes, table) = &SAMPLES[usize::from(input.mode % 4)];
    let (file, path) = file_with(bytes);
    let store = Store::open(path).unwrap();
    let open = || Partition::options().open_by(&store, "gpus", Deadline::NOW);
    let partition = open().unwrap();
    let mut tasks = Vec::from_iter(input.steps.iter().map(|_| partition.task("task")));
    let (mut tokens, mut held) = (Vec::<Token<'_>>::new(), Vec::<Box<dyn Any>>::new());
    let request_at = |request: u8| table + REQUESTS + 128 * usize::from(request % 8);
    for (step, task) in input.steps.iter().zip(&mut tasks) {
        match *step {
            Step::Damage { request, word, ref change } => {
                change.apply(&file, request.map_or(table + COUNTS, request_at) + 8 * usize::from(word % 16));
            }
            Step::Place { request, state, index, order } => {
                let place = u64::from(order) << 16 | u64::from(state % 5) << 8 | u64::from(index);
                Change::Set(place).apply(&file, request_at(request));
            }
            Step::Acquire { several, level, patience } => {
                task.set_priority(Priority::Level(level.into()));
                let new = match several {
                    Some(count) => task.acquire_several_by(usize::from(count % 4), deadline(patience)),
                    None => task.acquire_by(deadline(patience)).map(|token| vec![token]),
                };
                tokens.extend(new.into_iter().flatten().inspect(|token| assert!(token.gpu() < GPUS.len())));
            }
            Step::Lock { token, engine, patience } => {
                let Some(token) = tokens.get_mut(usize::from(token % 8)) else { continue };
                _ = match [Engine::Execute, Engine::CopyIn, Engine::CopyOut].get(usize::from(engine % 6)) {
                    Some(&engine) => token.lock_by(engine, deadline(patience)),
                    None => token.lock_migration_by(usize::from(engine % 3), deadline(patience)),
                };
            }
            Step::Release(_) if tokens.is_empty() => held.clear(),
            Step::Release(index) => drop(tokens.swap_remove(usize::from(index) % tokens.len())),
            Step::Lease(preferred) => {
                held.push(Box::new(partition.lease_by(usize::from(preferred % 3), Deadline::NOW)))
            }
            Step::List => _ = partition.requests_in_detail(Deadline::NOW),
            Step::OpenAgain => _ = open().map(|again| again.task("again").acquire_by(Deadline::NOW).is_ok()),
        }
    }
});
