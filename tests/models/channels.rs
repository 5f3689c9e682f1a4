//! A channel's samples are never torn, lost or given twice, and no sleeper misses one or its memory.
//!
//! Except where extents are placed, a record's sample is the unit that has its index.

use std::cell::{Cell, RefCell};

use crate::channel::arena::{Extent, Survey};
use crate::channel::log::Found;
use crate::channel::needs::Taken;
use crate::channel::record::{Claim, Phase, Token};
use crate::channel_board::{ANSWERS, Board, Kind, RECORDS, SAMPLES, Settings, UNITS};
use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::os::atomic::leave_out_fences_after_updates;
use crate::os::memory::Shared;
use crate::sync::event::{Event, Fenced};
use crate::{Thread, check, thread};

const PLACES: usize = 3;

fn board(kind: Kind) -> Shared<Board> {
    let board = Board::new(Settings { kind, history: 0, retries: 1 }, PLACES);
    board.places.iter().for_each(|place| place.generation.store(1, Relaxed));
    board.arena(SAMPLES).state.records_used.store(RECORDS as u64, Relaxed);
    board.into()
}

fn token(place: usize) -> Token {
    Token::new(place, 1)
}

/// The steps of `Waiting::wait_by`, without its spinning.
fn wait<T>(event: &Event, mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        let ticket = event.prepare_to_sleep();
        match attempt() {
            Some(done) => return done,
            None => event.sleep(ticket, None),
        }
    }
}

/// The steps of a channel's ends.
impl Board {
    fn try_lend(&self, pool: usize, index: usize, me: usize, value: u64) -> Option<Taken> {
        let taken = self.take_spare(pool, index, self.log().floor(), token(me))?;
        self.write(pool, index, value);
        Some(taken)
    }

    fn publish(&self, Taken { index, turn }: Taken) -> u64 {
        let position = self.log().append(index, 0, 0);
        self.record(SAMPLES, index).let_go(turn);
        self.header.arrived.notify_after_fence();
        position
    }

    fn try_send(&self, index: usize, me: usize, value: u64) -> Option<u64> {
        self.try_lend(SAMPLES, index, me, value).map(|taken| self.publish(taken))
    }

    fn try_call(&self, index: usize, me: usize, value: u64) -> Option<u64> {
        let taken = self.try_lend(SAMPLES, index, me, value)?;
        self.record(SAMPLES, index).await_answers(token(me));
        Some(self.publish(taken))
    }

    fn try_answer(&self, call: usize, index: usize, me: usize, value: u64) -> Option<bool> {
        let (taken, answer) = (self.try_lend(ANSWERS, index, me, value)?, self.record(ANSWERS, index));
        let is_delivered = self.record(SAMPLES, call).try_answer(call, answer, index);
        answer.let_go(taken.turn);
        if is_delivered {
            self.places[0].answered.notify_after_fence();
        }
        Some(is_delivered)
    }

    fn try_take(&self, position: u64, me: usize) -> Option<usize> {
        let Found::Sample(index) = self.log().find(position) else { return None };
        self.log().try_read(position, index, me).then(|| {
            self.places[me].pass(position);
            self.header.room.notify_after_fence();
            index
        })
    }

    fn read_and_release(&self, index: usize, me: usize) -> u64 {
        let value = self.read(SAMPLES, index);
        self.record(SAMPLES, index).stop_reading(me);
        self.header.room.notify_after_fence();
        value
    }

    fn try_claim(&self, me: usize) -> Option<(usize, Claim)> {
        self.log().claim_first(token(me), |_| ()).inspect(|_| self.header.room.notify_after_fence())
    }

    fn try_adopt(&self, me: usize) -> Option<(usize, Claim)> {
        (0..RECORDS).find_map(|index| {
            let (record, claim) = (self.record(SAMPLES, index), self.record(SAMPLES, index).claim());
            let retry = claim.retried_by(token(me));
            (claim.is_orphan(&self.places) && record.try_change_claim(claim, retry)).then_some((index, retry))
        })
    }

    fn read_and_finish(&self, pool: usize, (index, claim): (usize, Claim)) -> u64 {
        let value = self.read(pool, index);
        self.record(pool, index).end_claim(claim, Phase::Done);
        self.header.room.notify_after_fence();
        value
    }

