//! Sequences of allocator calls, against a list of the blocks in use.
#![no_main]

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arbitrary::Arbitrary;
use pshm::fuzzing::{Allocator, MemoryFile, Region, give_back};

const MARK_BYTES: usize = 256 * size_of::<AtomicU32>();

#[derive(Debug, Arbitrary)]
struct Input {
    pages: u8,
    largest: u8,
    borrowers: u8,
    lap: u8,
    calls: Vec<Call>,
}

#[derive(Debug, Arbitrary)]
enum Call {
    Allocate { pages: u8, borrower: u8 },
    SetAside,
    Lend { block: u8, pages: u8, borrower: u8 },
    PutBack { block: u8 },
    GiveBack { block: u8 },
    Collect { gone: u8 },
    MayBorrow { borrower: u8 },
}

struct Model {
    pages: usize,
    largest: usize,
    set_aside: Vec<usize>,
    lent: Vec<(Range<usize>, usize)>,
}

impl Model {
    /// The free runs that could hold the largest payload.
    fn runs(&self) -> Vec<Range<usize>> {
        let set_aside = self.set_aside.iter().map(|&start| start..start + self.largest);
        let mut used: Vec<_> = set_aside.chain(self.lent.iter().map(|(block, _)| block.clone())).collect();
        used.extend([0..0, self.pages..self.pages]);
        used.sort_by_key(|block| (block.start, block.end));
        used.windows(2).map(|pair| pair[0].end..pair[1].start).filter(|run| run.len() >= self.largest).collect()
    }

    fn find(&self, allocator: &mut Allocator) -> Option<usize> {
        let (found, runs) = (allocator.find(), self.runs());
        match found {
            Some(start) => assert!(runs.iter().any(|run| run.start <= start && start + self.largest <= run.end)),
            None => assert_eq!(runs, [], "room was missed"),
        }
        found
    }

    fn lend(&mut self, allocator: &mut Allocator, start: Option<usize>, pages: u8, borrower: usize) {
        let Some(start) = start else { return };
        let pages = 1 + usize::from(pages) % self.largest;
        allocator.lend(start, pages, borrower);
        self.lent.push((start..start + pages, borrower));
    }
}

fn take<T>(from: &mut Vec<T>, index: u8) -> Option<T> {
    usize::from(index).checked_rem(from.len()).map(|index| from.swap_remove(index))
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    // Mapped once, since the system calls would take longer than the rest.
    static MARKS: LazyLock<Region> =
        LazyLock::new(|| MemoryFile::create(b"fuzz", MARK_BYTES, None).unwrap().map(0, MARK_BYTES).unwrap());
    let (pages, largest) = (usize::from(input.pages), 1 + usize::from(input.largest % 16));
    let borrowers = 1 + usize::from(input.borrowers % 8);
    let rank = |number: u8| usize::from(number) % borrowers;
    let marks = MARKS.slice::<AtomicU32>(0, pages);
    marks.iter().for_each(|mark| mark.store(0, Relaxed));
    let allocator = &mut Allocator::new(marks.clone(), largest, borrowers, input.lap.into());
    let mut model = Model { pages, largest, set_aside: Vec::new(), lent: Vec::new() };

    for call in input.calls {
        match call {
            Call::Allocate { pages, borrower } => {
                let start = model.find(allocator);
                model.lend(allocator, start, pages, rank(borrower));
            }
            Call::SetAside => model.set_aside.extend(model.find(allocator)),
            Call::Lend { block, pages, borrower } => {
                let start = take(&mut model.set_aside, block);
                model.lend(allocator, start, pages, rank(borrower));
            }
            Call::PutBack { block } => {
                take(&mut model.set_aside, block).into_iter().for_each(|start| allocator.put_back(start))
            }
            Call::GiveBack { block } => {
                take(&mut model.lent, block).into_iter().for_each(|(block, _)| give_back(&marks[block.start]))
            }
            Call::Collect { gone } => {
                let is_gone = |borrower: usize| gone >> borrower & 1 != 0;
                allocator.collect(is_gone);
                model.lent.retain(|&(_, borrower)| !is_gone(borrower));
            }
            Call::MayBorrow { borrower } => {
                let owes = model.lent.iter().any(|&(_, other)| other == rank(borrower));
                let may = allocator.may_borrow(rank(borrower));
                assert!(owes || may, "a first block was refused");
                // Runs that are set aside are charged to nobody.
                assert!(
                    !(owes && may && model.set_aside.is_empty() && model.runs().is_empty()),
                    "a share without room"
                );
            }
        }
    }
});
