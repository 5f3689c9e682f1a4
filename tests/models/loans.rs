//! A page is written again only after its borrower has finished reading it.

use crate::os::atomic::AtomicU32;
use crate::os::memory::{Region, Shared};
use crate::pages::allocator::{Allocator, give_back};
use crate::{check, spin_until, thread};

const PAGES: usize = 3;
const LARGEST: usize = 2;

/// Lends blocks of these sizes, each to its own borrower. A page is one word.
fn check_loans(sizes: [usize; 3]) {
    check(3, move || {
        let marks: Shared<[AtomicU32]> = (0..PAGES).map(|_| 0.into()).collect();
        vec![thread(&(marks, Region::zeroed(8 * PAGES)), move |pool| {
            let mut allocator = Allocator::new(pool.0.clone(), LARGEST, sizes.len(), 0);
            for (borrower, pages) in sizes.into_iter().enumerate() {
                let start = spin_until(|| allocator.find());
                allocator.lend(start, pages, borrower);
                let (block, content) = (start..start + pages, borrower as u64 + 1);
                block.clone().for_each(|page| pool.1.write_payload(8 * page, content));
                // Spawning orders what a ring's record would.
                loom::thread::spawn(thread(&pool, move |(marks, memory)| {
                    block.for_each(|page| assert_eq!(memory.read_payload(8 * page), content));
                    give_back(&marks[start]);
                }));
            }
        })]
    });
}

#[test]
fn reused_after_each_return() {
    check_loans([2, 2, 2]);
}

#[test]
fn merged_from_two_borrowers() {
    check_loans([1, 1, 2]);
}
