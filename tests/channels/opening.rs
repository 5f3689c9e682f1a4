//! A name lasts as long as any member, whatever becomes of the others.

use nix::sys::signal::Signal;
use pshm::Endpoint;

use crate::common::kills::die_after;
use crate::*;

#[test]
fn either_end_of_each_kind_may_come_first() {
    let member = puppet(channel);
    for site in Site::both() {
        let mut both = [site.spawn(&member), site.spawn(&member)];
        for ends in [["publisher", "subscriber"], ["producer", "worker"], ["client", "server"]] {
            for order in [[0, 1], [1, 0]] {
                order.into_iter().for_each(|end| both[end].must(ends[end]));
                let [sender, receiver] = &mut both;
                if ends[0] == "client" {
                    sender.must("call 6");
                    receiver.must("serve");
                    assert_eq!(sender.ask("answer"), "7");
                } else {
                    sender.must("send 7");
                    assert_eq!(receiver.ask("recv"), "7");
                }
                // The next kind needs the name at once.
                order.into_iter().for_each(|end| both[end].must("leave"));
                assert_eq!(site.files(), 0);
            }
        }
    }
}

#[test]
fn openers_that_race_to_create_all_meet_in_one_channel() {
    const RACERS: usize = 12;
    let racer = program(|| {
        let me = halt().parse().unwrap();
        let meet = |round| {
            let subscriber = numbered(round).subscriber::<usize>().unwrap();
            let publisher = numbered(round).publisher::<usize>().unwrap();
            publisher.wait_for_receivers(RACERS).wait().unwrap();
            publisher.send(&me).now();
            let mut all = Vec::from_iter((0..RACERS).map(|_| *subscriber.recv().wait().unwrap()));
            all.sort();
            assert_eq!(all, Vec::from_iter(0..RACERS));
        };
        (0..10).for_each(meet);
    });
    Site::both().iter().for_each(|site| Process::expect_success(site.race(&racer, RACERS)));
}

#[test]
fn threads_that_race_to_open_and_leave_always_meet() {
    let racer = program(|| {
        let before = count_descriptors();
        std::thread::scope(|scope| {
            (0..4).for_each(|me| _ = scope.spawn(move || (0..60).for_each(|round| hear_oneself(me * 100 + round))));
        });
        assert_eq!((count_descriptors(), has_memory()), (before, false));
    });
    Site::both().iter().for_each(|site| site.spawn(&racer).expect_exit(0));
}

/// While one end is open, the name must lead to its channel.
fn hear_oneself(value: u64) {
    let topic = channel().drop_oldest(true);
    let subscriber = topic.subscriber::<u64>().unwrap();
    topic.publisher::<u64>().unwrap().send(&value).wait().unwrap();
    let is_heard = std::iter::from_fn(|| subscriber.recv().try_now().ok()).any(|sample| *sample == value);
    assert!(is_heard || subscriber.lost() != Ok(0), "the name has two channels");
}

#[test]
fn a_newcomer_gets_in_while_the_creator_is_stopped_and_after_it_is_killed() {
    let member = puppet(channel);
    for site in Site::both() {
        let mut creator = site.start(&member, "producer, send 1, send 2");
        let mut second = site.start(&member, "producer");
        creator.stop();
        let mut third = site.start(&member, "worker");
        assert_eq!(third.ask("try"), "1");
        creator.kill();
        second.kill();
        let mut fourth = site.start(&member, "worker");
        third.must("leave");
        assert_eq!(fourth.ask("try"), "2");
        fourth.must("leave");
        assert_eq!(site.files(), 0);
    }
}

#[test]
fn opening_fails_at_its_deadline_while_all_members_are_stopped() {
    let member = puppet(channel);
    for site in Site::both() {
        let mut members = [site.start(&member, "producer, send 7"), site.start(&member, "producer")];
        members.iter_mut().for_each(Process::stop);
        let mut newcomer = site.start(&member, "patience 0");
        newcomer.refuses("worker", "TimedOut");
        newcomer.must("patience 120");
        newcomer.refuses("worker", &format!("{:?} waited for any of its members, which may be stopped", site.name));
        newcomer.must("patience 100000");
        newcomer.tell("worker");
        newcomer.await_sleep();
        members[1].signal(Signal::SIGCONT);
        newcomer.expect_line("ok");
        assert_eq!(newcomer.ask("try"), "7");
    }
}

