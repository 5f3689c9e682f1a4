//! What the processes of `store_kills` do, and their ledger, which is in a store of its own.

use std::collections::VecDeque;
use std::path::Path;

use pshm::store::{Array, BlockId, Condvar, LockError, LockResult, Mutex, MutexGuard, Queue};
use pshm::{Atomic64, Store};

use crate::draw;

pub const MAX_RANKS: usize = 4;
pub const VICTIM: usize = 0;
pub const SLOTS: usize = 8;
const MAX_VALUES: u64 = 1 << 18;
const NAMES: usize = 12;

/// What a rank may be half way through.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Doing {
    Other,
    Receiving,
    Allocating,
    Freeing,
}

pub struct Ledger(Array<u64>);

impl Ledger {
    /// A rank's words: what it is doing, how many values it has sent, its ids, and a bit for each value received.
    const RANK_WORDS: usize = 2 + 2 * SLOTS + MAX_VALUES as usize / 64;

    pub fn open(folder: &Path) -> Self {
        let store = Store::open_or_create(folder.join("ledger"), 0).unwrap();
        Self(store.array("words", 2 + MAX_RANKS * Self::RANK_WORDS, |_| 0).unwrap())
    }

    fn word(&self, index: usize) -> Atomic64<'_> {
        self.0.bytes().atomic64(8 * index).unwrap()
    }

    fn of(&self, rank: usize, index: usize) -> Atomic64<'_> {
        self.word(2 + rank * Self::RANK_WORDS + index)
    }

    /// One more than the rank that is changing the locked value, or 0.
    fn changer(&self) -> Atomic64<'_> {
        self.word(0)
    }

    pub fn deaths_reported(&self) -> Atomic64<'_> {
        self.word(1)
    }

    pub fn was_doing(&self, rank: usize, doing: Doing) -> bool {
        self.of(rank, 0).load() == doing as u64
    }

    pub fn sent(&self, rank: usize) -> Atomic64<'_> {
        self.of(rank, 1)
    }

    pub fn id(&self, rank: usize, slot: usize) -> Option<BlockId> {
        let words = [0, 1].map(|half| self.of(rank, 2 + 2 * slot + half).load());
        (!words.contains(&0)).then(|| bytemuck::cast(words))
    }

    fn set_id(&self, rank: usize, slot: usize, id: Option<BlockId>) {
        let words = id.map_or([0_u64; 2], bytemuck::cast);
        (0..2).for_each(|half| self.of(rank, 2 + 2 * slot + half).store(words[half]));
    }

    /// Says whether the value is new.
    pub fn receive(&self, [sender, number]: [u64; 2]) -> bool {
        let bit = 1 << (number % 64);
        self.of(sender as usize, 2 + 2 * SLOTS + number as usize / 64).fetch_or(bit) & bit == 0
    }
}

/// Whole when its counts are equal.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Guarded {
    counts: [u64; 2],
    /// One more than the rank whose turn it is, or 0.
    turn: u64,
}

impl pshm::store::Stored for Guarded {
    const NAME: &str = "Guarded";
}

/// Only a reported death excuses a half-changed value.
pub fn checked<'a>(ledger: &Ledger, locked: LockResult<'a, Guarded>) -> MutexGuard<'a, Guarded> {
    let guard = match locked {
        Err(LockError::OwnerDied(mut guard)) => {
            assert_eq!(ledger.deaths_reported().fetch_add(1), 0, "one death is reported twice");
            assert!([0, VICTIM as u64 + 1].contains(&ledger.changer().swap(0)), "taken from the living");
            guard.counts[1] = guard.counts[0];
            guard.mark_repaired();
            guard
        }
        other => other.unwrap(),
    };
    assert_eq!(ledger.changer().load(), 0, "two hold the lock, or a death went unreported");
    assert_eq!(guard.counts[0], guard.counts[1]);
    guard
}

pub struct Worker<'a> {
    rank: usize,
    store: &'a Store,
    ledger: &'a Ledger,
    /// The victim holds it until it dies.
    life: &'a Mutex<()>,
    mutex: Mutex<Guarded>,
    turn_is_free: Condvar,
    queue: Queue<[u64; 2]>,
    next_expected: [u64; MAX_RANKS],
    held: VecDeque<(usize, Array<u64>)>,
}

pub fn mutex(store: &Store) -> Mutex<Guarded> {
    store.mutex("mutex", Guarded::default).unwrap()
}

/// Each rank receives once after each send, so one of the two places is always freed.
pub fn queue(store: &Store) -> Queue<[u64; 2]> {
    store.queue("queue", 2).unwrap()
}

