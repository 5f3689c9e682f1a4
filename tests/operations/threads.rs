//! Several threads at one endpoint.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::scope;

use pshm::{Deadline, Error, Peers};

use crate::common::{Job, check, payload};
use crate::{BRIEFLY, LENGTHS, assert_fails};

#[test]
fn each_thread_talks_on_a_tag_of_its_own() {
    for job in [Job::new(2), Job::cramped(2)] {
        job.run(|endpoint| {
            let (world, peer) = (&endpoint.world(), 1 - endpoint.rank());
            let talk = |tag: u64| {
                for (round, len) in LENGTHS.into_iter().cycle().skip(tag as usize).take(80).enumerate() {
                    let (bytes, mut buffer) = (payload((tag, round), len), vec![0_u8; len]);
                    if round % 3 == 0 {
                        world.send_recv((peer, tag, &bytes), (peer, tag, &mut buffer)).unwrap();
                    } else {
                        let send = world.start_send(peer, tag, bytes);
                        buffer = world.recv(Peers::All, tag).unwrap().to_vec();
                        send.wait().unwrap();
                    }
                    check((tag, round), len, &buffer);
                }
            };
            scope(|scope| (0..4).for_each(|tag| _ = scope.spawn(move || talk(tag))));
        });
    }
}

#[test]
fn threads_that_compete_and_give_up_get_each_message_once() {
    const COUNT: u64 = 400;
    Job::cramped(2).run(|endpoint| {
        let (world, len_of) = (endpoint.world(), |tag: u64| LENGTHS[tag as usize % LENGTHS.len()]);
        if endpoint.rank() == 0 {
            (1..=COUNT).for_each(|tag| drop(crate::start_send(&world, 1, tag, len_of(tag))));
            return (0..3).for_each(|_| endpoint.send(1, &[]).unwrap());
        }
        let sum = AtomicU64::new(0);
        let receive = |way: usize| match way {
            0 => endpoint.recv().map(pshm::Message::keep),
            1 => endpoint.recv_by(std::time::Duration::from_micros(20)).map(pshm::Message::keep),
            _ => world.recv(0, pshm::Tags::ANY),
        };
        let work = |way: usize| {
            loop {
                match receive(way) {
                    Err(Error::TimedOut) => {}
                    Ok(message) if message.tag() != 0 => {
                        check(message.tag(), len_of(message.tag()), &message);
                        sum.fetch_add(message.tag(), Relaxed);
                    }
                    last => return drop(last.unwrap()),
                }
            }
        };
        scope(|scope| (0..3).for_each(|way| _ = scope.spawn(move || work(way))));
        // One that was put back may have been overtaken by the last ones.
        while sum.load(Relaxed) != COUNT * (COUNT + 1) / 2 {
            sum.fetch_add(receive(0).unwrap().tag(), Relaxed);
        }
        assert_fails!(endpoint.recv_by(Deadline::NOW), Error::WouldBlock);
    });
}

#[test]
fn cancelling_wakes_the_thread_that_waits() {
    Job::new(1).run(|endpoint| {
        let receive = endpoint.world().start_recv(0, 1);
        scope(|scope| {
            scope.spawn(|| assert_fails!(receive.complete_by(Deadline::NEVER), Error::Cancelled));
            std::thread::sleep(BRIEFLY);
            assert!(receive.cancel());
        });
    });
}
