//! A service in which every member both calls and serves. A call gets all of its answers, unless its server dies.

use std::sync::atomic::Ordering::SeqCst;

use pshm::channel::Call;
use pshm::{Channel, Error};

use crate::ledger::Check;
use crate::member::Member;
use crate::stamp::{Order, Stamp, length};

/// So small beside the memory that a client which reads one call's answers never holds up another's.
const LONGEST: usize = 16 << 10;

pub fn work(me: &Member) {
    let service = Channel::named(&me.name).memory(1 << 20).capacity(16);
    let (server, client) = (service.server::<[u8], [u8]>().unwrap(), service.client::<[u8], [u8]>().unwrap());
    let mut order = Order::default();
    me.repeat(
        |dice| {
            me.fork_if_told(|| client.receivers());
            me.pause(dice);
            let calls = Vec::from_iter((0..=dice.below(3)).map(|_| {
                let stamp = me.stamp(me.account().next_number.fetch_add(1, SeqCst));
                (stamp, client.send(&stamp.payload(length(dice, LONGEST))).wait().unwrap())
            }));
            // Some are abandoned.
            calls.into_iter().filter(|_| !dice.one_in(16)).for_each(|(stamp, call)| take_answers(me, stamp, call));
        },
        |dice| {
            let request = server.recv().wait().unwrap();
            dice.dawdle();
            let stamp = Stamp::read(&request);
            assert!(stamp.note(&me.ledger), "{stamp:?} came twice");
            order.gap_before(stamp);
            for answer in answers(stamp) {
                request.send(&answer.payload(length(dice, LONGEST))).wait().unwrap();
            }
            request.finish();
        },
    );
}

fn answers(call: Stamp) -> impl Iterator<Item = Stamp> {
    (0..call.number % 4).map(move |part| Stamp { number: 4 * call.number + part, ..call })
}

fn take_answers(me: &Member, stamp: Stamp, mut call: Call<[u8]>) {
    for expected in answers(stamp).map(Some).chain([None]) {
        match call.next_part().wait() {
            Err(Error::Unanswered { server_died: true, .. }) => return me.count(Check::Unanswered),
            answer => assert_eq!(answer.unwrap().map(|answer| Stamp::read(&answer)), expected),
        }
        expected.inspect(|_| me.count(Check::Answer));
    }
}
