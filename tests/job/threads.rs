//! One endpoint, shared between threads.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, thread};

use pshm::{ActiveMessage, MAX_PAYLOAD, Request};

use crate::common::{Job, check, fill, payload};
use crate::{Counter, PING, PONG, mixed_len};

const THREADS: usize = 3;
const COUNT: usize = 2000;

fn in_threads(count: usize, body: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for index in 0..count {
            let body = &body;
            scope.spawn(move || body(index));
        }
    });
}

#[test]
fn plain_messages_arrive_once_and_in_each_threads_order() {
    for job in [Job::new(2), Job::cramped(2)] {
        job.run(|endpoint| {
            let received = Mutex::new(Vec::new());
            let send = |thread: usize| {
                for number in 0..COUNT {
                    let mut buffer = endpoint.reserve(1 - endpoint.rank(), 16 + mixed_len(number) / 2).unwrap();
                    buffer[..16].copy_from_slice(bytemuck::bytes_of(&[thread, number]));
                    fill([thread, number], &mut buffer[16..]);
                    buffer.commit();
                }
            };
            let receive = || {
                let mut latest = [None; THREADS];
                for _ in 0..COUNT {
                    let message = endpoint.recv().unwrap();
                    let key @ [thread, number]: [usize; 2] = *bytemuck::from_bytes(&message[..16]);
                    check(key, mixed_len(number) / 2, &message[16..]);
                    assert!(latest[thread].replace(number) < Some(number));
                    received.lock().unwrap().push(key);
                }
            };
            in_threads(2 * THREADS, |index| if index < THREADS { send(index) } else { receive() });
            let mut received = received.into_inner().unwrap();
            received.sort();
            assert!(received.into_iter().eq((0..THREADS * COUNT).map(|index| [index / COUNT, index % COUNT])));
        });
    }
}

#[test]
fn threads_send_poll_and_wait_at_once() {
    const RANKS: usize = 3;
    type Counters = [[Counter; THREADS]; RANKS];
    static REQUESTS: Counters = [const { [const { Counter::new() }; THREADS] }; RANKS];
    static REPLIES: Counters = [const { [const { Counter::new() }; THREADS] }; RANKS];

    /// Counts last, so that handlers that overlap for one source would see the wrong number.
    fn take(counters: &Counters, message: &ActiveMessage<'_>) {
        let thread = message.args()[0] as usize;
        let counter = &counters[message.source()][thread];
        check((thread, counter.get()), mixed_len(counter.get()), message.payload());
        counter.add();
    }

    for job in [Job::new(RANKS), Job::cramped(RANKS)] {
        job.run(|endpoint| {
            let echo = |request: Request<'_>| {
                take(&REQUESTS, &request);
                let (args, payload) = (request.args(), request.payload());
                request.reply(PONG).args(args).payload(payload).send()
            };
            endpoint.handlers().on_request(PING, echo).unwrap();
            endpoint.handlers().on_reply(PONG, |reply| take(&REPLIES, &reply)).unwrap();
            endpoint.barrier().unwrap();

            let all_answered = || REPLIES.iter().flatten().all(|replies| replies.get() == COUNT / 4);
            let ask = |thread: usize| {
                for number in 0..COUNT / 4 {
                    let bytes = payload((thread, number), mixed_len(number));
                    for (to, replies) in REPLIES.iter().enumerate() {
                        endpoint.request(to, PING).args(&[thread as u32]).payload(&bytes).send().unwrap();
                        if number % 50 == 0 {
                            replies[thread].await_count(endpoint, number + 1);
                        }
                    }
                }
            };
            in_threads(THREADS + 3, |index| match index.checked_sub(THREADS) {
                None => ask(index),
                Some(0) => endpoint.wait_until(all_answered).unwrap(),
                Some(1) => (0..100).for_each(|id| assert_eq!(endpoint.exchange(&id).unwrap(), [id; RANKS])),
                Some(_) => {
                    while !all_answered() {
                        endpoint.poll().unwrap();
                        thread::yield_now();
                    }
                }
            });
        });
    }
}

#[test]
fn waiting_threads_sleep_until_woken() {
    fn is_asleep(thread: nix::unistd::Pid) -> bool {
        fs::read_to_string(format!("/proc/self/task/{thread}/status")).unwrap().contains("(sleeping)")
    }

    Job::new(1).run(|endpoint| {
        for _ in 0..50 {
            let (waiters, flag) = (Mutex::new(Vec::new()), AtomicBool::new(false));
            in_threads(THREADS + 1, |index| {
                if index < THREADS {
                    waiters.lock().unwrap().push(nix::unistd::gettid());
                    return endpoint.wait_until(|| flag.load(SeqCst)).unwrap();
                }
                while waiters.lock().unwrap().iter().filter(|&&waiter| is_asleep(waiter)).count() < THREADS {
                    thread::yield_now();
                }
                flag.store(true, SeqCst);
                endpoint.wake();
            });
        }
    });
}

#[test]
fn no_wake_up_is_lost() {
    Job::new(1).run(|endpoint| {
        let turn = Counter::new();
        in_threads(THREADS, |index| {
            for mine in (index..THREADS * COUNT).step_by(THREADS) {
                turn.await_count(endpoint, mine);
                assert_eq!(turn.next(), mine);
                endpoint.wake();
            }
        });
    });
}

#[test]
fn small_messages_do_not_starve_a_large_one() {
    // The first length takes much of the ring, and the second many pages.
    for (small, large) in [(8, 900), (2000, MAX_PAYLOAD)] {
        Job::cramped(2).env("PSHM_QUEUE_DEPTH", "64").run(|endpoint| {
            let large_ones = Counter::new();
            if endpoint.rank() == 1 {
                while let message = endpoint.recv().unwrap()
                    && !message.is_empty()
                {
                    if message.len() != small {
                        check(large_ones.next(), large, &message);
                    }
                }
                return assert_eq!(large_ones.get(), 100);
            }
            // The small ones stop only when the large ones are through.
            in_threads(THREADS, |index| {
                while large_ones.get() < 100 {
                    let number = large_ones.get();
                    endpoint.send(1, &payload(number, if index == 0 { large } else { small })).unwrap();
                    if index == 0 {
                        large_ones.add();
                    }
                }
            });
            endpoint.send(1, &[]).unwrap();
        });
    }
}
