//! What a rank writes before a collective is seen after it, and every sleeper is woken.

use crate::os::memory::{Region, Shared};
use crate::segment::layout::Member;
use crate::team::board::{Awaited, Board};
use crate::{check, new_doorbell, os, thread, zeroed};

/// Only the rows in use exist, since each of loom's fences visits every atomic.
const ROWS: usize = 3;

/// Runs `body` as each rank, with a word of data for each slot.
fn check_ranks(preemptions: usize, ranks: usize, body: fn(&Board, &Region)) {
    check(preemptions, move || {
        let member = |_| Member {
            life: 0.into(),
            farewell: 0.into(),
            doorbell: new_doorbell(),
            pid: 0.into(),
            buffers: 0.into(),
            waits: Default::default(),
            window: Default::default(),
        };
        let members: Shared<[Member]> = (0..ranks).map(member).collect();
        let shared = (Shared::default(), members, zeroed(ranks), zeroed(ranks), zeroed(ROWS * ranks));
        let data = Region::zeroed(8 * ROWS * ranks);
        let as_rank = |rank| {
            let (header, members, awaited, progress, slots) = shared.clone();
            thread(&data, move |data| {
                let job_ranks = (0..ranks).collect();
                body(
                    &Board { rank, header, job_ranks, members, cpus: awaited.clone(), awaited, progress, slots },
                    &data,
                )
            })
        };
        (0..ranks).map(as_rank).collect()
    });
}

/// The steps of `team::waiting::wait`.
fn wait(board: &Board, awaited: Awaited, mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        let ticket = board.members[board.rank].doorbell.bell.prepare_to_sleep();
        let (_expecting, completion) = board.expect(awaited);
        if !is_done() {
            board.sleep(ticket, completion, None);
        }
    }
}

fn barrier(board: &Board, data: &Region, number: u64) {
    let ranks = board.members.len();
    let offset = |rank| 8 * (number as usize * ranks + rank);
    data.write_payload(offset(board.rank), number);
    board.post(&board.row(number)[board.rank], number);
    let mut seen = 0;
    wait(board, Awaited::Everyone, || board.is_complete(board.row(number), number, &mut seen));
    (0..ranks).for_each(|rank| assert_eq!(data.read_payload(offset(rank)), number));
    board.finish(number);
}

#[test]
fn two_in_a_row() {
    check_ranks(3, 2, |board, data| (1..=2).for_each(|number| barrier(board, data, number)));
}

#[test]
fn two_in_a_row_on_doorbells_alone() {
    os::futex::refuse_waits_on_both();
    two_in_a_row();
}

#[test]
fn three_ranks() {
    check_ranks(2, 3, |board, data| barrier(board, data, 1));
}

#[test]
fn a_root_reuses_what_has_been_read() {
    check_ranks(3, 2, |board, data| {
        if board.rank == 0 {
            data.write_payload(0, 1);
            board.post(&board.row(1)[board.rank], 1);
            wait(board, Awaited::Rank(1), || board.has_read(1, 1, u64::MAX));
            data.write_payload(0, 2);
        } else {
            wait(board, Awaited::Rank(0), || board.has_posted(0, 1));
            assert_eq!(data.read_payload(0), 1);
            board.finish(1);
            board.announce(None);
        }
    });
}
