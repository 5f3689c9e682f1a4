//! The store's queue.

use pshm::store::Queue;

use crate::*;

#[test]
fn it_holds_its_capacity_in_order() {
    with_new_store(|store| {
        let queue = store.queue::<[u8; 3]>("queue", 5).unwrap();
        for lap in 0..2 {
            assert_gives_up(|deadline| queue.recv_by(deadline));
            (0..5).for_each(|index| queue.send_by([lap, index, 9], Deadline::NOW).unwrap());
            assert_gives_up(|deadline| queue.send_by([0; 3], deadline));
            assert_eq!(queue.len(), 5);
            (0..5).for_each(|index| assert_eq!(queue.recv_by(Deadline::NOW), Ok([lap, index, 9])));
            queue.send([1; 3]).unwrap();
            assert_eq!((queue.recv(), queue.is_empty()), (Ok([1; 3]), true));
        }
    });
}

#[test]
fn every_value_arrives_once_and_in_its_senders_order() {
    const PROCESSES: usize = 3;
    const VALUES: usize = 2000;
    let member = user(|store| {
        let (queue, seen) =
            (find::<Queue<[usize; 2]>>(&store, "queue"), find::<pshm::store::Array<u8>>(&store, "seen"));
        assert_eq!(queue.capacity(), 3);
        halt();
        on_threads(4, |thread| {
            if thread < 2 {
                return (0..VALUES).for_each(|index| queue.send([2 * number() + thread, index]).unwrap());
            }
            let mut latest = [None; 2 * PROCESSES];
            for _ in 0..VALUES {
                let [sender, index] = queue.recv().unwrap();
                assert!(latest[sender].replace(index) < Some(index));
                seen.set(sender * VALUES + index, 1).unwrap();
            }
        });
    });
    let (site, store) = Site::with_store();
    let queue = store.queue::<[usize; 2]>("queue", 3).unwrap();
    let seen = store.array("seen", 2 * PROCESSES * VALUES, |_| 0u8).unwrap();
    Process::expect_success(site.race(&member, PROCESSES));
    assert!(queue.is_empty() && (0..seen.len()).all(|index| seen.get(index) == Ok(1)));
}

#[test]
fn stopped_and_dead_waiters_hold_up_nobody_at_either_end() {
    let receiver = user(|store| {
        let queue: Queue<u8> = find(&store, "queue");
        announce();
        assert_eq!(queue.recv(), Ok(1));
    });
    let sender = user(|store| {
        let queue: Queue<u8> = find(&store, "queue");
        announce();
        queue.send(2).unwrap();
    });
    let (site, store) = Site::with_store();
    let queue = store.queue::<u8>("queue", 1).unwrap();
    let serve = |waiter: &Program, step: &dyn Fn()| {
        let [mut stopped, mut dead, mut living] = [(); 3].map(|()| site.start(waiter));
        stopped.stop();
        dead.kill();
        step();
        living.expect_exit(0);
        stopped.signal(nix::sys::signal::SIGCONT);
        step();
        stopped.expect_exit(0);
    };
    serve(&receiver, &|| queue.send_by(1, PATIENCE).unwrap());
    queue.send_by(2, Deadline::NOW).unwrap();
    serve(&sender, &|| assert_eq!(queue.recv_by(PATIENCE), Ok(2)));
    assert_eq!(queue.len(), 1);
}
