use super::zeroed;
use crate::net::lock::Lock;
use crate::os::thread::enable_remote_fences;
use crate::segment::layout::Member;

#[test]
fn exclusion_holds_while_the_favourite_is_revoked() {
    enable_remote_fences();
    let doorbell = zeroed(4096).view::<Member>(0).map(|member| &member.doorbell);
    let locks: Vec<_> = (0..3000).map(|_| Lock::new(0u64, doorbell.clone())).collect();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| locks.iter().for_each(|lock| (0..500).for_each(|_| *lock.lock() += 1)));
        }
    });
    assert!(locks.iter().all(|lock| *lock.lock() == 1500));
}

#[test]
fn a_holder_cannot_take_it_again() {
    enable_remote_fences();
    let lock = Lock::new((), zeroed(4096).view::<Member>(0).map(|member| &member.doorbell));
    for _favoured_then_shared in 0..2 {
        let _guard = lock.lock();
        assert!(lock.try_lock().is_none() && lock.is_held_by_this_thread());
        std::thread::scope(|scope| {
            scope.spawn(|| assert!(lock.try_lock().is_none() && !lock.is_held_by_this_thread()));
        });
    }
}