    /// And is noticed.
    fn die(&self, me: usize) {
        self.places[me].generation.fetch_add(1, AcqRel);
        self.header.arrived.notify(Fenced::ByBoth);
        self.header.room.notify_after_fence();
    }

    fn place(&self, index: usize, mut survey: Survey, len: u32) -> Option<Extent> {
        let arena = self.arena(SAMPLES);
        loop {
            arena.update(&mut survey);
            let known = |survey: &mut Survey| survey.first_gap(len).or_else(|| arena.above_top(survey, len));
            let extent = known(&mut survey).or_else(|| {
                survey = arena.survey();
                known(&mut survey)
            })?;
            if arena.try_place(&mut survey, index, extent.clone()) {
                extent.clone().for_each(|unit| self.write(SAMPLES, unit as usize, index as u64));
                return Some(extent);
            }
        }
    }
}

#[test]
fn two_senders_and_a_sleeping_subscriber() {
    check(2, || {
        let board = board(Kind::Topic);
        let sender = |me| {
            let taken = board.take_spare(SAMPLES, me, 0, token(me)).unwrap();
            thread(&board, move |board| {
                board.write(SAMPLES, me, 1 << me);
                assert!(board.publish(taken) < 2);
            })
        };
        let subscriber = thread(&board, |board| {
            let take = |position| wait(&board.header.arrived, || board.try_take(position, 2));
            assert_eq!(board.read(SAMPLES, take(0)) + board.read(SAMPLES, take(1)), 3);
        });
        vec![sender(0), sender(1), subscriber]
    });
}

#[test]
fn two_senders_and_one_record() {
    check(4, || {
        let board = board(Kind::Topic);
        // The first to take it gives it back, or publishes it.
        let lend = thread(&board, |board| {
            board.try_lend(SAMPLES, 0, 0, 1).inspect(|taken| board.record(SAMPLES, 0).let_go(taken.turn));
        });
        let send = thread(&board, |board| {
            board.try_send(0, 1, 2).inspect(|_| assert_eq!(board.read(SAMPLES, 0), 2));
        });
        vec![lend, send]
    });
}

#[test]
fn reading_against_dropping_and_wrapping() {
    check(3, || {
        let board = board(Kind::Topic);
        board.try_send(0, 0, 0).unwrap();
        let publisher = thread(&board, |board| {
            for position in 1..=2 {
                board.log().raise_floor(position);
                assert_eq!(
                    (0..RECORDS).find_map(|index| board.try_send(index, 0, position)).unwrap_or(position),
                    position
                );
            }
        });
        let subscriber = thread(&board, |board| {
            let take = |position| board.try_take(position, 1).map(|index| board.read_and_release(index, 1));
            match take(0) {
                Some(value) => assert_eq!(value, 0),
                None => {
                    let floor = board.log().floor();
                    assert!(floor > 0 && take(floor).is_none_or(|value| value == floor));
                }
            }
        });
        vec![publisher, subscriber]
    });
}

#[test]
fn one_sender_drops_and_another_reuses() {
    check(3, || {
        let board = board(Kind::Topic);
        board.try_send(0, 0, 0).unwrap();
        let subscriber = thread(&board, |board| {
            board.try_take(0, 2).inspect(|&index| assert_eq!(board.read_and_release(index, 2), 0));
        });
        let dropper = thread(&board, |board| assert_eq!(board.log().raise_floor(1), 1));
        vec![subscriber, dropper, thread(&board, |board| _ = board.try_lend(SAMPLES, 0, 1, 1))]
    });
}

#[test]
fn joining_against_taking_stock() {
    check(4, || {
        leave_out_fences_after_updates();
        // The floor, and the subscriber's first position once it has one.
        let shared = (board(Kind::Topic), Shared::new((Cell::new(0), Cell::new(u64::MAX))));
        let publisher = thread(&shared, |(board, seen)| {
            for index in 0..RECORDS {
                seen.0.set(board.take_stock(board.try_send(index, 0, 1).unwrap() + 1, 0).floor);
                assert!(seen.0.get() <= seen.1.get());
            }
        });
        let subscriber = thread(&shared, |(board, seen)| {
            seen.1.set(board.subscribe(&board.places[1]));
            assert!(seen.0.get() <= seen.1.get());
        });
        vec![publisher, subscriber]
    });
}

