//! A populated store whose file is overwritten, before it is opened and between calls. Any call may
//! fail; none may panic, fault or hang.
#![no_main]

use std::any::Any;
use std::fs::{self, File};
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use arbitrary::Arbitrary;
use pshm::store::{Array, Barrier, Block, BlockId, Condvar, LockError, Mutex, Mutexes, Named, Object, Queue};
use pshm::store::{MessageQueue, RwLock, Semaphore, allocate_near, deallocate_near, embedded};
use pshm::{Deadline, Error, Result, Store};
use pshm_fuzz::{Change, all_steps, deadline, file_with, job_name};

/// Offsets in version 1 of the file, for a small store.
const DIRECTORY: usize = 128;
const BINS: usize = DIRECTORY + 40;
const JOURNAL: usize = DIRECTORY + 552;
const MEMBERS: usize = 1536;
const BUCKETS: usize = 34304;
const HEAP: usize = BUCKETS + 8 * 1024;
const ENTRY_DATA: usize = 88;

/// The first `KINDS` exist, each as the kind of call that has its index. "unfinished" was being constructed.
const NAMES: [&str; 16] = [
    "object",
    "array",
    "mutex",
    "mutexes",
    "condvar",
    "barrier",
    "queue",
    "semaphore",
    "rwlock",
    "messages",
    "embedded",
    "empties",
    "unfinished",
    "a",
    "b",
    "c",
];
const KINDS: u8 = 12;
const LEN: usize = 3;

#[derive(Debug, Arbitrary)]
struct Input {
    /// Only before opening: cutting a mapped file faults in any program.
    new_len: Option<(u8, u32)>,
    #[arbitrary(with = all_steps)]
    steps: Vec<Step>,
}

#[derive(Debug, Arbitrary)]
enum Step {
    Damage {
        part: Part,
        word: u16,
        values: [Option<Value>; 2],
    },
    Call {
        member: bool,
        patience: u8,
        keep: bool,
        call: Call,
    },
    Use {
        kind: u8,
        other_name: Option<u8>,
        len: Option<u8>,
        how: How,
        member: bool,
        patience: u8,
        keep: bool,
    },
    DropHandle(u8),
    Leave(bool),
    ReadOnly(u8),
    /// Everybody leaves first.
    Grow(u16),
}

#[derive(Debug, Arbitrary)]
enum Part {
    Header,
    /// Its lock, the journal's length, and the list of the destroyed.
    Directory,
    Bins,
    Journal,
    Members,
    UsedBucket,
    BlockHeader(u8),
    Entry(u8),
    /// The locks and counts at the start of an object.
    Data(u8),
    Anywhere,
}

#[derive(Debug, Arbitrary)]
enum Value {
    Changed(Change),
    /// These pass the first checks, and make cycles and overlaps.
    Block(u8),
    Offset(u16),
    /// That of whoever has this place, or had it last.
    Token(u8),
}

#[derive(Debug, Arbitrary)]
enum Call {
    List,
    Blocks,
    FreeBytes,
    Destroy(u8),
    Allocate { len: u32, shift: u8, align: u8 },
    Block(u8),
    Free(u8),
    AllocateBytes { len: u16, shift: u8, align: u8 },
    DeallocateBytes { index: u8, distance: Option<i8> },
}

#[derive(Debug, Clone, Copy, Arbitrary)]
enum How {
    Find,
    WaitFor,
    Construct,
    OnlyNew,
}

/// A copy of a store in use, with a held lock, an unfinished object, free blocks and destroyed ones.
struct Sample {
    bytes: Vec<u8>,
    blocks: Vec<usize>,
    used_buckets: Vec<usize>,
    known: Known,
}

/// What may be freed.
#[derive(Clone, Default)]
struct Known {
    ids: Vec<BlockId>,
    offsets: Vec<usize>,
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| Sample::new().unwrap());

