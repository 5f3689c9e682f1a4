//! Engine locks.

use pshm::Deadline;
use pshm::gpu::{CopyEngines, Engine, EngineOrder, Mode, PartitionOptions};

use crate::agent::{Agent, agents};
use crate::{PATIENCE, Site, assert_gives_up, gpus};

pub const ORDERS: [EngineOrder; 2] = [EngineOrder::Fifo, EngineOrder::Priority];

/// A site where every token can be held at once.
fn site(options: PartitionOptions) -> Site {
    Site::new(options.mode(Mode::Rgem))
}

#[test]
fn waiters_are_served_by_arrival_or_by_priority() {
    let program = agents();
    for (order, turns) in [(EngineOrder::Fifo, [1, 2, 3, 4]), (EngineOrder::Priority, [2, 4, 3, 1])] {
        let site = site(gpus(1, 5).engine_order(order));
        let levels = [0, 1, 9, 5, 9].into_iter().enumerate();
        let mut all = Vec::from_iter(levels.map(|(token, level)| Agent::holding(&site, &program, token, level)));
        all.iter_mut().for_each(|agent| agent.ask("execute"));
        [0].into_iter().chain(turns).for_each(|turn| all[turn].take_turn());
    }
}

#[test]
fn each_copy_engine_setting_excludes_what_it_should() {
    let program = agents();
    // What can still be had, of: e(xecute), i(n), o(ut) and m(igration).
    let cases = [
        (CopyEngines::One, ["iom", "e", "e", "e"]),
        (CopyEngines::InAndOut, ["iom", "eo", "eim", "eo"]),
        (CopyEngines::OneForMigration, ["iom", "em", "em", "eio"]),
    ];
    for (engines, expected) in cases {
        let site = site(gpus(2, 2).copy_engines(engines));
        let [mut holder, _on_the_other_gpu] = [0, 1].map(|token| Agent::holding(&site, &program, token, 0));
        let mut task = site.partition.task("");
        let mut token = task.acquire_by(Deadline::NOW).unwrap();
        assert_eq!(token.gpu(), 0);
        for (held, expected) in ["execute", "in", "out", "from 1"].into_iter().zip(expected) {
            holder.lock(held);
            let mut free = String::new();
            for (letter, engine) in [('e', Engine::Execute), ('i', Engine::CopyIn), ('o', Engine::CopyOut)] {
                free.extend(token.lock_by(engine, Deadline::NOW).is_ok().then_some(letter));
            }
            free.extend(token.lock_migration_by(1, Deadline::NOW).is_ok().then_some('m'));
            assert_eq!(free, expected, "{engines:?}, with {held} held");
            holder.unlock();
        }
    }
}

#[test]
fn a_migration_locks_both_gpus_and_one_that_gives_up_keeps_neither() {
    let program = agents();
    for group_locks in [false, true] {
        let site = site(gpus(2, 2).copy_engines(CopyEngines::One).group_locks(group_locks));
        let mut others = [0, 1].map(|token| Agent::holding(&site, &program, token, 0));
        let mut task = site.partition.task("");
        let mut token = task.acquire_by(Deadline::NOW).unwrap();
        for busy in 0..2 {
            others[busy].lock("in");
            assert_gives_up(|deadline| token.lock_migration_by(1, deadline).err());
            others[1 - busy].lock("in");
            others.iter_mut().for_each(Agent::unlock);
        }
        assert!(token.lock_migration_by(2, Deadline::NOW).is_err());

        others[1].lock("from 0");
        assert_gives_up(|deadline| token.lock_by(Engine::CopyOut, deadline).err());
    }
}

#[test]
fn migrations_in_a_circle_never_deadlock() {
    let program = agents();
    for (group_locks, order) in [false, true].into_iter().flat_map(|group| ORDERS.map(|order| (group, order))) {
        let site = site(gpus(3, 2).copy_engines(CopyEngines::One).group_locks(group_locks).engine_order(order));
        let mut all = [0, 1, 2, 3, 4, 5].map(|token| Agent::holding(&site, &program, token, token as i32));
        let (blockers, movers) = all.split_at_mut(3);
        blockers.iter_mut().for_each(|blocker| blocker.lock("in"));
        for (gpu, mover) in movers.iter_mut().enumerate() {
            mover.ask(format_args!("from {}", (gpu + 1) % 3));
            mover.0.tell("unlock, once it has the locks");
        }
        blockers.iter_mut().for_each(Agent::unlock);
        for mover in movers {
            mover.0.expect_line("locked");
            mover.0.expect_line("unlocked");
        }
    }
}

#[test]
fn a_group_lock_joins_both_queues_in_one_step() {
    let program = agents();
    let site = site(gpus(2, 2).copy_engines(CopyEngines::One).group_locks(true).engine_order(EngineOrder::Fifo));
    let [mut first, mut late, mut mover] = [0, 1, 2].map(|token| Agent::holding(&site, &program, token, 0));
    first.lock("in");
    mover.ask("from 1");
    late.ask("in");
    first.unlock();
    mover.take_turn();
    late.take_turn();
}

#[test]
fn a_dead_holder_passes_on_its_engine_locks_and_its_token() {
    let program = agents();
    for group_locks in [false, true] {
        let site = site(gpus(2, 2).copy_engines(CopyEngines::One).group_locks(group_locks));
        let [mut holder, mut lost, mut here, mut there] =
            [0, 1, 2, 3].map(|token| Agent::holding(&site, &program, token, 0));
        holder.lock("from 1");
        lost.ask("from 0");
        here.ask("in");
        there.ask("out");
        lost.0.kill();
        holder.0.kill();
        here.take_turn();
        there.take_turn();

        let mut task = site.partition.task("");
        let mut token = task.acquire_by(PATIENCE).unwrap();
        assert!(token.last_holder_died());
        assert!(token.lock_migration_by(1 - token.gpu(), PATIENCE).is_ok());
    }
}