impl<'a> Worker<'a> {
    pub fn new(rank: usize, store: &'a Store, ledger: &'a Ledger, life: &'a Mutex<()>) -> Self {
        let (mutex, queue, turn_is_free) = (mutex(store), queue(store), store.condvar("turn").unwrap());
        Self {
            rank,
            store,
            ledger,
            life,
            mutex,
            turn_is_free,
            queue,
            next_expected: [0; MAX_RANKS],
            held: VecDeque::new(),
        }
    }

    /// Takes one random step, none of whose waits has a deadline. Says whether it saw the victim dead.
    pub fn step(&mut self, key: (usize, usize)) -> bool {
        let choose = |what: &str, limit| draw((key, self.rank, what), limit);
        let (name, slot, len, align) =
            (choose("name", NAMES), choose("slot", SLOTS), choose("len", 2000), choose("align", 13));
        match choose("step", 64) {
            0 => _ = self.store.list().unwrap(),
            1 => _ = self.store.free_bytes().unwrap(),
            2..10 => self.change(),
            10..20 => return self.take_turn(),
            20..32 => self.pass_value(),
            32..40 => self.construct(name),
            40..48 => _ = self.store.destroy(&name.to_string()).unwrap(),
            _ => self.allocate_or_free(slot, len, 1 << align),
        }
        false
    }

    fn doing(&self, doing: Doing) {
        self.ledger.of(self.rank, 0).store(doing as u64);
    }

    fn change(&self) {
        let (mut guard, me) = (checked(self.ledger, self.mutex.lock()), self.rank as u64 + 1);
        guard.counts[0] += 1;
        assert_eq!(self.ledger.changer().swap(me), 0, "two hold the lock");
        (0..50).for_each(|_| std::hint::spin_loop());
        assert_eq!(self.ledger.changer().swap(0), me, "two hold the lock");
        guard.counts[1] += 1;
    }

    /// A victim that dies in its turn notifies nobody.
    fn take_turn(&self) -> bool {
        // Asked only under the mutex, so that one asker is never in another's way.
        let victim_is_dead = || matches!(self.life.lock_by(pshm::Deadline::NOW), Err(LockError::OwnerDied(_)));
        let is_free = |value: &mut Guarded| value.turn == 0 || value.turn == VICTIM as u64 + 1 && victim_is_dead();
        let mut guard = checked(self.ledger, self.mutex.lock());
        while !is_free(&mut guard) {
            guard = checked(self.ledger, self.turn_is_free.wait_until(guard, is_free));
        }
        let saw_death = victim_is_dead();
        guard.turn = self.rank as u64 + 1;
        drop(guard);
        self.change();
        let turn = std::mem::take(&mut checked(self.ledger, self.mutex.lock()).turn);
        assert_eq!(turn, self.rank as u64 + 1);
        self.turn_is_free.notify().unwrap();
        saw_death
    }

    fn pass_value(&mut self) {
        let sent = self.ledger.sent(self.rank);
        if sent.load() + 1 == MAX_VALUES {
            return;
        }
        self.queue.send([self.rank as u64, sent.load()]).unwrap();
        sent.fetch_add(1);
        self.doing(Doing::Receiving);
        let value @ [sender, number] = self.queue.recv().unwrap();
        assert!(self.ledger.receive(value), "{value:?} came twice");
        self.doing(Doing::Other);
        assert!(number >= self.next_expected[sender as usize], "{value:?} came late");
        self.next_expected[sender as usize] = number + 1;
    }

    /// Handles are kept for a while, and their arrays must stay whole though others destroy them.
    fn construct(&mut self, name: usize) {
        let value = |name: usize, index: usize| (name << 32 | index) as u64;
        let array = self.store.array(&name.to_string(), 1 + 10 * name, |index| value(name, index)).unwrap();
        self.held.push_front((name, array));
        for (name, array) in &self.held {
            let mut values = vec![0; array.len()];
            array.read(0, &mut values).unwrap();
            assert!(values.into_iter().eq((0..=10 * name).map(|index| value(*name, index))), "array {name} changed");
        }
        self.held.truncate(2);
    }

    fn allocate_or_free(&self, slot: usize, len: usize, align: usize) {
        let mark = 1 + (self.rank * SLOTS + slot) as u8;
        if let Some(id) = self.ledger.id(self.rank, slot) {
            let block = self.store.block(id).unwrap();
            let mut bytes = vec![0; block.len()];
            block.get(0, &mut bytes).unwrap();
            assert!(bytes == vec![mark; block.len()], "blocks overlap");
            self.doing(Doing::Freeing);
            self.store.free(id).unwrap();
            self.ledger.set_id(self.rank, slot, None);
        } else {
            self.doing(Doing::Allocating);
            let block = self.store.allocate(len, align).unwrap();
            let id = block.id();
            self.ledger.set_id(self.rank, slot, Some(id));
            block.put(0, &vec![mark; len]).unwrap();
        }
        self.doing(Doing::Other);
    }
}
