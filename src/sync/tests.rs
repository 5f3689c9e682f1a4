use std::sync::Barrier;

use super::biased::Lock;
use crate::os::memory::Shared;
use crate::os::thread::{LOCKS_PER_FENCE, enable_remote_fences};
use crate::segment::layout::Member;
use crate::sync::event::Bell;
use crate::testing::zeroed;

fn bell() -> Shared<Bell> {
    zeroed(4096).view::<Member>(0).map(|member| &member.doorbell.bell)
}

#[test]
fn exclusion_holds_while_the_favour_changes_hands() {
    enable_remote_fences();
    let (bell, turns) = (bell(), 3 * u64::from(LOCKS_PER_FENCE));
    let locks: Vec<_> = (0..500).map(|_| Lock::new(0u64, bell.clone())).collect();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| locks.iter().for_each(|lock| (0..turns).for_each(|_| *lock.lock() += 1)));
        }
    });
    assert!(locks.iter().all(|lock| *lock.lock() == 3 * turns));
}

#[test]
fn a_holder_cannot_take_it_again() {
    enable_remote_fences();
    let lock = Lock::new((), bell());
    for _favoured_then_ordinary in 0..2 {
        let _guard = lock.lock();
        assert!(lock.try_lock().is_none() && lock.is_held_by_this_thread());
        std::thread::scope(|scope| {
            scope.spawn(|| assert!(lock.try_lock().is_none() && !lock.is_held_by_this_thread()));
        });
    }
}

#[test]
fn each_of_many_living_threads_earns_the_favour_in_turn() {
    const THREADS: usize = 40;
    enable_remote_fences();
    let (lock, turn, end) = (Lock::new((), bell()), std::sync::Mutex::new(()), Barrier::new(THREADS));
    let earn = || {
        let turn = turn.lock().unwrap();
        (0..LOCKS_PER_FENCE).for_each(|_| drop(lock.lock()));
        let is_favourite = lock.try_lock_favoured().is_some();
        drop(turn);
        end.wait();
        assert_eq!(is_favourite, crate::os::thread::can_fence_threads());
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(earn)));
}