/// A sender that sleeps until the first record is free, and overwrites its sample.
fn reuser(board: &Shared<Board>, pool: usize) -> Thread {
    thread(board, move |board| {
        wait(&board.header.room, || {
            board.take_stock(1, 0);
            board.try_lend(pool, 0, 2, 2)
        });
    })
}

#[test]
fn a_subscribers_release_against_a_sleeping_sender() {
    for dies in [false, true] {
        check(4, move || {
            let board = board(Kind::Topic);
            board.subscribe(&board.places[1]);
            board.try_send(0, 0, 1).unwrap();
            let subscriber = thread(&board, move |board| {
                let index = board.try_take(0, 1).unwrap();
                assert_eq!(if dies { board.read(SAMPLES, index) } else { board.read_and_release(index, 1) }, 1);
                if dies {
                    board.die(1);
                }
            });
            vec![subscriber, reuser(&board, SAMPLES)]
        });
    }
}

#[test]
fn taking_against_a_sender_that_waits_for_room() {
    for kind in [Kind::Topic, Kind::WorkQueue] {
        check(4, move || {
            let board = board(kind);
            board.subscribe(&board.places[1]);
            board.try_send(0, 0, 1).unwrap();
            let receiver = thread(&board, move |board| {
                assert!(if kind == Kind::Topic {
                    board.try_take(0, 1).is_some()
                } else {
                    board.try_claim(1).is_some()
                });
            });
            let has_room = |board: &Board| (board.take_stock(1, 0).slowest == 1).then_some(());
            vec![receiver, thread(&board, move |board| wait(&board.header.room, || has_room(&board)))]
        });
    }
}

#[test]
fn a_workers_release_against_a_sleeping_sender() {
    check(4, || {
        let board = board(Kind::WorkQueue);
        board.try_send(0, 0, 1).unwrap();
        let worker = thread(&board, |board| assert_eq!(board.read_and_finish(SAMPLES, board.try_claim(1).unwrap()), 1));
        vec![worker, reuser(&board, SAMPLES)]
    });
}

#[test]
fn a_late_worker_against_reuse() {
    check(3, || {
        let shared = (board(Kind::WorkQueue), Shared::new(RefCell::new(Vec::new())));
        shared.0.try_send(0, 0, 0).unwrap();
        let work = |board: &Board, done: &RefCell<Vec<u64>>, me| {
            let Some((index, claim)) = board.try_claim(me) else { return };
            let value = board.read_and_finish(SAMPLES, (index, claim));
            assert!(value == claim.position() && !done.borrow().contains(&value));
            done.borrow_mut().push(value);
        };
        let worker_and_producer = thread(&shared, move |(board, done)| {
            work(&board, &done, 0);
            board.try_send(0, 0, 1);
        });
        vec![worker_and_producer, thread(&shared, move |(board, done)| work(&board, &done, 1))]
    });
}

#[test]
fn two_workers_and_one_dies() {
    for has_raised_floor in [false, true] {
        check(3, move || {
            let board = board(Kind::WorkQueue);
            (0..RECORDS).for_each(|index| _ = board.try_send(index, 2, 1 << index).unwrap());
            let victim = thread(&board, move |board| {
                if has_raised_floor {
                    board.try_claim(0).inspect(|&(index, _)| assert_eq!(board.read(SAMPLES, index), 1 << index));
                } else {
                    board.record(SAMPLES, 0).try_change_claim(Claim::open(0), Claim::open(0).to(Phase::Held, token(0)));
                }
                board.die(0);
            });
            let survivor = thread(&board, |board| {
                let take = || wait(&board.header.arrived, || board.try_adopt(1).or_else(|| board.try_claim(1)));
                assert_eq!(board.read_and_finish(SAMPLES, take()) + board.read_and_finish(SAMPLES, take()), 3);
                assert!(
                    board.try_claim(1).is_none()
                        && (0..RECORDS).all(|index| board.try_lend(SAMPLES, index, 1, 0).is_some())
                );
            });
            vec![victim, survivor]
        });
    }
}

