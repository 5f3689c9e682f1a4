//! Allocations, messages and embedded locks in use, while one user after another is killed at a random instant.
//! `KILLS` sets how many.

use pshm::store::GuardError;
use pshm::store::{Array, MessageQueue, RwLock};

use crate::common::kills::{die_after, draw, variable};
use crate::embedded::Bank;
use crate::heap::Heap;
use crate::*;

const LONGEST: usize = 3000;
const SLOTS: usize = 64;

struct Shop {
    bank: Bank,
    heap: Heap,
    /// Under the bank's mutex: the offsets and lengths of allocations, each of which is filled with its slot's number.
    slots: Array<u64>,
    pair: RwLock<[u64; 2]>,
    mail: MessageQueue,
}

impl Shop {
    fn open(store: &Store) -> Self {
        Self {
            bank: Bank::open(store),
            heap: Heap::of(store),
            slots: store.array("slots", SLOTS, |_| 0).unwrap(),
            pair: store.rwlock("pair", || [0; 2]).unwrap(),
            mail: store.message_queue("mail", 16, 200).unwrap(),
        }
    }

    /// A death in here leaks at most one allocation.
    fn replace(&self, slot: usize, len: Option<usize>) {
        let word = self.slots.bytes().atomic64(8 * slot).unwrap();
        if let old @ 1.. = word.swap(0) as usize {
            assert!(self.heap.bytes(old >> 16, old & 0xffff).iter().all(|&byte| byte == slot as u8));
            self.heap.free(old >> 16).unwrap();
        }
        if let Some(len) = len {
            let offset = self.heap.allocate(len, 8).unwrap();
            self.heap.bytes(offset, len).fill(slot as u8);
            word.store((offset << 16 | len) as u64);
        }
    }

    fn step(&self, key: (usize, usize)) {
        let choose = |what: &str, limit| draw((key, what), limit);
        match choose("work", 8) {
            0..3 => {
                let (Ok(_guard) | Err(GuardError::OwnerDied(_guard))) = self.bank.mutex().lock_by(PATIENCE) else {
                    panic!("stuck")
                };
                self.replace(choose("slot", SLOTS), Some(choose("len", [40, 512, LONGEST][choose("scale", 3)])));
            }
            3 => match self.pair.write_by(PATIENCE) {
                Ok(mut pair) => (0..2).for_each(|index| *std::hint::black_box(&mut pair[index]) += 1),
                Err(GuardError::OwnerDied(mut pair)) => {
                    pair[1] = pair[0];
                    pair.mark_repaired();
                }
                Err(error) => panic!("{error}"),
            },
            4 => match self.pair.read_by(PATIENCE) {
                Ok(pair) => assert_eq!(pair[0], pair[1]),
                Err(error) => assert_eq!(Error::from(error), Error::OwnerDied),
            },
            5 | 6 => {
                let len = choose("len", 201);
                let sent = self.mail.send_by(&[len as u8; 200][..len], len as u32, Deadline::NOW);
                assert!(matches!(sent, Ok(()) | Err(Error::WouldBlock)));
            }
            _ => _ = self.receive(),
        }
    }

    fn receive(&self) -> Option<u32> {
        let mut buffer = [0; 200];
        let received = self
            .mail
            .recv_by(&mut buffer, Deadline::NOW)
            .inspect_err(|error| assert_eq!(*error, Error::WouldBlock))
            .ok()?;
        assert!(
            received.priority as usize == received.len
                && buffer[..received.len].iter().all(|&byte| byte as usize == received.len)
        );
        Some(received.priority)
    }
}

#[test]
fn the_heap_the_queue_and_the_locks_outlive_random_kills() {
    let victim = user(|store| {
        let (shop, seed): (_, usize) = (Shop::open(&store), variable("KILL_SEED").unwrap());
        die_after(Duration::from_micros(100 + draw(seed, 2000) as u64));
        (0..usize::MAX).for_each(|step| shop.step((seed, step)));
    });
    let kills = variable("KILLS").unwrap_or(150);
    let site = Site::new();
    let store = Store::create(site.path(), SIZE + kills * 4096).unwrap();
    let (shop, fresh) = (Shop::open(&store), store.free_bytes().unwrap());
    for seed in (0..kills).step_by(2) {
        let victims = [seed, seed + 1].map(|seed| site.launch(&victim, 0).env("KILL_SEED", seed.to_string()).spawn());
        victims.into_iter().for_each(|mut victim| victim.expect_signal(nix::sys::signal::SIGKILL));
        (0..50).for_each(|step| shop.step((seed + kills, step)));
        // A queue that has lost a place or its order shows it when it is filled.
        while shop.mail.send_by(&[], 0, Deadline::NOW).is_ok() {}
        let priorities = Vec::from_iter(std::iter::from_fn(|| shop.receive()));
        assert!(priorities.len() == 16 && priorities.is_sorted_by(|a, b| a >= b), "{priorities:?}");
    }
    (0..SLOTS).for_each(|slot| shop.replace(slot, None));
    let leaked = fresh - store.free_bytes().unwrap();
    assert!(leaked <= kills * (LONGEST + 320), "{leaked}");
    // All that is called free can be had, and none of it twice.
    let mut all = Vec::from_iter([LONGEST, 16].into_iter().flat_map(|len| {
        let heap = &shop.heap;
        std::iter::from_fn(move || heap.allocate(len, 8).ok().map(|offset| (offset, len)))
    }));
    all.sort();
    assert!(all.is_sorted_by(|a, b| a.0 + a.1 <= b.0) && all.iter().map(|it| it.1).sum::<usize>() >= SIZE);
}
