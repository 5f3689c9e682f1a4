//! Members come, go and are killed.

use std::os::unix::process::CommandExt;

use common::kills::die_after;

use crate::*;

fn queue(devices: &Devices) -> Channel {
    named("").on_any_gpu(devices).memory(FRAME)
}

/// Borrows all the memory. When told to, it ends as a member but not as a process.
fn borrow_all_and_linger(devices: &Devices) {
    let _loan = queue(devices).producer::<u64>().unwrap().loan_gpu(FRAME).wait().unwrap();
    say("borrowed");
    hear();
    panic!("{}", std::process::Command::new("sh").args(["-c", "echo said: lingering; read line"]).exec());
}

/// Gets no memory while the borrower lingers, and later all of it.
fn inherit_all(devices: &Devices) {
    let producer = queue(devices).producer::<u64>().unwrap();
    say("joined");
    hear();
    // Each newcomer looks for the dead.
    let _others = [(); 2].map(|()| queue(devices).producer::<u64>().unwrap());
    assert_fails!(producer.loan_gpu(1).wait_by(Duration::from_millis(300)), Error::TimedOut);
    say("refused");
    _ = producer.loan_gpu(FRAME).wait_by(PATIENCE / 2).unwrap();
}

fn outlive(mut borrower: Process, heir: impl FnOnce() -> Process) -> [Process; 2] {
    borrower.expect_line("borrowed");
    let mut heir = heir();
    heir.expect_line("joined");
    borrower.tell("go");
    borrower.expect_line("lingering");
    heir.tell("try");
    heir.expect_line("refused");
    [borrower, heir]
}

on_each_kind! {
    fn a_sample_outlives_its_killed_sender_and_the_pool_its_creator(gpus: 1) |devices| {
        let job = Job::new(3);
        let creator = job.clone().program(|| {
            let producer = queue(devices).producer::<u64>().unwrap();
            let stream = producer.device().unwrap().stream().unwrap();
            send_frame(&producer, &stream, FRAME / 2, 7, KERNEL);
            stream.synchronize().unwrap();
            // This one is never finished.
            send_frame(&producer, &stream, FRAME / 2, 8, 10 * PATIENCE);
            say("sent");
            hear();
        });
        let keeper = job.clone().program(|| {
            let _producer = queue(devices).producer::<u64>().unwrap();
            say("joined");
            hear();
        });
        let latecomer = job.program(|| {
            let worker = queue(devices).worker::<u64>().unwrap();
            let stream = worker.device().unwrap().stream().unwrap();
            assert!(is_filled(&worker.recv().wait().unwrap().gpu(&stream).unwrap(), FRAME / 2, 7));
            send_frame(&queue(devices).producer().unwrap(), &stream, FRAME, 9, Duration::ZERO);
            assert_eq!(*worker.recv().wait().unwrap(), 9);
        });
        let mut creator = creator.rank(0).spawn();
        creator.expect_line("sent");
        let mut keeper = keeper.rank(1).spawn();
        keeper.expect_line("joined");
        creator.kill();
        latecomer.rank(2).spawn().expect_exit(0);
    };

    fn a_dead_senders_loan_waits_until_its_process_has_gone(gpus: 1) |devices| {
        let job = Job::new(2);
        let (borrower, heir) = (job.clone().program(|| borrow_all_and_linger(devices)), job.program(|| inherit_all(devices)));
        let [mut borrower, mut heir] = outlive(borrower.rank(0).spawn(), || heir.rank(1).spawn());
        // Its parent has not waited for it yet.
        borrower.signal(nix::sys::signal::SIGKILL);
        heir.expect_exit(0);
    };

    fn no_frame_is_torn_whoever_is_killed_when(gpus: 1) |devices| {
        let job = Job::new(1);
        let topic = || named("").on_any_gpu(devices).memory(FRAME);
        let watch = |is_last: &dyn Fn(u64) -> bool| {
            let subscriber = topic().subscriber::<u64>().unwrap();
            let stream = subscriber.device().unwrap().stream().unwrap();
            say("joined");
            loop {
                let frame = subscriber.recv().wait().unwrap();
                assert!(is_filled(&frame.gpu(&stream).unwrap(), frame.gpu_len(), *frame as u8));
                if is_last(*frame) {
                    break;
                }
            }
        };
        let witness = job.clone().program(|| watch(&|value| value == 0));
        let member = job.clone().program(|| {
            let (number, device) = (variable::<usize>("PSHM_RANK").unwrap(), devices.open("0").unwrap());
            die_after(Duration::from_micros(common::kills::draw(number, 40_000) as u64 + 1));
            if number % 3 == 0 {
                watch(&|_| false);
            }
            let (publisher, stream) = (topic().publisher().unwrap(), device.stream().unwrap());
            for value in (1..=255).cycle().skip(number * 7) {
                send_frame(&publisher, &stream, usize::from(value) * 1000, value, Duration::from_micros(50));
            }
        });
        let last = job.program(|| {
            send_frame(&topic().publisher().unwrap(), &devices.open("0").unwrap().stream().unwrap(), FRAME, 0, KERNEL);
        });
        let mut witness = witness.rank(0).spawn();
        witness.expect_line("joined");
        for round in 0..variable("KILLS").unwrap_or(8) {
            let members = [0, 1, 2].map(|at| member.rank(3 * round + at).spawn());
            members.into_iter().for_each(|mut member| member.expect_signal(nix::sys::signal::SIGKILL));
        }
        Process::expect_success([last.rank(0).spawn(), witness]);
    };

    fn a_forked_child_can_only_drop_what_it_inherits(gpus: 1) |devices| {
        alone(devices, |frames, _, stream| {
            let (producer, worker) = (frames.producer::<u64>().unwrap(), frames.worker::<u64>().unwrap());
            send_frame(&producer, stream, FRAME / 2, 1, Duration::ZERO);
            let frame = worker.recv().wait().unwrap();
            frame.gpu(stream).unwrap();
            send_frame(&producer, stream, FRAME / 2, 2, KERNEL);
            if common::is_child() {
                assert_fails!(frame.gpu(stream), Error::Forked);
                assert_fails!(stream.synchronize(), Error::Forked);
                assert_fails!(producer.loan_gpu(1).wait(), Error::Forked);
                drop((frame, producer, worker));
                std::process::exit(0);
            }
            stream.synchronize().unwrap();
            assert_fails!(producer.loan_gpu(1).wait_by(NOW), Error::WouldBlock);
            assert!(is_filled(&frame.gpu(stream).unwrap(), FRAME / 2, 1));
        });
    };
}

fn outlive_a_borrower_that_cannot_be_seen(devices: &Devices) {
    let apart = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"];
    let job = Job::new(2);
    let borrower = job.clone().program(|| borrow_all_and_linger(devices));
    let heir = job.program(|| inherit_all(devices));
    common::needs::prefix(&apart);
    let [_borrower, mut heir] = outlive(borrower.rank(0).prefix(apart).spawn(), || heir.rank(1).spawn());
    heir.expect_exit(0);
}

#[test]
#[ignore = "needs root, for namespaces"]
fn a_dead_senders_loan_in_another_pid_namespace_waits_for_a_time() {
    outlive_a_borrower_that_cannot_be_seen(&Devices::simulated(3).unwrap());
}

#[test]
#[ignore = "needs a GPU, and root for namespaces"]
fn a_dead_senders_loan_in_another_pid_namespace_waits_for_a_time_cuda() {
    outlive_a_borrower_that_cannot_be_seen(&common::gpus::cuda(1));
}