#[test]
fn what_is_given_up_is_counted_once() {
    for orders in [[[0, 1], [0, 1]], [[0, 1], [1, 0]]] {
        check(2, move || {
            let board = board(Kind::WorkQueue);
            let orphans = [0, 1].map(|index| {
                board.try_send(index, 2, 0).unwrap();
                let retry = board.try_claim(2).unwrap().1.retried_by(token(2));
                board.record(SAMPLES, index).end_claim(retry, Phase::Dropped);
                board.record(SAMPLES, index).claim()
            });
            let worker = |order: [usize; 2]| {
                thread(&board, move |board| {
                    order.into_iter().for_each(|index| board.give_up(index, orphans[index]));
                    assert!((0..RECORDS).all(|index| board.record(SAMPLES, index).claim().phase() == Phase::Done));
                    assert_eq!(board.header.given_up.load(Acquire), 2);
                })
            };
            orders.map(worker).into()
        });
    }
}

/// The client in place 0 has a call in record 0, which the server in place 1 has claimed.
fn call_in_hand() -> (Shared<Board>, (usize, Claim)) {
    let board = board(Kind::Service);
    board.try_call(0, 0, 1).unwrap();
    let claimed = board.try_claim(1).unwrap();
    (board, claimed)
}

fn drop_call(board: &Board) {
    let call = board.record(SAMPLES, 0);
    while !call.try_abandon(call.answers()) {}
    board.header.room.notify_after_fence();
}

#[test]
fn an_answer_against_a_sleeping_client() {
    check(4, || {
        let (board, _) = call_in_hand();
        let client = thread(&board, |board| {
            let call = board.record(SAMPLES, 0);
            let answers =
                wait(&board.places[0].answered, || Some(call.answers()).filter(|answers| answers.count() == 1));
            assert_eq!(board.read(ANSWERS, answers.newest()), 7);
        });
        vec![client, thread(&board, |board| assert_eq!(board.try_answer(0, 1, 1, 7), Some(true)))]
    });
}

#[test]
fn an_answer_against_a_dropped_call() {
    check(3, || {
        let (board, claimed) = call_in_hand();
        let server = thread(&board, move |board| {
            board.try_answer(0, 0, 1, 7).unwrap();
            assert_eq!(board.read_and_finish(SAMPLES, claimed), 1);
            // However that went, the answer's record comes back.
            wait(&board.header.room, || board.try_lend(ANSWERS, 0, 1, 8));
        });
        let client = thread(&board, |board| {
            drop_call(&board);
            if board.try_call(0, 0, 2).is_some() {
                assert_eq!(board.record(SAMPLES, 0).answers().count(), 0);
                // An old answer may have seemed awaited meanwhile.
                board.header.room.notify_after_fence();
            }
        });
        vec![server, client]
    });
}

#[test]
fn an_answer_outlasts_its_call() {
    for calls_again in [false, true] {
        check(4, move || {
            let (board, claimed) = call_in_hand();
            board.try_answer(0, 0, 1, 7).unwrap();
            board.read_and_finish(SAMPLES, claimed);
            let client = thread(&board, move |board| {
                let held = board.record(ANSWERS, 0).take_answer(token(0));
                drop_call(&board);
                if calls_again {
                    board.try_call(0, 0, 2).unwrap();
                }
                assert_eq!(board.read_and_finish(ANSWERS, (0, held)), 7);
            });
            vec![client, reuser(&board, ANSWERS)]
        });
    }
}

#[test]
fn a_call_outlasts_its_client() {
    check(3, || {
        let board = board(Kind::Service);
        board.try_call(0, 0, 1).unwrap();
        drop_call(&board);
        let server = thread(&board, |board| assert_eq!(board.read_and_finish(SAMPLES, board.try_claim(1).unwrap()), 1));
        vec![server, reuser(&board, SAMPLES)]
    });
}

#[test]
fn a_sample_changes_hands_without_fences() {
    for kind in [Kind::Topic, Kind::WorkQueue] {
        check(4, move || {
            leave_out_fences_after_updates();
            let board = board(kind);
            board.subscribe(&board.places[1]);
            let sender = thread(&board, |board| {
                board.try_send(0, 0, 1).unwrap();
                board.take_stock(1, 0);
                board.try_lend(SAMPLES, 0, 0, 2);
            });
            let receiver = thread(&board, move |board| {
                let value = match kind {
                    Kind::Topic => board.try_take(0, 1).map(|index| board.read_and_release(index, 1)),
                    _ => board.try_claim(1).map(|claimed| board.read_and_finish(SAMPLES, claimed)),
                };
                assert!(value.is_none_or(|value| value == 1));
            });
            vec![sender, receiver]
        });
    }
}

