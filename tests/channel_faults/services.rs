//! Services, against a model and in particular cases.

use std::collections::VecDeque;

use pshm::Error;

use crate::common::{Job, check, fill, hear, payload, say};
use crate::{Dice, NOW, PATIENCE, RECORDS, UNIT, alone, assert_fails, await_that, channel, for_each_seed, tried};

#[derive(Default)]
struct Exchange {
    len: usize,
    /// The lengths of its answers.
    parts: Vec<usize>,
    parts_taken: usize,
    is_abandoned: bool,
    /// Once its server has let it go, whether that was by `finish`.
    is_finished: Option<bool>,
}

fn compare_with_model(mut dice: Dice) {
    let capacity = dice.of(&[1, 3, 40]);
    let service = channel().capacity(capacity).memory(4 << 20);
    let mut clients = [(); 3].map(|()| service.client::<[u8], [u8]>().unwrap());
    let mut servers = [(); 3].map(|()| service.server::<[u8], [u8]>().unwrap());
    let (mut all, mut queued) = (Vec::<Exchange>::new(), VecDeque::new());
    let (mut calls, mut requests, mut answers) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..3000 {
        let who = dice.below(3);
        match dice.below(32) {
            0 => clients[who] = service.client().unwrap(),
            1 => servers[who] = service.server().unwrap(),
            2..6 if calls.len() < 50 => {
                let len = dice.length(2000);
                let call = tried(clients[who].send(&payload(all.len(), len)).wait_by(NOW));
                assert_eq!(call.is_some(), queued.len() < capacity);
                let Some(call) = call else { continue };
                queued.push_back(all.len());
                calls.push((all.len(), call));
                all.push(Exchange { len, ..Exchange::default() });
            }
            6 => dice.take(&mut calls).into_iter().for_each(|(number, _)| all[number].is_abandoned = true),
            7..9 => {
                let most = 1 + dice.below(4);
                let wanted = std::iter::from_fn(|| queued.pop_front()).filter(|&number| !all[number].is_abandoned);
                let expected = Vec::from_iter(wanted.take(most));
                let batch = tried(servers[who].recv_batch(most).wait_by(NOW)).unwrap_or_default();
                assert_eq!(batch.len(), expected.len());
                requests.extend(expected.into_iter().zip(batch));
            }
            9..19 => {
                let Some((number, request)) = dice.take(&mut requests) else { continue };
                let it = &mut all[number];
                check(number, it.len, &request);
                assert_eq!(request.is_abandoned(), it.is_abandoned);
                if dice.one_in(3) {
                    if *it.is_finished.insert(!dice.one_in(4)) {
                        request.finish()
                    } else {
                        drop(request)
                    }
                    continue;
                }
                let mut loan = request.loan_slice(dice.length(2000)).wait_by(NOW).unwrap();
                fill((number, it.parts.len()), &mut loan);
                if !dice.one_in(10) {
                    it.parts.push(loan.len());
                    request.publish(loan).unwrap();
                }
                requests.push((number, request));
            }
            19..28 => {
                let Some((number, mut call)) = dice.take(&mut calls) else { continue };
                let it = &mut all[number];
                match (call.next_part().wait_by(NOW), it.parts.get(it.parts_taken), it.is_finished) {
                    (Ok(Some(answer)), Some(&len), _) => {
                        answers.push(((number, it.parts_taken), len, answer));
                        it.parts_taken += 1;
                    }
                    (Err(Error::WouldBlock), None, None) => {}
                    (Ok(None), None, Some(true))
                    | (Err(Error::Unanswered { server_died: false, .. }), None, Some(false)) => continue,
                    other => panic!("call {number}: {other:?}"),
                }
                calls.push((number, call));
            }
            _ => dice.take(&mut answers).into_iter().for_each(|(key, len, answer)| check(key, len, &answer)),
        }
    }
    answers.iter().for_each(|(key, len, answer)| check(key, *len, answer));
}

#[test]
fn parts_batches_and_abandoned_calls_are_exact() {
    alone(|| for_each_seed(40, compare_with_model));
}

