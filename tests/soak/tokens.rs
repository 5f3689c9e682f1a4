//! Tasks that take turns with the tokens and engines of two GPUs.

use std::sync::atomic::Ordering::Relaxed;

use pshm::Store;
use pshm::gpu::{Engine, Partition, Priority, Task};

use crate::WITNESS;
use crate::ledger::Check;
use crate::member::{Dice, Member};

const TOKENS: usize = 4;

pub fn work(me: &Member) {
    let store = Store::open_or_create(me.folder.join("store"), 1 << 20).unwrap();
    let partition = Partition::options().gpus(["0", "1"]).tokens_per_gpu(TOKENS / 2).open(&store, "gpus").unwrap();
    let (mut first, mut second) = (partition.task("first"), partition.task("second"));
    me.repeat(
        |dice| {
            me.fork_if_told(|| partition.requests());
            take_turn(me, 0, &mut first, dice);
            if me.rank == WITNESS {
                // A request counts as 256 bytes, so the 16 that the living can have are within what is allowed.
                me.ledger.taken.store(partition.requests().unwrap().len() << 8, Relaxed);
            }
        },
        |dice| take_turn(me, 1, &mut second, dice),
    );
}

fn take_turn(me: &Member, thread: usize, task: &mut Task, dice: &mut Dice) {
    me.pause(dice);
    task.set_priority(Priority::Level(dice.below(3) as i32));
    let tokens = if dice.one_in(8) { task.acquire_several(2).unwrap() } else { vec![task.acquire().unwrap()] };
    for mut token in tokens {
        let was_told = token.last_holder_died();
        let was_left = me.occupy(token.index(), thread, || {
            let engine = token.lock(Engine::Execute).unwrap();
            me.occupy(TOKENS + engine.gpu(), thread, || (0..100).for_each(|_| std::hint::spin_loop()));
        });
        assert!(was_told || !was_left, "two held a token, or its heir was not told of a death");
        me.count(Check::Token);
        was_told.then(|| me.count(Check::Inheritance));
    }
}