libfuzzer_sys::fuzz_target!(|input: Input| {
    let (file, path) = file_with(&SAMPLE.bytes);
    if let Some((shift @ 0..20, len)) = input.new_len {
        file.set_len((len >> (12 + shift)).into()).unwrap();
    }
    let (mut members, mut handles, mut known) = ([None, None], Vec::new(), SAMPLE.known.clone());
    let open = |member: &mut Option<Store>, by| {
        if member.is_none() {
            *member = Store::options().open_by(&path, by).ok();
        }
        member.clone()
    };
    for step in &input.steps {
        match *step {
            Step::Damage { ref part, word, ref values } => {
                for (offset, value) in (part.offset(word.into())..).step_by(8).zip(values) {
                    value.iter().for_each(|value| value.write(&file, offset as u64));
                }
            }
            Step::Call { member, patience, keep, ref call } => {
                let by = deadline(patience);
                let Some(store) = open(&mut members[usize::from(member)], by) else { continue };
                handles.extend(call.make(&store, &mut known, by).ok().filter(|_| keep));
            }
            Step::Use { kind, other_name, len, how, member, patience, keep } => {
                let by = deadline(patience);
                let Some(store) = open(&mut members[usize::from(member)], by) else { continue };
                let (name, len) = (*pick(&NAMES, other_name.unwrap_or(kind % KINDS)), len.map_or(LEN, usize::from));
                handles.extend(use_object(&store, kind, name, len, how, by).ok().filter(|_| keep));
            }
            Step::DropHandle(_) if handles.is_empty() => {}
            Step::DropHandle(index) => drop(handles.swap_remove(usize::from(index) % handles.len())),
            Step::Leave(member) => members[usize::from(member)] = None,
            Step::ReadOnly(name) => {
                let Ok(store) = Store::options().open_read_only_by(&path, Deadline::NOW) else { continue };
                let found = store.find::<u32>(pick::<&str>(&NAMES, name));
                _ = black_box((store.list(), found.map(|array| array.map(|array| array.get(array.len() / 2)))));
            }
            Step::Grow(pages) => {
                (members, handles) = Default::default();
                // Growing has no deadline, and a damaged lock may name a living holder.
                if Store::options().open_by(&path, Deadline::NOW).is_ok() {
                    _ = Store::grow(&path, usize::from(pages % 512) << 12);
                }
            }
        }
    }
});

fn pick<T>(all: &[T], index: impl Into<usize>) -> &T {
    &all[index.into() % all.len()]
}

fn word_at(bytes: &[u8], offset: usize) -> usize {
    usize::from_ne_bytes(bytes[offset..][..8].try_into().unwrap())
}

