//! Topics on which every member both publishes and subscribes.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use pshm::channel::{Receiver, Sender};
use pshm::gpu::Devices;
use pshm::{Channel, Store};

use crate::WITNESS;
use crate::ledger::Check;
use crate::member::{Dice, Member};
use crate::stamp::{Order, Stamp, length};

pub const MEMORY: usize = 512 << 10;
pub const LONGEST: usize = MEMORY / 8;

pub fn lossless(me: &Member) {
    on_host(me, Channel::named(&me.name), false);
}

pub fn dropping(me: &Member) {
    let store = Store::open_or_create(me.folder.join("store"), 4 << 20).unwrap();
    on_host(me, Channel::in_store(&store, "topic").drop_oldest(true).history(4), true);
}

fn on_host(me: &Member, topic: Channel, drops: bool) {
    let topic = topic.memory(MEMORY).capacity(16);
    let (subscriber, publisher) = (topic.subscriber::<[u8]>().unwrap(), topic.publisher::<[u8]>().unwrap());
    let (mut order, mut excused) = (Order::default(), 0);
    let publish = |stamp: Stamp, len| {
        let mut loan = publisher.loan_slice(len).wait().unwrap();
        stamp.write(&mut loan);
        publisher.publish(loan).unwrap();
    };
    let largest = || drop(publisher.loan_slice(publisher.largest()).wait().unwrap());
    me.repeat(
        |dice| send_next(me, &publisher, dice, publish, largest),
        |_| {
            let sample = subscriber.recv().wait().unwrap();
            assert!(drops || sample.lost_before() == 0);
            excused += sample.lost_before() as usize;
            let gap = order.gap_before(Stamp::read(&sample));
            excused = excused.checked_sub(gap).expect("more samples are missing than were said to be lost");
            me.count(Check::Sample);
        },
    );
}

pub fn on_gpu(me: &Member) {
    let topic = Channel::named(&me.name).on_any_gpu(&Devices::simulated(1).unwrap()).memory(MEMORY).capacity(16);
    let (subscriber, publisher): (Receiver<u64>, Sender<u64>) =
        (topic.subscriber().unwrap(), topic.publisher().unwrap());
    let [writing, reading] = [(); 2].map(|()| publisher.device().unwrap().stream().unwrap());
    let mut order = Order::default();
    let publish = |stamp: Stamp, len| {
        let mut loan = publisher.loan_gpu(len).wait().unwrap();
        *loan = stamp.number as u64;
        loan.gpu(&writing).unwrap().write(0, &stamp.payload(len)).unwrap();
        publisher.publish(loan).unwrap();
        writing.synchronize().unwrap();
    };
    let largest = || drop(publisher.loan_gpu(publisher.largest()).wait().unwrap());
    me.repeat(
        |dice| send_next(me, &publisher, dice, publish, largest),
        move |_| {
            let sample = subscriber.recv().wait().unwrap();
            let mut bytes = vec![0; sample.gpu_len()];
            sample.gpu(&reading).unwrap().read(0, &mut bytes).unwrap();
            let stamp = Stamp::read(&bytes);
            assert_eq!((*sample, order.gap_before(stamp)), (stamp.number as u64, 0), "at {stamp:?}");
            me.count(Check::GpuSample);
        },
    );
}

/// A replacement goes on from its predecessor's number, so a sample that is lost with its sender leaves a gap.
fn send_next<T: pshm::channel::Payload + ?Sized>(
    me: &Member,
    publisher: &Sender<T>,
    dice: &mut Dice,
    publish: impl Fn(Stamp, usize),
    borrow_largest: impl Fn(),
) {
    me.fork_if_told(|| publisher.receivers());
    me.pause(dice);
    check_for_leaks(me, dice, borrow_largest);
    publish(me.stamp(me.account().next_number.load(SeqCst)), length(dice, LONGEST));
    me.account().next_number.fetch_add(1, SeqCst);
}

/// Unless a topic drops, its largest sample takes all of its memory. So this hangs if any has been lost with the dead.
pub fn check_for_leaks(me: &Member, dice: &mut Dice, borrow_largest: impl Fn()) {
    if me.rank == WITNESS && dice.one_in(64) {
        me.ledger.is_draining.store(true, SeqCst);
        borrow_largest();
        me.ledger.is_draining.store(false, SeqCst);
        me.count(Check::LargestLoan);
    }
    while me.ledger.is_draining.load(SeqCst) {
        thread::sleep(Duration::from_millis(1));
    }
}
