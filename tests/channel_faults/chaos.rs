//! Members join, leave, are stopped and are killed at random, with samples of mixed sizes in tight memory.
//!
//! A seed fixes the settings, the members and their choices, but not the schedule. One receiver, the witness, stays to the
//! end. So does the test's own sender, which is idle until then.

use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP, kill};
use pshm::channel::{Call, Loan, Request};
use pshm::{Channel, Error, Result};

use crate::common::kills::die_after;
use crate::common::{Job, Process, say};
use crate::ledger::{Ledger, MEMBERS, SAMPLES};
use crate::{Dice, NOW, PATIENCE, RECORDS, UNIT, number_of, panic_with, stamp, tried, variable};

const WITNESS: usize = 0;
/// A unit for each record, so that one check finds a leak of either.
const ARENA: usize = RECORDS * UNIT;
const MOMENT: Duration = Duration::from_millis(1);
const RETRIES: usize = 1;
/// In a note, besides the member and the retries.
const DONE: usize = 1 << 16;
const DROPPED: usize = 1 << 17;

#[derive(Debug, Clone, Copy, PartialEq, Hash)]
enum Kind {
    Topic,
    DroppingTopic,
    WorkQueue,
    Service,
}

struct Round {
    kind: Kind,
    seed: usize,
    name: String,
    ledger: Ledger,
}

impl Drop for Round {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("replay it with KILLS=1 KILL_SEED={}", self.seed);
        }
    }
}

#[test]
fn a_topic_that_pushes_back() {
    run(Kind::Topic);
}

#[test]
fn a_topic_that_drops() {
    run(Kind::DroppingTopic);
}

#[test]
fn a_work_queue() {
    run(Kind::WorkQueue);
}

#[test]
fn a_service() {
    run(Kind::Service);
}