impl Sample {
    fn new() -> Result<Self> {
        let path = std::env::temp_dir().join(job_name());
        let store = Store::options().temporary(true).create(&path, 4096)?;
        let (mut ids, mut handles, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
        let mut known = Known::default();
        for len in [16, 500, 500, 500, 500, 500, 500, 500, 500, 2000] {
            Call::AllocateBytes { len, shift: 0, align: 3 }.make(&store, &mut known, Deadline::NOW)?;
        }
        for kind in 0..KINDS {
            handles.push(use_object(&store, kind, NAMES[usize::from(kind)], LEN, How::Construct, Deadline::NOW)?);
            ids.push(store.allocate(100 << (kind % 8), 8)?.id());
        }
        let _held_though_freed = store.block(ids[0])?;
        [0, 2, 5].into_iter().try_for_each(|index| store.free(ids[index]))?;
        let mutex = store.wait_for::<Mutexes<u64>>("mutexes")?.get(1).unwrap();
        let _guard = mutex.lock()?;
        store.object("unfinished", || {
            bytes = fs::read(&path).unwrap();
            0_u64
        })?;
        let next_block = |&at: &usize| Some(at + (word_at(&bytes, at) & !1)).filter(|&next| next < bytes.len());
        let blocks = std::iter::successors(Some(HEAP), next_block).collect();
        let used_buckets = (BUCKETS..HEAP).step_by(8).filter(|&at| word_at(&bytes, at) != 0).collect();
        Ok(Self { bytes, blocks, used_buckets, known: Known { ids, ..known } })
    }
}

impl Part {
    fn offset(&self, word: usize) -> usize {
        let block = |index: u8| *pick(&SAMPLE.blocks, index);
        let (start, words) = match *self {
            Self::Header => (0, 12),
            Self::Directory => (DIRECTORY, 5),
            Self::Bins => (BINS + 8 * 6, 14),
            Self::Journal => (JOURNAL, 16),
            Self::Members => (MEMBERS, 12),
            Self::UsedBucket => (*pick(&SAMPLE.used_buckets, word), 1),
            Self::BlockHeader(index) => (block(index), 4),
            Self::Entry(index) => (block(index) + 32, 28),
            Self::Data(index) => (word_at(&SAMPLE.bytes, block(index) + ENTRY_DATA), 26),
            Self::Anywhere => (0, SAMPLE.bytes.len() / 8),
        };
        start + 8 * (word % words)
    }
}

impl Value {
    fn write(&self, file: &File, offset: u64) {
        let read = |offset| {
            let mut bytes = [0; 8];
            file.read_exact_at(&mut bytes, offset).map(|()| u64::from_ne_bytes(bytes))
        };
        let Ok(old) = read(offset) else { return };
        let new = match *self {
            Self::Changed(ref change) => change.of(old),
            Self::Block(index) => *pick(&SAMPLE.blocks, index) as u64,
            Self::Offset(word) => 8 * u64::from(word),
            Self::Token(place) => {
                let place = u64::from(place % 3);
                read(MEMBERS as u64 + 32 * place).unwrap_or(0) << 16 | place
            }
        };
        file.write_all_at(&new.to_ne_bytes(), offset).unwrap();
    }
}

impl Call {
    fn make(&self, store: &Store, Known { ids, offsets }: &mut Known, by: Deadline) -> Result<Box<dyn Any>> {
        Ok(match *self {
            Self::List => Box::new(store.list_by(by)?),
            Self::Blocks => {
                *ids = [SAMPLE.known.ids.clone(), store.blocks_by(by)?].concat();
                Box::new(())
            }
            Self::FreeBytes => Box::new(store.free_bytes_by(by)?),
            Self::Destroy(name) => Box::new(store.destroy_by(pick::<&str>(&NAMES, name), by)?),
            Self::Allocate { len, shift, align } => {
                let block = store.allocate_by(len as usize >> (12 + shift % 21), 1 << (align % 14), by)?;
                let id = block.id();
                ids.push(id);
                Box::new(use_block(block)?)
            }
            Self::Block(index) => Box::new(use_block(store.block_by(*pick(ids, index), by)?)?),
            Self::Free(index) => Box::new(store.free_by(*pick(ids, index), by)?),
            Self::AllocateBytes { len, shift, align } => {
                let ((start, store_len), len) = (store.mapping()?, usize::from(len >> (shift % 16)));
                // SAFETY: the store is open.
                let bytes = unsafe { allocate_near(start, len, 1 << (align % 14), by) }?;
                offsets.push(bytes.addr() - start.addr());
                assert!(bytes.addr() - start.addr() + len <= store_len);
                Box::new(())
            }
            Self::DeallocateBytes { index, distance } => {
                let (start, offset) =
                    (store.mapping()?.0, pick(offsets, index).wrapping_add_signed(distance.unwrap_or(0).into()));
                // SAFETY: the store is open, and nothing uses the bytes.
                Box::new(unsafe { deallocate_near(start, start.wrapping_add(offset), by) }?)
            }
        })
    }
}

fn use_block(block: Block) -> Result<Block> {
    let mut bytes = vec![0xff; block.len()];
    block.put(0, &bytes).and(block.get(0, &mut bytes))?;
    _ = (block.atomic32(4), block.atomic64(block.len() / 16 * 8));
    Ok(block)
}

impl How {
    fn get<H: Named>(
        self,
        store: &Store,
        name: &str,
        by: Deadline,
        construct: impl FnOnce(&Store) -> Result<H>,
    ) -> Result<H> {
        match self {
            Self::Find => store.find_by(name, by)?.ok_or(Error::WouldBlock),
            Self::WaitFor => store.wait_for_by(name, by),
            Self::Construct => construct(store),
            Self::OnlyNew => construct(&store.only_new()),
        }
    }
}

fn use_object(store: &Store, kind: u8, name: &str, len: usize, how: How, by: Deadline) -> Result<Box<dyn Any>> {
    Ok(match kind % KINDS {
        0 => {
            let object: Object<u64> = how.get(store, name, by, |store| store.object_by(name, by, || 1))?;
            object.set(!object.get()?)?;
            Box::new(object)
        }
        1 => {
            let array: Array<u32> =
                how.get(store, name, by, |store| store.array_by(name, len, by, |index| index as u32))?;
            let mut values = vec![0; array.len()];
            array.read(0, &mut values).and(array.write(0, &values))?;
            Box::new(array)
        }
        2 => Box::new(use_mutex(how.get(store, name, by, |store| store.mutex_by(name, by, || 1))?, by)?),
        3 => {
            let all: Mutexes<u64> = how.get(store, name, by, |store| store.mutexes_by(name, len, by, |_| 1))?;
            Box::new((0..all.len()).map(|index| use_mutex(all.get(index).unwrap(), by)).collect::<Vec<_>>())
        }
        4 => {
            let condvar: Condvar = how.get(store, name, by, |store| store.condvar_by(name, by))?;
            let mutex = store.mutex_by("mutex", by, || 1_u64)?;
            _ = condvar.wait_until_by(mutex.lock_by(by)?, by, |_| {
                _ = condvar.notify();
                false
            });
            Box::new(condvar)
        }
        5 => {
            let barrier: Barrier = how.get(store, name, by, |store| store.barrier_by(name, len, by))?;
            if barrier.wait_by(by) == Err(Error::PartyDied) {
                _ = barrier.reset().and_then(|()| barrier.wait_by(by));
            }
            Box::new(barrier)
        }
        6 => {
            let queue: Queue<u64> = how.get(store, name, by, |store| store.queue_by(name, len, by))?;
            _ = black_box((queue.send_by(1, by), queue.send_by(2, by), queue.recv_by(by)));
            assert!(queue.len() <= queue.capacity());
            Box::new(queue)
        }
        7 => {
            let semaphore: Semaphore = how.get(store, name, by, |store| store.semaphore_by(name, len as u32, by))?;
            _ = black_box((semaphore.wait_by(by), semaphore.post(1)));
            Box::new(semaphore)
        }
        8 => {
            let lock: RwLock<u64> = how.get(store, name, by, |store| store.rwlock_by(name, by, || 1))?;
            _ = lock.read_by(by).map(|_share| lock.write_by(by).is_ok());
            _ = lock.write_by(by).map(|mut guard| *guard = !*guard);
            Box::new(lock)
        }
        9 => {
            let queue: MessageQueue = how.get(store, name, by, |store| store.message_queue_by(name, len, 9, by))?;
            _ = black_box((queue.send_by(b"one", 1, by), queue.send_by(b"", 2, by), queue.recv_by(&mut [0; 8], by)));
            assert!(queue.len() <= queue.capacity());
            Box::new(queue)
        }
        10 => {
            let locks: Array<u64> = how.get(store, name, by, |store| store.array_by(name, 8, by, |_| 0))?;
            let recursive = embedded::RecursiveMutex::at(locks.bytes(), 24)?;
            drop((recursive.lock_by(by), recursive.lock_by(by)));
            let (mutex, condvar) = (embedded::Mutex::at(locks.bytes(), 0)?, embedded::Condvar::at(locks.bytes(), 56)?);
            _ = condvar.wait_until_by(mutex.lock_by(by)?, by, || condvar.notify().is_err());
            Box::new(locks)
        }
        _ => {
            // No size bounds this one's capacity.
            let queue: Queue<()> = how.get(store, name, by, |store| store.queue_by(name, len, by))?;
            _ = (queue.send_by((), by), queue.recv_by(by));
            Box::new(queue)
        }
    })
}

fn use_mutex(mutex: Mutex<u64>, by: Deadline) -> Result<Mutex<u64>> {
    match mutex.lock_by(by) {
        Ok(mut guard) => *guard = !*guard,
        Err(LockError::OwnerDied(mut guard)) => guard.mark_repaired(),
        Err(LockError::Failed(error)) => return Err(error),
    }
    Ok(mutex)
}
