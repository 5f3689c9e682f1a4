//! Chunked copies and migration, with and without engine locks.

use std::sync::mpsc;

use pshm::Deadline;

use crate::*;

const CHUNK: usize = 4096;
/// Three chunks, the last of one byte.
const LEN: usize = 2 * CHUNK + 1;
const KINDS: [Migration; 3] = [Migration::Direct, Migration::ThroughHost, Migration::SavedAfterEachJob];

/// A copier, and a function that gives the holds since its last call.
fn watched_copier() -> (Copier, impl Fn() -> Vec<String>) {
    let (mut copier, (sender, holds)) = (Copier::new(CHUNK).unwrap(), mpsc::channel());
    copier.on_hold(move |chunk| {
        assert!(chunk.start <= chunk.end);
        sender.send(chunk.route.to_owned()).unwrap();
    });
    (copier, move || holds.try_iter().collect())
}

fn partition(gpus: &[Device]) -> Partition {
    let options = Partition::options().gpus(gpus.iter().map(Device::name)).mode(Mode::KFmlp);
    options.tokens_per_gpu(2).copy_engines(CopyEngines::InAndOut).open(&scratch_store(), "test").unwrap()
}

on_each_kind! {
    fn a_copy_takes_one_hold_for_each_chunk(ranks: 1, gpus: 1) |_, gpus| {
        let ((mut copier, holds), mut task) = (watched_copier(), partition(&gpus[..1]).task("copier"));
        for mut token in [None, Some(task.acquire().unwrap())] {
            for (len, chunks) in [(0, 0), (1, 1), (CHUNK, 1), (CHUNK + 1, 2), (5 * CHUNK, 5)] {
                let (mut buffer, mut back) = (gpus[0].allocate(len).unwrap(), vec![0; len]);
                copier.copy_in(token.as_mut(), &mut buffer, &payload(len, len)).unwrap();
                assert_eq!(holds(), vec!["in"; chunks]);
                copier.copy_out(token.as_mut(), &buffer, &mut back).unwrap();
                assert_eq!(holds(), vec!["out"; chunks]);
                check(len, len, &back);
            }
        }
        let mut short = gpus[0].allocate(CHUNK).unwrap();
        assert_fails!(copier.copy_in(None, &mut short, &[1; LEN]), Error::OutOfRange { .. });
        assert!(holds().is_empty());
        assert_fails!(Copier::new(0), Error::Setting { .. });
    };

    fn a_waiter_gets_in_after_the_current_chunk(ranks: 1, gpus: 1) |_, gpus| {
        let partition = partition(&gpus[..1]);
        let (mut task, mut rival) = (partition.task("copier"), partition.task("rival"));
        let (mut token, mut copier) = (task.acquire().unwrap(), Copier::new(CHUNK).unwrap());
        let (sender, turns) = mpsc::channel();
        copier.on_hold(move |_| {
            sender.send(rival.acquire().unwrap().lock_by(Engine::CopyIn, Deadline::NOW).is_ok()).unwrap();
        });
        copier.copy_in(Some(&mut token), &mut gpus[0].allocate(LEN).unwrap(), &[1; LEN]).unwrap();
        assert_eq!(Vec::from_iter(turns.try_iter()), [true; 3]);
    };

    fn a_copy_waits_for_its_own_engine_only(ranks: 1, gpus: 1) |_, gpus| {
        let partition = partition(&gpus[..1]);
        let (mut task, mut rival) = (partition.task("copier"), partition.task("rival"));
        let (mut token, mut rival) = (task.acquire().unwrap(), rival.acquire().unwrap());
        let (mut copier, mut buffer) = (Copier::new(CHUNK).unwrap(), gpus[0].allocate(1).unwrap());
        copier.set_deadline(Deadline::NOW);
        for (held, can_copy) in [(Engine::CopyIn, (false, true)), (Engine::CopyOut, (true, false))] {
            let _held = rival.lock(held).unwrap();
            let copied_in = copier.copy_in(Some(&mut token), &mut buffer, &[1]).is_ok();
            assert_eq!((copied_in, copier.copy_out(Some(&mut token), &buffer, &mut [0]).is_ok()), can_copy);
        }
    };

    fn state_follows_its_task(ranks: 1, gpus: 2) |_, gpus| {
        let partition = partition(gpus);
        let mut tasks = Vec::from_iter(gpus.iter().map(|_| partition.task("mover")));
        let mut tokens = Vec::from_iter(tasks.iter_mut().map(|task| task.acquire().unwrap()));
        for (migration, locks) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
            let ((mut copier, holds), mut state) = (watched_copier(), TaskState::new(LEN, migration));
            let is_saved = migration == Migration::SavedAfterEachJob;
            for job in 0..2 * gpus.len() + 1 {
                let token = &mut tokens[job % gpus.len()];
                let gpu = &gpus[token.gpu()];
                let mut token = locks.then_some(token);
                assert_eq!(state.bring_to(gpu, token.as_deref_mut(), &mut copier), Ok(job > 0));
                assert_eq!(state.bring_to(gpu, token.as_deref_mut(), &mut copier), Ok(false));
                assert_eq!(state.buffer().unwrap().device(), gpu);
                if job > 0 {
                    assert_eq!(holds(), [if is_saved { "in" } else { "migrate" }; 3]);
                    check(job - 1, LEN, &contents(state.buffer().unwrap()));
                }
                state.buffer_mut().unwrap().write(0, &payload(job, LEN)).unwrap();
                state.finish_job(token.as_deref_mut(), &mut copier).unwrap();
                state.finish_job(token, &mut copier).unwrap();
                assert_eq!(holds(), vec!["out"; if is_saved { 3 } else { 0 }]);
            }
        }
    };

    fn nothing_is_copied_before_the_first_write(ranks: 1, gpus: 2) |_, gpus| {
        for migration in KINDS {
            let ((mut copier, holds), mut state) = (watched_copier(), TaskState::new(LEN, migration));
            assert!(state.buffer_mut().is_none());
            for gpu in gpus.iter().chain(gpus) {
                assert_eq!(state.bring_to(gpu, None, &mut copier), Ok(false));
                assert!(contents(state.buffer().unwrap()) == [0; LEN]);
                state.finish_job(None, &mut copier).unwrap();
            }
            assert!(holds().is_empty());
        }
    };

    fn a_write_after_the_last_save_is_not_lost(ranks: 1, gpus: 2) |_, gpus| {
        let (copier, mut state) = (&mut Copier::new(CHUNK).unwrap(), TaskState::new(3, Migration::SavedAfterEachJob));
        state.bring_to(&gpus[0], None, copier).unwrap();
        state.buffer_mut().unwrap().write(0, b"old").unwrap();
        state.finish_job(None, copier).unwrap();
        state.buffer_mut().unwrap().write(0, b"new").unwrap();
        assert_eq!(state.bring_to(&gpus[1], None, copier), Ok(true));
        assert_eq!(contents(state.buffer().unwrap()), b"new");
    };

    fn a_migration_needs_the_old_gpu_and_can_be_tried_again(ranks: 1, gpus: 2) |_, gpus| {
        let partition = partition(&gpus[..2]);
        let (mut first, mut second) = (partition.task("first"), partition.task("second"));
        let (mut old, mut new) = (first.acquire().unwrap(), second.acquire().unwrap());
        let (from, to, copier) = (&gpus[old.gpu()], &gpus[new.gpu()], &mut Copier::new(CHUNK).unwrap());
        copier.set_deadline(Deadline::NOW);
        for migration in [Migration::Direct, Migration::ThroughHost] {
            let mut state = TaskState::new(LEN, migration);
            state.bring_to(from, Some(&mut old), copier).unwrap();
            state.buffer_mut().unwrap().write(0, &payload("state", LEN)).unwrap();
            let held = old.lock(Engine::CopyOut).unwrap();
            assert_fails!(state.bring_to(to, Some(&mut new), copier), Error::TimedOut | Error::WouldBlock);
            assert_eq!(state.buffer().unwrap().device(), from);
            drop(held);
            assert_eq!(state.bring_to(to, Some(&mut new), copier), Ok(true));
            check("state", LEN, &contents(state.buffer().unwrap()));
        }
    };
}
