//! A store whose users lock, queue, construct and allocate.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use pshm::store::{
    Array, BlockId, GuardError, GuardResult, LockError, MessageQueue, Mutex, RwLock, allocate_near, deallocate_near,
    embedded,
};
use pshm::{Deadline, Error, Store};

use crate::WITNESS;
use crate::ledger::Check;
use crate::member::{Dice, Member};
use crate::stamp::{Order, SHORTEST, Stamp, length};

const LONGEST: usize = 600;
const SLOTS: usize = 8;
/// The shelf has a block's id and a cell's offset in each slot. Then come these two words, and its lock.
const IS_CHANGING_CELL: usize = 3 * SLOTS;
const CELLS_IN_DOUBT: usize = IS_CHANGING_CELL + 1;
const LOCK: usize = CELLS_IN_DOUBT + 1;

struct User<'a> {
    me: &'a Member,
    store: &'a Store,
    /// Each holds two counts, which differ only while they are being raised.
    mutex: Mutex<[u64; 2]>,
    rwlock: RwLock<[u64; 2]>,
    mail: MessageQueue,
    shelf: Array<u64>,
}

pub fn work(me: &Member) {
    let store = &Store::open_or_create(me.folder.join("store"), 1 << 20).unwrap();
    let user = User {
        me,
        store,
        mutex: store.mutex("mutex", || [0; 2]).unwrap(),
        rwlock: store.rwlock("rwlock", || [0; 2]).unwrap(),
        mail: store.message_queue("mail", 8, LONGEST).unwrap(),
        shelf: store.array("shelf", LOCK + 3, |_| 0).unwrap(),
    };
    let (queue, mut order) = (store.queue::<[u8; SHORTEST]>("queue", 4).unwrap(), Order::default());
    me.repeat(
        |dice| {
            me.fork_if_told(|| {
                // This lock works in a child, which becomes a user of its own.
                user.write();
                store.list()
            });
            me.pause(dice);
            (0..8).for_each(|_| user.act(0, dice));
            let stamp = me.stamp(me.account().next_number.fetch_add(1, SeqCst));
            queue.send(stamp.payload(SHORTEST).try_into().unwrap()).unwrap();
        },
        |dice| {
            // Otherwise the quickest receiver might take every value.
            dice.one_in(2).then(|| me.pause(dice));
            let stamp = Stamp::read(&queue.recv().unwrap());
            assert!(stamp.note(&me.ledger), "{stamp:?} came twice");
            order.gap_before(stamp);
            me.count(Check::Queued);
            user.act(1, dice);
        },
    );
}

