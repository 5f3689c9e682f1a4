//! Messages and collectives do not allocate once a job is under way.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use pshm::{MAX_PAYLOAD, Request};

use crate::common::{Job, check, fill};
use crate::{Counter, PING, PONG, mixed_len};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to `System`, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_steady_job_does_not_allocate() {
    static REPLIES: Counter = Counter::new();
    Job::new(2).run(|endpoint| {
        let peer = 1 - endpoint.rank();
        let echo = |request: Request<'_>| {
            let payload = request.payload();
            request.reply(PONG).payload(payload).send()
        };
        endpoint.handlers().on_request(PING, echo).unwrap();
        endpoint.handlers().on_reply(PONG, |_| REPLIES.add()).unwrap();
        endpoint.create_window(MAX_PAYLOAD).unwrap();

        let (mut buffer, mut all) = (vec![0; MAX_PAYLOAD], vec![0; 2 * MAX_PAYLOAD]);
        endpoint.barrier().unwrap();

        let mut round = |number: usize| {
            let len = mixed_len(number);
            let bytes = &mut buffer[..len];
            fill(number, bytes);
            endpoint.send(peer, bytes).unwrap();
            check(number, len, &endpoint.recv().unwrap());
            endpoint.request(peer, PING).args(&[1, 2]).payload(bytes).send().unwrap();
            endpoint.request(peer, PING).long(0, bytes).send().unwrap();
            REPLIES.await_count(endpoint, 2 * (number + 1));
            endpoint.broadcast(number % 2, bytes).unwrap();
            endpoint.exchange_into(bytes, &mut all[..2 * len]).unwrap();
            endpoint.barrier().unwrap();
        };
        (0..16).for_each(&mut round);
        let before = ALLOCATIONS.get();
        assert_ne!(before, 0, "the allocator does not count");
        (16..2000).for_each(&mut round);
        assert_eq!(ALLOCATIONS.get() - before, 0);
    });
}
