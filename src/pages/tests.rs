use proptest::prelude::*;

use super::allocator::{Allocator, give_back};
use crate::os::atomic::AtomicU32;
use crate::os::memory::Shared;
use crate::testing::{seeded, zeroed};

const BORROWERS: usize = 4;

fn allocator(pages: usize, largest: usize) -> (Allocator, Shared<[AtomicU32]>) {
    let marks = zeroed(4 * pages).slice(0, pages);
    (Allocator::new(marks.clone(), largest, BORROWERS, 0), marks)
}

fn lend(allocator: &mut Allocator, pages: usize, borrower: usize) -> Option<usize> {
    allocator.find().inspect(|&start| allocator.lend(start, pages, borrower))
}

proptest! {
    #![proptest_config(seeded())]

    /// The model is the owner of each page.
    #[test]
    fn blocks_never_overlap_and_no_room_is_lost(
        pages in 16..200usize,
        largest in 1..=16usize,
        steps in prop::collection::vec((0..20u8, any::<usize>(), 0..BORROWERS), 0..600),
    ) {
        let (mut allocator, marks) = allocator(pages, largest);
        let mut lent: Vec<(std::ops::Range<usize>, usize)> = Vec::new();
        for (action, number, borrower) in steps {
            let is_free = |page: usize| page < pages && !lent.iter().any(|(block, _)| block.contains(&page));
            let fits = |start: usize| (start..start + largest).all(is_free);
            match action {
                0..10 => {
                    let len = 1 + number % largest;
                    let found = lend(&mut allocator, len, borrower);
                    prop_assert!(found.map_or(!(0..pages).any(fits), fits));
                    lent.extend(found.map(|start| (start..start + len, borrower)));
                }
                10 => {
                    allocator.collect(|other| other == borrower);
                    lent.retain(|(_, other)| *other != borrower);
                }
                11 => {
                    let (owes, may) = (lent.iter().any(|(_, other)| *other == borrower), allocator.may_borrow(borrower));
                    prop_assert!(owes || may);
                    prop_assert!(!owes || !may || (0..pages).any(fits));
                }
                12 => allocator.find().into_iter().for_each(|start| allocator.put_back(start)),
                _ if !lent.is_empty() => give_back(&marks[lent.swap_remove(number % lent.len()).0.start]),
                _ => {}
            }
        }
    }

    #[test]
    fn a_stalled_borrower_leaves_room_however_it_scatters(lens in prop::collection::vec((1..=16usize, 1..=16usize), 300)) {
        let (mut allocator, marks) = allocator(192, 16);
        let mut passing = std::collections::VecDeque::new();
        for (stalled_len, passing_len) in lens {
            if allocator.may_borrow(0) {
                lend(&mut allocator, stalled_len, 0).unwrap();
            }
            while !allocator.may_borrow(1) {
                give_back(&marks[passing.pop_front().unwrap()]);
            }
            passing.push_back(lend(&mut allocator, passing_len, 1).expect("room beside the stalled borrower"));
        }
    }
}

#[test]
fn a_search_resumes_where_it_stopped_and_merges() {
    let (mut allocator, marks) = allocator(64, 4);
    assert_eq!([1, 2, 4, 4, 4].map(|pages| lend(&mut allocator, pages, 0).unwrap()), [0, 1, 3, 7, 11]);
    [0, 1, 3, 11].into_iter().for_each(|start| give_back(&marks[start]));
    assert_eq!([4, 1, 4].map(|pages| lend(&mut allocator, pages, 0).unwrap()), [0, 11, 12]);
    give_back(&marks[0]);
    assert_eq!(lend(&mut allocator, 3, 0), Some(0));
    give_back(&marks[0]);
    assert_eq!(lend(&mut allocator, 3, 0), Some(3));
}

#[test]
fn returned_pages_rest_until_a_lap_is_over() {
    let marks = zeroed(4 * 64).slice(0, 64);
    let mut allocator = Allocator::new(marks.clone(), 4, 1, 12);
    let starts = [(); 7].map(|()| lend(&mut allocator, 4, 0).inspect(|&start| give_back(&marks[start])).unwrap());
    assert_eq!(starts, [0, 4, 8, 0, 4, 8, 0]);
}

#[test]
fn a_lap_is_cut_short_when_new_pages_cannot_be_had() {
    let marks = zeroed(4 * 64).slice(0, 64);
    let mut allocator = Allocator::new(marks.clone(), 4, 1, 32);
    assert_eq!(lend(&mut allocator, 4, 0), Some(0));
    let mut trade = || allocator.find().and_then(|fresh| allocator.trade_down(fresh, 4, 4));
    assert_eq!(trade(), None);
    give_back(&marks[0]);
    assert_eq!(trade(), Some(0));
}

#[test]
fn every_borrower_gets_a_block_while_all_others_stall() {
    let (borrowers, largest) = (64, 16);
    for pages in [1, 5, 16] {
        let marks = zeroed(4 * 4096).slice(0, borrowers * 4 * largest);
        let mut allocator = Allocator::new(marks, largest, borrowers, 256);
        for borrower in 0..borrowers {
            while allocator.may_borrow(borrower) {
                lend(&mut allocator, pages, borrower).expect("room");
            }
        }
    }
}