impl User<'_> {
    fn act(&self, thread: usize, dice: &mut Dice) {
        match dice.below(8) {
            0 => {
                let (mut counts, has_died) = match self.mutex.lock() {
                    Err(LockError::OwnerDied(counts)) => (counts, true),
                    locked => (locked.unwrap(), false),
                };
                self.raise(0, thread, &mut counts, has_died);
                counts.mark_repaired();
            }
            1 => self.write(),
            2 => match self.rwlock.read() {
                Err(GuardError::OwnerDied(_)) => {}
                counts => counts.map(|counts| assert_eq!(counts[0], counts[1])).unwrap(),
            },
            3 => self.pass_mail(dice),
            4 => self.construct(dice),
            _ => self.restock(thread, dice),
        }
    }

    fn write(&self) {
        let (mut counts, has_died) = inherit(self.rwlock.write());
        self.raise(1, 0, &mut counts, has_died);
        counts.mark_repaired();
    }

    fn raise(&self, place: usize, thread: usize, counts: &mut [u64; 2], has_died: bool) {
        assert!(has_died || counts[0] == counts[1], "{counts:?} is half changed, and no death was reported");
        self.hold(place, thread, has_died, || {
            counts[0] += 1;
            (0..50).for_each(|_| _ = black_box(&mut *counts));
            counts[1] = counts[0];
        });
    }

    fn hold(&self, place: usize, thread: usize, has_died: bool, body: impl FnOnce()) {
        let was_left = self.me.occupy(place, thread, body);
        assert!(has_died || !was_left, "two held a lock, or its heir was not told of a death");
        self.me.count(Check::Lock);
        has_died.then(|| self.me.count(Check::Repair));
    }

    /// A message's priority is its length.
    fn pass_mail(&self, dice: &mut Dice) {
        let (len, mut buffer) = (length(dice, LONGEST), [0; LONGEST]);
        let result = if dice.one_in(2) {
            self.mail.send_by(&self.me.stamp(len).payload(len), len as u32, Deadline::NOW)
        } else {
            self.mail.recv_by(&mut buffer, Deadline::NOW).map(|received| {
                assert_eq!(Stamp::read(&buffer[..received.len]).number, received.priority as usize);
                self.me.count(Check::Queued);
            })
        };
        assert!(matches!(result, Ok(()) | Err(Error::WouldBlock)), "{result:?}");
    }

    /// An array must be whole, whoever began to construct it, and stay so though it is destroyed.
    fn construct(&self, dice: &mut Dice) {
        let number = dice.below(4);
        let (name, expected) = (number.to_string(), Stamp { sender: 0, life: 0, number }.payload(100 + number));
        let array = self.store.array(&name, expected.len(), |index| expected[index]).unwrap();
        dice.one_in(2).then(|| self.store.destroy(&name).unwrap());
        let mut bytes = vec![0; array.len()];
        array.read(0, &mut bytes).unwrap();
        assert_eq!(bytes, expected);
        self.me.count(Check::Allocation);
    }

    /// Under an embedded lock, checks and replaces one slot's block or cell.
    fn restock(&self, thread: usize, dice: &mut Dice) {
        let (mut guard, has_died) = inherit(embedded::Mutex::at(self.shelf.bytes(), 8 * LOCK).unwrap().lock());
        self.hold(2, thread, has_died, || {
            has_died.then(|| self.repair_shelf());
            let slot = dice.below(SLOTS);
            if dice.one_in(2) {
                self.replace_block(slot, length(dice, LONGEST))
            } else {
                self.replace_cell(slot)
            }
            self.me.count(Check::Allocation);
            if self.me.rank == WITNESS && dice.one_in(4) {
                // The store has 256 KiB for objects besides its size.
                let taken = self.store.size() + (256 << 10) - self.store.free_bytes().unwrap();
                let excused = self.word(CELLS_IN_DOUBT).load() as usize * SHORTEST;
                self.me.ledger.taken.store(taken.saturating_sub(excused), Relaxed);
            }
        });
        guard.mark_repaired();
    }

    fn word(&self, index: usize) -> pshm::Atomic64<'_> {
        self.shelf.bytes().atomic64(8 * index).unwrap()
    }

    /// Half an id is none.
    fn block_in(&self, slot: usize) -> Option<BlockId> {
        let halves = [0, 1].map(|half| self.word(3 * slot + half).load());
        (!halves.contains(&0)).then(|| bytemuck::cast(halves))
    }

    /// A block that the dead did not shelve can be found and freed. A cell cannot, so it is allowed for.
    fn repair_shelf(&self) {
        let shelved = Vec::from_iter((0..SLOTS).filter_map(|slot| self.block_in(slot)));
        let strays = self.store.blocks().unwrap().into_iter().filter(|id| !shelved.contains(id));
        strays.for_each(|id| self.store.free(id).unwrap());
        self.word(CELLS_IN_DOUBT).fetch_add(self.word(IS_CHANGING_CELL).load());
        self.word(IS_CHANGING_CELL).store(0);
    }

    fn replace_block(&self, slot: usize, len: usize) {
        let shelve = |halves: [u64; 2]| (0..2).for_each(|half| self.word(3 * slot + half).store(halves[half]));
        let old = self.block_in(slot);
        shelve([0; 2]);
        if let Some(id) = old {
            let block = self.store.block(id).unwrap();
            let mut bytes = vec![0; block.len()];
            block.get(0, &mut bytes).unwrap();
            assert_eq!(Stamp::read(&bytes).number, slot);
            self.store.free(id).unwrap();
        }
        let block = self.store.allocate(len, 8).unwrap();
        block.put(0, &self.me.stamp(slot).payload(len)).unwrap();
        shelve(bytemuck::cast(block.id()));
    }

    fn replace_cell(&self, slot: usize) {
        let (start, offset) = (self.store.mapping().unwrap().0, self.word(3 * slot + 2));
        self.word(IS_CHANGING_CELL).store(1);
        // SAFETY: the store is open, a cell has `SHORTEST` bytes, and only the holder of the shelf's lock uses it.
        unsafe {
            if let old @ 1.. = offset.swap(0) as usize {
                assert_eq!(Stamp::read(std::slice::from_raw_parts(start.add(old), SHORTEST)).number, slot);
                deallocate_near(start, start.add(old), Deadline::NEVER).unwrap();
            }
            let cell = allocate_near(start, SHORTEST, 8, Deadline::NEVER).unwrap();
            self.me.stamp(slot).write(std::slice::from_raw_parts_mut(cell, SHORTEST));
            offset.store(cell.offset_from(start) as u64);
        }
        self.word(IS_CHANGING_CELL).store(0);
    }
}

/// The guard, and whether it comes from the dead.
fn inherit<G>(locked: GuardResult<G>) -> (G, bool) {
    match locked {
        Ok(guard) => (guard, false),
        Err(GuardError::OwnerDied(guard)) => (guard, true),
        Err(error) => panic!("{error}"),
    }
}
