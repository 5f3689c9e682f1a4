//! Threads share every end, and samples move between them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use pshm::channel::{Receiver, Sender};

use crate::{Dice, PATIENCE, alone, channel, number_of, stamp};

const THREADS: usize = 3;
const EACH: usize = 5000;
const MEMORY: usize = 64 << 10;

fn on_threads(body: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        (0..THREADS).for_each(|me| {
            drop(scope.spawn({
                let body = &body;
                move || body(me)
            }))
        })
    });
}

/// Each sample must reach exactly one thread, and each thread must get each sender's in order.
fn share(sender: Sender<[u8]>, receiver: Receiver<[u8]>) {
    let seen = Vec::from_iter((0..THREADS * EACH).map(|_| AtomicBool::new(false)));
    let send = |me: usize| {
        let mut dice = Dice::new(me);
        for number in me * EACH..(me + 1) * EACH {
            let mut loan = sender.loan_slice(dice.length(MEMORY / 4).max(8)).wait_by(PATIENCE).unwrap();
            stamp(number, &mut loan);
            sender.publish(loan).unwrap();
        }
    };
    let receive = |_| {
        let mut next = [0; THREADS];
        for _ in 0..EACH {
            let number = number_of(&receiver.recv().wait_by(PATIENCE).unwrap());
            assert!(
                !seen[number].swap(true, Relaxed) && std::mem::replace(&mut next[number / EACH], number + 1) <= number
            );
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| on_threads(send));
        on_threads(receive);
    });
    assert_eq!(receiver.lost(), Ok(0));
}

#[test]
fn a_topic() {
    alone(|| share(channel().memory(MEMORY).capacity(16).publisher().unwrap(), channel().subscriber().unwrap()));
}

#[test]
fn a_work_queue() {
    alone(|| share(channel().memory(MEMORY).capacity(16).producer().unwrap(), channel().worker().unwrap()));
}

#[test]
fn a_service() {
    alone(|| {
        let client = channel().memory(MEMORY).client::<u64, [u8]>().unwrap();
        let server = channel().server::<u64, [u8]>().unwrap();
        let serve = |me| {
            let mut dice = Dice::new(me);
            for _ in 0..EACH {
                let request = server.recv().wait_by(PATIENCE).unwrap();
                let mut loan = request.loan_slice(dice.length(MEMORY / 4).max(8)).wait_by(PATIENCE).unwrap();
                stamp(*request as usize, &mut loan);
                request.publish(loan).unwrap();
            }
        };
        let call = |me: usize| {
            for number in me * EACH..(me + 1) * EACH {
                assert_eq!(number_of(&client.call(&(number as u64)).wait_by(PATIENCE).unwrap()), number);
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| on_threads(serve));
            on_threads(call);
        });
    });
}

#[test]
fn the_parts_of_one_answer() {
    alone(|| {
        let (client, server) = (channel().client::<u64, u64>().unwrap(), channel().server::<u64, u64>().unwrap());
        let mut call = client.send(&0).wait_by(PATIENCE).unwrap();
        let (request, count) = (server.recv().wait_by(PATIENCE).unwrap(), AtomicUsize::new(0));
        thread::scope(|scope| {
            scope.spawn(|| {
                on_threads(|me| {
                    (me * EACH..(me + 1) * EACH)
                        .for_each(|part| request.send(&(part as u64)).wait_by(PATIENCE).unwrap())
                });
                request.finish();
            });
            let mut next = [0; THREADS];
            while let Some(part) = call.next_part().wait_by(PATIENCE).unwrap() {
                let (sender, number) = (*part as usize / EACH, *part as usize % EACH);
                assert_eq!(std::mem::replace(&mut next[sender], number + 1), number);
                count.fetch_add(1, Relaxed);
            }
        });
        assert_eq!(count.into_inner(), THREADS * EACH);
    });
}