fn run(kind: Kind) {
    let job = Job::new(MEMBERS);
    let program = job.clone().program(|| {
        let (seed, name) = (variable("KILL_SEED").unwrap(), variable("PSHM_JOB").unwrap());
        let round = Round { kind, seed, name, ledger: crate::ledger::open(&variable::<PathBuf>("LEDGER").unwrap()) };
        round.take_part(variable("PSHM_RANK").unwrap());
    });
    let (first, mut total) = (variable("KILL_SEED").unwrap_or(0), 0);
    let end = first + variable("KILLS").unwrap_or(4);
    // On a slow machine, all of a round's senders may die before they have sent anything.
    for seed in first..end + 40 {
        if seed >= end && total != 0 {
            break;
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        let round =
            Round { kind, seed, name: format!("{}-{seed}", job.name()), ledger: crate::ledger::open(file.path()) };
        let spawn = |member| {
            let launch = program.rank(member).env("PSHM_JOB", &round.name).env("LEDGER", file.path());
            launch.env("KILL_SEED", seed.to_string()).spawn()
        };
        if kind == Kind::Service {
            let client = round.channel().client::<[u8], [u8]>().unwrap();
            round.disturb(spawn, || _ = client.receivers().unwrap());
            let server = round.channel().server::<[u8], [u8]>().unwrap();
            // The calls of the dead are still queued, and some of them may not be known to be dead.
            crate::await_that("the dead have gone", || {
                client.receivers() == Ok(1) && tried(server.recv().wait_by(NOW)).is_none()
            });
            check_all_is_free(client.largest(), |len| client.loan_slice(len).wait_by(PATIENCE));
            let _call = client.send(&[]).wait_by(PATIENCE).unwrap();
            let request = server.recv().wait_by(PATIENCE).unwrap();
            check_all_is_free(server.largest(), |len| request.loan_slice(len).wait_by(PATIENCE));
        } else {
            let sender = round.sender();
            round.disturb(spawn, || _ = sender.receivers().unwrap());
            check_all_is_free(sender.largest(), |len| sender.loan_slice(len).wait_by(PATIENCE));
        }
        total += round.sent().count();
    }
    println!("{total} samples");
    assert_ne!(total, 0);
}

fn check_all_is_free(largest: usize, loan: impl Fn(usize) -> Result<Loan<[u8]>>) {
    _ = loan(largest).unwrap();
    let mut loans = Vec::from_iter((0..RECORDS).map(|_| loan(UNIT).unwrap()));
    loans.iter_mut().enumerate().for_each(|(number, loan)| stamp(number, loan));
    assert!(loans.iter().map(|loan| number_of(loan)).eq(0..RECORDS));
}

impl Round {
    fn dice(&self, what: &str, whose: usize) -> Dice {
        Dice::new((self.kind, self.seed, what, whose))
    }

    fn channel(&self) -> Channel {
        let mut dice = self.dice("settings", 0);
        let capacity = dice.of(&[1, 4, 64, 2048]);
        let channel = Channel::named(&self.name).capacity(capacity).memory(ARENA);
        match self.kind {
            Kind::WorkQueue => channel.retries(RETRIES as u32),
            Kind::Service => channel.memory(2 * ARENA),
            kind => channel.drop_oldest(kind == Kind::DroppingTopic).history(dice.of(&[0, 1, capacity])),
        }
    }

    fn sender(&self) -> pshm::channel::Sender<[u8]> {
        if self.kind == Kind::WorkQueue { self.channel().producer() } else { self.channel().publisher() }.unwrap()
    }

    fn is_doomed(&self, member: usize) -> bool {
        member != WITNESS && !self.dice("fate", member).one_in(3)
    }

    /// Large samples take most of the time, and a kill among small ones more often hits the protocol.
    fn length(&self, number: usize, largest: usize) -> usize {
        let most = self.dice("sizes", number / SAMPLES).of(&[200, 4000, largest]);
        self.dice("length", number).length(most).max(8)
    }

    fn sent(&self) -> impl Iterator<Item = usize> {
        (0..MEMBERS).flat_map(|sender| (sender * SAMPLES..).take(self.ledger.sent[sender].load(SeqCst)))
    }

    fn disturb(&self, spawn: impl Fn(usize) -> Process, look_for_the_dead: impl Fn()) {
        let (mut dice, mut members, mut stopped) = (self.dice("disturbances", 0), vec![spawn(WITNESS)], Vec::new());
        members[WITNESS].expect_line("joined");
        while members.len() < MEMBERS {
            // None has been waited for, so even one that has ended still has its id.
            match dice.below(6) {
                0 | 1 => members.push(spawn(members.len())),
                2 => {
                    stopped.push(members[members.len().saturating_sub(1 + dice.below(6))].pid());
                    kill(*stopped.last().unwrap(), SIGSTOP).unwrap();
                }
                _ => dice.take(&mut stopped).into_iter().for_each(|pid| kill(pid, SIGCONT).unwrap()),
            }
            thread::sleep(Duration::from_micros(dice.below(6000) as u64));
            look_for_the_dead();
        }
        stopped.into_iter().for_each(|pid| kill(pid, SIGCONT).unwrap());
        for (member, process) in members.iter_mut().enumerate().skip(1).rev() {
            if self.is_doomed(member) { process.expect_signal(SIGKILL) } else { process.expect_exit(0) }
        }
        self.ledger.is_ending.store(1, SeqCst);
        members[WITNESS].expect_exit(0);
    }

    fn take_part(&self, me: usize) {
        let mut dice = self.dice("choices", me);
        let life =
            Duration::from_micros(1 + dice.length(1000) as u64 + dice.of(&[0, 1, 1, 1]) * dice.below(100_000) as u64);
        let (end, is_doomed) = (Instant::now() + life, self.is_doomed(me));
        if is_doomed {
            die_after(life);
        }
        let stays =
            || if me == WITNESS { self.ledger.is_ending.load(SeqCst) == 0 } else { is_doomed || Instant::now() < end };
        match (self.kind, me == WITNESS || dice.one_in(2)) {
            (Kind::Service, true) => self.serve(me, dice, &stays),
            (Kind::Service, false) => self.call(me, dice, &stays),
            (Kind::WorkQueue, true) => self.work(me, dice, &stays),
            (_, true) => self.subscribe(me, dice, &stays),
            (_, false) => self.send(me, dice, &stays),
        }
    }

    /// Fills and publishes this member's next sample, if it has one and `loan` gives it room.
    fn publish<T>(
        &self,
        me: usize,
        largest: usize,
        loan: impl FnOnce(usize) -> Result<Loan<[u8]>>,
        publish: impl FnOnce(Loan<[u8]>) -> Result<T>,
    ) -> Option<(usize, T)> {
        let count = Some(self.ledger.sent[me].load(SeqCst)).filter(|&count| count < SAMPLES)?;
        let number = me * SAMPLES + count;
        let mut loan = tried(loan(self.length(number, largest)))?;
        stamp(number, &mut loan);
        self.ledger.begun[me].store(count + 1, SeqCst);
        let published = publish(loan).unwrap();
        self.ledger.sent[me].store(count + 1, SeqCst);
        Some((number, published))
    }

    fn send(&self, me: usize, mut dice: Dice, stays: &dyn Fn() -> bool) {
        let (sender, mut unsent) = (self.sender(), None::<Loan<[u8]>>);
        while stays() {
            if dice.one_in(30) {
                unsent.take().inspect(|loan| assert_eq!(number_of(loan), usize::MAX));
                unsent = tried(sender.loan_slice(dice.length(5000).max(8)).wait_by(NOW)).filter(|_| dice.one_in(2));
                unsent.iter_mut().for_each(|loan| stamp(usize::MAX, loan));
            }
            let loan = |len| sender.loan_slice(len).wait_by(MOMENT);
            if self.publish(me, sender.largest(), loan, |loan| sender.publish(loan)).is_none() {
                unsent = None;
            }
        }
    }

    /// Checks a sample's bytes, and that its sender has published it.
    fn identify(&self, bytes: &[u8]) -> usize {
        let number = number_of(bytes);
        assert!(number % SAMPLES < self.ledger.begun[number / SAMPLES].load(SeqCst));
        number
    }

    /// A sample's note is its position, from 1. The witness knows its own, and the others learn theirs from a note.
    fn subscribe(&self, me: usize, mut dice: Dice, stays: &dyn Fn() -> bool) {
        let subscriber = self.channel().subscriber::<[u8]>().unwrap();
        let counts = |words: &[std::sync::atomic::AtomicUsize; MEMBERS]| words.each_ref().map(|word| word.load(SeqCst));
        let first_due = counts(&self.ledger.begun);
        say("joined");
        let (mut position, mut held, mut next) = ((me == WITNESS).then_some(0), Vec::new(), [None; MEMBERS]);
        let (mut taken, mut lost, mut skipped, mut last, mut was_history) = (0, 0, 0, None, false);
        while last.is_none_or(|last: usize| taken < last) {
            // Once it is leaving, it takes at least all that was there.
            let sent = counts(&self.ledger.sent);
            last = last.or_else(|| (!stays()).then_some(taken + RECORDS));
            let Some(sample) = tried(subscriber.recv().wait_by(MOMENT)) else {
                held.clear();
                let missed = |sender: usize| sent[sender].saturating_sub(next[sender].unwrap_or(first_due[sender]));
                assert!(skipped + (0..MEMBERS).map(missed).sum::<usize>() <= subscriber.lost().unwrap() as usize);
                if last.is_some() { break } else { continue }
            };
            let (number, lost_before) = (self.identify(&sample), sample.lost_before() as usize);
            let (sender, count) = (number / SAMPLES, number % SAMPLES);
            assert!(next[sender].is_none_or(|next| next <= count), "{number} is out of order");
            // History may give way under a subscriber that has just joined.
            assert!(lost_before == 0 || self.kind == Kind::DroppingTopic || was_history);
            was_history = count < first_due[sender];
            skipped += count.saturating_sub(next[sender].replace(count + 1).unwrap_or(first_due[sender]));
            (taken, lost) = (taken + 1, lost + lost_before);
            assert!(skipped <= lost, "{skipped} samples are missing, and {lost} were said to be");
            position = match position.map(|position| position + lost_before + 1) {
                None => Some(self.ledger.notes[number].load(SeqCst)).filter(|&known| known != 0),
                Some(position) => {
                    assert!([0, position].contains(&self.ledger.notes[number].swap(position, SeqCst)));
                    Some(position)
                }
            };
            held.push((number, sample));
            while held.len() > dice.below(3) {
                dice.take(&mut held).inspect(|(number, sample)| assert_eq!(number_of(sample), *number));
            }
        }
        if me == WITNESS {
            let (lost, begun) = (subscriber.lost().unwrap() as usize, counts(&self.ledger.begun).iter().sum());
            assert!(
                (self.sent().count()..=begun).contains(&(taken + lost)),
                "{taken} taken and {lost} lost of {begun}"
            );
            assert!(lost == 0 || self.kind == Kind::DroppingTopic);
        }
    }

    /// A sample's note is `| DROPPED | DONE | the times that it has been given out: 8 | its worker: 8 |`.
    fn work(&self, me: usize, mut dice: Dice, stays: &dyn Fn() -> bool) {
        let (worker, notes) = (self.channel().worker::<[u8]>().unwrap(), &self.ledger.notes);
        say("joined");
        let (mut held, mut next, mut may_leave) = (Vec::new(), [0; MEMBERS], false);
        loop {
            may_leave = may_leave || (!stays() && (me != WITNESS || self.is_only_worker()));
            let is_last_look = may_leave && held.is_empty();
            let sample = (me == WITNESS || stays()).then(|| tried(worker.recv().wait_by(MOMENT))).flatten();
            let most = if sample.is_some() { dice.below(4) } else { 0 };
            if let Some(sample) = sample {
                let (number, retries) = (self.identify(&sample), sample.retries() as usize);
                let before = notes[number].swap((retries + 1) << 8 | me, SeqCst);
                assert!(retries <= RETRIES && before >> 8 & 0xff <= retries, "{number} came twice");
                assert!(
                    before == 0 || before & DROPPED != 0 || self.is_doomed(before & 0xff),
                    "{number} was taken away"
                );
                assert!(retries != 0 || std::mem::replace(&mut next[number / SAMPLES], number + 1) <= number);
                held.push((number, sample));
            } else if is_last_look {
                break;
            }
            while held.len() > most {
                let (number, sample) = dice.take(&mut held).unwrap();
                assert_eq!(number_of(&sample), number);
                let fails = dice.one_in(if sample.retries() == 0 { 100 } else { 3 });
                notes[number].fetch_or(if fails { DROPPED } else { DONE }, SeqCst);
                if fails { panic_with(sample) } else { drop(sample) }
            }
        }
        if me == WITNESS {
            // A worker may have died before its note, or between that and dropping the sample.
            let unsure = (0..MEMBERS).filter(|&member| self.is_doomed(member)).count();
            let undone =
                Vec::from_iter(self.sent().map(|number| notes[number].load(SeqCst)).filter(|note| note & DONE == 0));
            let lost = worker.lost().unwrap() as usize;
            assert!(
                (undone.len()..=undone.len() + unsure).contains(&lost),
                "{lost} given up, {} not done",
                undone.len()
            );
            assert!(undone.iter().filter(|&note| note >> 8 & 0xff <= RETRIES).count() <= unsure);
        }
    }

    /// Whether all deaths are known, but for those of members that never listened.
    fn is_only_worker(&self) -> bool {
        let producer = self.sender();
        producer.receivers() == Ok(1) && {
            // Whoever has found the last death may not have told of it yet. The next sweep does, and is due after this.
            thread::sleep(2 * MEMBERS as u32 * MOMENT);
            producer.receivers() == Ok(1)
        }
    }

    fn parts(&self, call: usize) -> usize {
        self.dice("parts", call).below(4)
    }

    fn call(&self, me: usize, mut dice: Dice, stays: &dyn Fn() -> bool) {
        let client = self.channel().client::<[u8], [u8]>().unwrap();
        let (mut calls, mut held) = (Vec::<(usize, usize, Call<[u8]>)>::new(), None);
        while stays() || !calls.is_empty() {
            if stays() && calls.len() < dice.of(&[1, 4, 20]) {
                let loan = |len| client.loan_slice(len).wait_by(NOW);
                let call = self.publish(me, client.largest(), loan, |loan| client.publish(loan));
                calls.extend(call.map(|(number, call)| (number, 0, call)));
            }
            held.take()
                .inspect(|(key, answer): &(usize, pshm::channel::Sample<[u8]>)| assert_eq!(number_of(answer), *key));
            let Some((number, parts, mut call)) = dice.take(&mut calls) else { continue };
            let note = || self.ledger.notes[number].load(SeqCst);
            match call.next_part().wait_by(MOMENT / 10) {
                Ok(Some(answer)) => {
                    assert_eq!(number_of(&answer), 4 * number + parts);
                    held = Some((4 * number + parts, answer));
                    calls.extend((!dice.one_in(20)).then_some((number, parts + 1, call)));
                }
                Ok(None) => assert!(parts == self.parts(number) && note() & DONE != 0),
                Err(Error::TimedOut) => calls.extend((!stays() || !dice.one_in(50)).then_some((number, parts, call))),
                Err(Error::Unanswered { server_died: true, .. }) => {
                    assert!(note() == 0 || self.is_doomed(note() & 0xff))
                }
                Err(Error::Unanswered { .. }) => assert!(note() & DROPPED != 0 && parts == note() >> 20),
                Err(error) => panic!("{error}"),
            }
        }
    }

    /// A call's note is `| the parts sent before it was dropped | DROPPED | DONE | 1 | its server: 8 |`.
    fn serve(&self, me: usize, mut dice: Dice, stays: &dyn Fn() -> bool) {
        let (server, notes) = (self.channel().server::<[u8], [u8]>().unwrap(), &self.ledger.notes);
        say("joined");
        let (mut requests, mut next) = (Vec::<(usize, usize, Request<[u8], [u8]>)>::new(), [0; MEMBERS]);
        while stays() || !requests.is_empty() {
            let patience = if requests.is_empty() { MOMENT.into() } else { NOW };
            let batch =
                (stays() && requests.len() < 6).then(|| tried(server.recv_batch(1 + dice.below(4)).wait_by(patience)));
            for request in batch.flatten().into_iter().flatten() {
                let number = self.identify(&request);
                assert_eq!(notes[number].swap(1 << 8 | me, SeqCst), 0, "{number} came twice");
                assert!(std::mem::replace(&mut next[number / SAMPLES], number + 1) <= number);
                requests.push((number, 0, request));
            }
            let Some((number, parts, request)) = dice.take(&mut requests) else { continue };
            assert_eq!(number_of(&request), number);
            if dice.one_in(100) {
                notes[number].fetch_or(parts << 20 | DROPPED, SeqCst);
            } else if parts == self.parts(number) {
                notes[number].fetch_or(DONE, SeqCst);
                request.finish();
            } else {
                let loan =
                    tried(request.loan_slice(self.length(4 * number + parts, server.largest())).wait_by(MOMENT / 10));
                let parts = parts + usize::from(loan.is_some());
                if let Some(mut loan) = loan {
                    stamp(4 * number + parts - 1, &mut loan);
                    request.publish(loan).unwrap();
                }
                requests.push((number, parts, request));
            }
        }
    }
}
