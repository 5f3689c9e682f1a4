//! A work queue in which every member both produces and works. Each sample must be done, and only a death repeats one.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use pshm::Channel;

use crate::ledger::{Check, WINDOW};
use crate::member::Member;
use crate::stamp::{Order, Stamp, length};
use crate::topics::{LONGEST, MEMORY, check_for_leaks};

pub fn work(me: &Member) {
    let queue = Channel::named(me.folder.join("queue")).memory(MEMORY).capacity(16).retries(63);
    let (worker, producer) = (queue.worker::<[u8]>().unwrap(), queue.producer::<[u8]>().unwrap());
    let (account, mut order) = (me.account(), Order::default());
    me.repeat(
        |dice| {
            me.fork_if_told(|| producer.receivers());
            me.pause(dice);
            check_for_leaks(me, dice, || drop(producer.loan_slice(producer.largest()).wait().unwrap()));
            let number = account.next_number.fetch_add(1, SeqCst);
            let (sent, received) = (&account.sent[number % WINDOW], &account.received[number % WINDOW]);
            // This hangs if a sample has been lost, also one of a predecessor's.
            while received.load(SeqCst) < sent.load(SeqCst) {
                thread::sleep(Duration::from_millis(1));
            }
            producer.send(&me.stamp(number).payload(length(dice, LONGEST))).wait().unwrap();
            sent.store(number + 1, SeqCst);
        },
        |dice| {
            let sample = worker.recv().wait().unwrap();
            dice.dawdle();
            let stamp = Stamp::read(&sample);
            let is_new = stamp.note(&me.ledger);
            if sample.retries() == 0 {
                assert!(is_new, "{stamp:?} came twice");
                order.gap_before(stamp);
            } else {
                me.count(Check::Retry);
            }
            me.count(Check::Work);
        },
    );
}