#[test]
fn an_opener_that_waits_for_a_stopped_member_creates_the_channel_once_that_dies() {
    let member = puppet(channel);
    for site in Site::both() {
        let (mut stopped, mut newcomer) = (site.start(&member, "producer"), site.spawn(&member));
        stopped.stop();
        newcomer.tell("publisher");
        newcomer.await_sleep();
        stopped.kill();
        newcomer.expect_line("ok");
    }
}

#[test]
fn members_may_be_killed_anywhere_in_opening_and_leaving() {
    let churner = program(|| {
        let me: u64 = halt().parse().unwrap();
        die_after(Duration::from_micros(1 + draw((me, variable::<u64>("SEED")), 15_000) as u64));
        loop {
            hear_oneself(me);
        }
    });
    let heir = puppet(channel);
    for site in Site::both() {
        let mut heir = site.spawn(&heir);
        for seed in 0..15 {
            let mut all = [(); 3].map(|()| site.launch(&churner).env("SEED", seed.to_string()).spawn());
            all.iter_mut().enumerate().for_each(|(number, churner)| churner.tell(number));
            all.iter_mut().for_each(|churner| churner.expect_signal(Signal::SIGKILL));
            heir.must("client, leave");
            assert_eq!(site.files(), 0);
        }
    }
}

#[test]
fn a_member_that_is_stopped_or_killed_in_opening_or_leaving_keeps_nobody_out() {
    let churner = program(|| {
        loop {
            drop((channel().producer::<u64>().unwrap(), channel().worker::<u64>().unwrap()));
        }
    });
    let member = puppet(channel);
    for site in Site::both() {
        // It comes first, so that it is the first to be woken by a visitor.
        let (mut churning, mut anchor) = (site.spawn(&churner), site.start(&member, "producer"));
        let mut newcomer = site.spawn(&member);
        for round in 0..30 {
            std::thread::sleep(Duration::from_micros(draw(round, 2000) as u64));
            churning.stop();
            newcomer.must("worker");
            anchor.must(&format!("send {round}"));
            assert_eq!(newcomer.ask("try"), round.to_string());
            newcomer.must("leave");
            if round % 5 == 4 {
                churning.kill();
                churning = site.spawn(&churner);
            } else {
                churning.signal(Signal::SIGCONT);
            }
        }
        churning.kill();
        await_that("the dead no longer count", || anchor.ask("receivers") == "0");
    }
}

#[test]
fn the_name_and_the_memory_go_with_the_last_sample_of_the_last_member() {
    let member = program(|| {
        let other = numbered(0).publisher::<u8>().unwrap();
        let (label, before) = (format!("{MEMORY_FILE}{} ", name()), count_descriptors());
        let (producer, worker) = (channel().producer::<u64>().unwrap(), channel().worker::<u64>().unwrap());
        producer.send(&7).now();
        let (sample, loan) = (worker.recv().now(), producer.loan().now());
        drop((producer, worker, loan));
        assert_fails!(channel().publisher::<u64>(), Error::WrongType(_));
        assert_eq!((*sample, is_mapped(&label)), (7, true));
        drop(sample);
        assert_eq!((count_descriptors(), is_mapped(&label)), (before, false));
        work(&channel());
        drop(other);
        assert!(!has_memory());
    });
    for site in Site::both() {
        site.spawn(&member).expect_exit(0);
        assert_eq!(site.files(), 0);
    }
}

#[test]
fn a_channel_goes_with_its_last_member_who_is_killed() {
    let member = puppet(channel);
    for site in Site::both() {
        site.start(&member, "capacity 5, producer, send 7").kill();
        assert_eq!(site.start(&member, "capacity 6, worker").ask("try"), "none");
    }
}

#[test]
fn a_job_and_a_channel_may_have_the_same_name_but_not_the_same_path() {
    alone(|| {
        let join = |name: &str| Endpoint::builder().job(name).join();
        let endpoint = join(&name()).unwrap();
        work(&channel());
        let _member = channel().publisher::<u8>().unwrap();
        drop(endpoint);
        join(&name()).unwrap();

        let path = folder().display().to_string();
        let endpoint = join(&path).unwrap();
        assert_says(Channel::named(&path).publisher::<u8>(), &["another program answers"]);
        drop(endpoint);
        let _member = Channel::named(&path).publisher::<u8>().unwrap();
        assert_says(join(&path), &["another program answers"]);
    });
}
