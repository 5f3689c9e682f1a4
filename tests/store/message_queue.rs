//! Message queues.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pshm::store::MessageQueue;

use crate::common::is_child;
use crate::common::kills::draw;
use crate::*;

#[test]
fn messages_come_by_priority_and_then_in_order() {
    with_new_store(|store| {
        let (queue, mut model) = (store.message_queue("mail", 50, 33).unwrap(), BTreeMap::new());
        for step in 0..20_000 {
            // It drifts between empty and full.
            if draw((step, "sends"), 10) < if step / 500 % 2 == 0 { 7 } else { 3 } {
                let (message, priority) =
                    (vec![step as u8; draw(step, 34)], [0, 1, 2, u32::MAX][draw((step, "rank"), 4)]);
                let expected = if model.len() < 50 { Ok(()) } else { Err(Error::WouldBlock) };
                assert_eq!(queue.send_by(&message, priority, Deadline::NOW), expected);
                expected.ok().map(|()| model.insert((Reverse(priority), step), message));
            } else {
                let mut buffer = [0; 33];
                let received =
                    queue.recv_by(&mut buffer, Deadline::NOW).map(|it| (it.priority, buffer[..it.len].to_vec()));
                let first = model.pop_first().map(|((Reverse(priority), _), message)| (priority, message));
                assert_eq!(received, first.ok_or(Error::WouldBlock));
            }
            assert_eq!(queue.len(), model.len());
        }
    });
}

#[test]
fn wrong_sizes_are_refused_and_lose_nothing() {
    with_new_store(|store| {
        let queue = store.message_queue("mail", 1, 4).unwrap();
        assert_gives_up(|deadline| queue.recv_by(&mut [0; 4], deadline));
        assert_fails!(queue.send(b"five!", 0), Error::TooLarge { value: 5, limit: 4, .. });
        queue.send(b"abc", 7).unwrap();
        assert_gives_up(|deadline| queue.send_by(b"", 9, deadline));
        assert_fails!(queue.recv(&mut [0; 2]), Error::TooLarge { value: 3, limit: 2, .. });

        let found: MessageQueue = find(&store, "mail");
        assert_eq!((found.capacity(), found.max_len(), found.recv(&mut [0; 3]).unwrap().priority), (1, 4, 7));
        assert_fails!(store.message_queue("mail", 1, 5), Error::WrongType(text) if text.contains("up to 4 bytes"));
        assert_fails!(store.message_queue("mail", 2, 4), Error::WrongType(_));
        assert_fails!(store.message_queue("none", 0, 4), Error::Setting { .. });
        assert_fails!(store.message_queue("wide", 1, 1 << 32), Error::TooLarge { .. });
        assert_fails!(store.message_queue("huge", u32::MAX as usize, u32::MAX as usize), Error::Setting { .. });
        assert_fails!(store.message_queue("large", 1000, SIZE), Error::NoMemory { .. });
        store.message_queue("signals", 1, 0).unwrap().send(&[], 0).unwrap();
    });
}

#[test]
fn many_senders_and_receivers_pass_each_message_once() {
    const EACH: u64 = 10_000;
    let party = user(|store| {
        let (queue, total) = (store.message_queue("mail", 4, 8).unwrap(), counter(&store));
        halt();
        for step in 0..EACH {
            let mut buffer = step.to_ne_bytes();
            if number() < 2 {
                queue.send(&buffer, step as u32 % 3).unwrap();
            } else {
                queue.recv(&mut buffer).unwrap();
                *total.lock().unwrap() += u64::from_ne_bytes(buffer);
            }
        }
    });
    let (site, store) = Site::with_store();
    Process::expect_success(site.race(&party, 4));
    assert_eq!(*counter(&store).lock().unwrap(), EACH * (EACH - 1));
}

#[test]
fn a_child_uses_its_parents_handle() {
    with_new_store(|store| {
        let queue = store.message_queue("mail", 1, 5).unwrap();
        if is_child() {
            queue.send(b"child", 1).unwrap();
            drop((queue, store));
            std::process::exit(0);
        }
        let mut buffer = [0; 5];
        assert_eq!((queue.recv_by(&mut buffer, Deadline::NOW).unwrap().len, &buffer), (5, b"child"));
    });
}