#[test]
fn a_third_sender_learns_of_a_reader_from_the_floor() {
    check(3, || {
        leave_out_fences_after_updates();
        let board = board(Kind::Topic);
        board.subscribe(&board.places[1]);
        board.try_send(0, 0, 1).unwrap();
        let subscriber =
            thread(&board, |board| assert_eq!(board.read_and_release(board.try_take(0, 1).unwrap(), 1), 1));
        let stocktaker = thread(&board, |board| _ = board.take_stock(1, 0));
        vec![subscriber, stocktaker, thread(&board, |board| _ = board.try_lend(SAMPLES, 0, 2, 2))]
    });
}

#[test]
fn a_sender_learns_of_a_claim_from_the_worker_that_lost() {
    check(3, || {
        leave_out_fences_after_updates();
        let board = board(Kind::WorkQueue);
        board.try_send(0, 2, 1).unwrap();
        let worker = |me| {
            thread(&board, move |board| {
                board.try_claim(me).inspect(|&claimed| assert_eq!(board.read_and_finish(SAMPLES, claimed), 1));
            })
        };
        vec![worker(0), worker(1), thread(&board, |board| _ = board.try_lend(SAMPLES, 0, 2, 2))]
    });
}

#[test]
fn an_answer_changes_hands_without_fences() {
    check(4, || {
        leave_out_fences_after_updates();
        let (board, _) = call_in_hand();
        let server = thread(&board, |board| {
            board.try_answer(0, 0, 1, 7).unwrap();
            board.try_lend(ANSWERS, 0, 1, 8);
        });
        let client = thread(&board, |board| {
            if board.record(SAMPLES, 0).answers().count() == 1 {
                let held = board.record(ANSWERS, 0).take_answer(token(0));
                drop_call(&board);
                assert_eq!(board.read_and_finish(ANSWERS, (0, held)), 7);
            }
        });
        vec![server, client]
    });
}

#[test]
fn what_the_dead_had_is_reused_after_their_last_access() {
    for is_sender in [false, true] {
        check(4, move || {
            leave_out_fences_after_updates();
            let board = board(Kind::Topic);
            let taken = board.try_lend(SAMPLES, 0, 1, 1).unwrap();
            if !is_sender {
                board.try_take(board.publish(taken), 1).unwrap();
                board.log().raise_floor(1);
            }
            let victim = thread(&board, move |board| {
                if is_sender {
                    board.write(SAMPLES, 0, 3)
                } else {
                    assert_eq!(board.read(SAMPLES, 0), 1)
                }
                board.places[1].generation.fetch_add(1, AcqRel);
            });
            vec![victim, thread(&board, |board| _ = board.try_lend(SAMPLES, 0, 2, 2))]
        });
    }
}

#[test]
fn two_placements() {
    for is_top_at_the_end in [false, true] {
        check(4, move || {
            let shared = (board(Kind::Topic), Shared::new(Cell::new(0_u32)));
            if is_top_at_the_end {
                // So one finds its gap by a survey, and the other perhaps by what that one has left.
                shared.0.place(0, Survey::default(), UNITS).unwrap();
                shared.0.arena(SAMPLES).vacate(0);
            }
            let sender = |index| {
                thread(&shared, move |(board, taken)| {
                    // An extent that is not committed may hide the only gap for a moment.
                    for unit in board.place(index, Survey::default(), UNITS / 2).unwrap_or_default() {
                        assert_eq!(taken.replace(taken.get() | 1 << unit) & 1 << unit, 0);
                    }
                })
            };
            vec![sender(0), sender(1)]
        });
    }
}

#[test]
fn placing_over_what_has_been_evicted() {
    check(3, || {
        let board = board(Kind::WorkQueue);
        let taken = board.take_spare(SAMPLES, 0, 0, token(0)).unwrap();
        board.place(0, Survey::default(), UNITS).unwrap();
        board.publish(taken);
        let claimed = board.try_claim(0).unwrap();
        let worker = thread(&board, move |board| assert_eq!(board.read_and_finish(SAMPLES, claimed), 0));
        let evictor = thread(&board, |board| _ = board.evict(SAMPLES, 0, 1, token(1)));
        vec![worker, evictor, thread(&board, |board| _ = board.place(1, Survey::default(), 1))]
    });
}