#[test]
fn a_dead_server_leaves_its_parts_and_then_an_error() {
    let job = Job::new(1);
    let program = job.clone().program(|| {
        let server = channel().server::<u64, u64>().unwrap();
        let request = server.recv().wait().unwrap();
        [1, 2].iter().for_each(|part| request.send(part).wait().unwrap());
        say("answered");
        hear();
    });
    let service = pshm::Channel::named(job.name());
    let client = service.client::<u64, u64>().unwrap();
    let [mut taken, mut queued] = [7, 8].map(|value| client.send(&value).wait_by(NOW).unwrap());
    let mut server = program.rank(0).spawn();
    server.expect_line("answered");
    server.kill();
    assert_eq!([(); 2].map(|()| *taken.recv().wait_by(NOW).unwrap()), [1, 2]);
    assert_fails!(taken.next_part().wait_by(PATIENCE), Error::Unanswered { server_died: true, .. });

    let server = service.server::<u64, u64>().unwrap();
    let request = server.recv().wait_by(NOW).unwrap();
    request.send(&request).wait_by(NOW).unwrap();
    assert_eq!(*queued.recv().wait_by(NOW).unwrap(), 8);
}

#[test]
fn a_dead_client_frees_its_server_and_its_answers() {
    let job = Job::new(1);
    let program = job.clone().program(|| {
        let client = channel().client::<u64, [u8]>().unwrap();
        let _call = client.send(&1).wait().unwrap();
        hear();
    });
    let server = pshm::Channel::named(job.name()).memory(1 << 20).server::<u64, [u8]>().unwrap();
    let mut client = program.rank(0).spawn();
    let (request, part) = (server.recv().wait_by(PATIENCE).unwrap(), vec![0; server.largest()]);
    request.send(&part).wait_by(NOW).unwrap();
    assert_eq!(request.send(&part).wait_by(NOW), Err(Error::WouldBlock));
    client.kill();
    (0..5).for_each(|_| request.send(&part).wait_by(PATIENCE).unwrap());
    await_that("the call is abandoned", || request.is_abandoned());
}

#[test]
fn unread_answers_leave_room_for_other_clients() {
    alone(|| {
        let largest = 256 << 10;
        // Each is the length of the first answers, of the later ones, and what is left of each after `truncate`.
        for (first, later, kept) in [(0, 0, 0), (largest / 4 - 64, largest, largest), (4096, 4096, 1)] {
            let service = channel().memory(4 * largest);
            let server = service.server::<u64, [u8]>().unwrap();
            let clients = [(); 2].map(|()| service.client::<u64, [u8]>().unwrap());
            let [mut slow, mut other] = clients.each_ref().map(|client| client.send(&0).wait_by(NOW).unwrap());
            let requests = server.recv_batch(2).wait_by(NOW).unwrap();
            let answer = |len| {
                let mut loan = tried(requests[0].loan_slice(len).wait_by(NOW))?;
                loan.truncate(kept);
                requests[0].publish(loan).ok()
            };
            let unread = (0..).map_while(|count| answer(if count < 4 { first } else { later })).count();
            for _ in 0..10 {
                requests[1].send(&vec![0; largest / 2]).wait_by(NOW).unwrap();
                other.recv().wait_by(NOW).unwrap();
            }
            assert_eq!((0..).map_while(|_| tried(slow.recv().wait_by(NOW))).count(), unread);
            assert!(answer(largest).is_some());
        }
    });
}

#[test]
fn a_server_that_comes_after_many_calls_uses_small_gaps() {
    alone(|| {
        let service = channel().memory(2 * RECORDS * UNIT);
        let (client, early) = (service.client::<[u8], [u8]>().unwrap(), service.server::<[u8], [u8]>().unwrap());
        for _ in 0..RECORDS {
            let _call = client.send(&[]).wait().unwrap();
            early.recv().wait().unwrap().finish();
        }
        let (late, _call) = (service.server::<[u8], [u8]>().unwrap(), client.send(&[]).wait().unwrap());
        let request = late.recv().wait().unwrap();
        let borrow = |len| request.loan_slice(len).wait_by(NOW).unwrap();
        let all = Vec::from_iter((0..RECORDS / 4).map(|_| borrow(4 * UNIT)));
        let _kept = Vec::from_iter(all.into_iter().step_by(2));
        let _small = Vec::from_iter((0..RECORDS / 2).map(|_| borrow(UNIT)));
    });
}
