//! The thread that ends a node once the job is ending. In periods of grace from then:
//!
//! | 1 | nodes that are not exiting get SIGQUIT |
//! | 2 | the first node stops waiting for them, so that its launcher sees its status first |
//! | 3 | they are ended, unless they are busy exiting |
//! | 60 | so are those |

use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, sleep};
use std::time::Instant;

use libc::{SIGKILL, SIGQUIT};

use super::node::{ENDING, Node, STATUS};
use super::process::{end, flush_and_end};
use crate::gasnet::failure::say;
use crate::gasnet::signals;

const MOST_PERIODS: u32 = 60;

pub fn run(node: &Node) {
    let cause = node.control.wait_until(|| node.word(ENDING).load() != 0);
    let began = Instant::now();
    let is_first_survivor = !(0..node.control.rank()).any(|rank| node.is_alive(rank));
    sleep(node.grace);
    if !node.runs_exit_handlers.load(SeqCst) && !node.is_exiting() && node.note_signal(SIGQUIT) {
        if let (Err(pshm::Error::Died { rank }), true) = (cause, is_first_survivor) {
            say(format_args!("node {rank} has gone without calling gasnet_exit; ending the job"));
        }
        node.was_told.store(true, SeqCst);
        signals::send_to_self(SIGQUIT);
    }
    while began.elapsed() < MOST_PERIODS * node.grace {
        let was_spared = is_spared(node);
        sleep(2 * node.grace);
        if !was_spared && !is_spared(node) {
            break;
        }
    }
    if node.runs_exit_handlers.load(SeqCst) {
        cut_handlers_short(node);
    }
    // A launcher would report SIGKILL in place of the job's status.
    if node.word(STATUS).load() != 0 || node.is_exiting() {
        end(node.status());
    }
    signals::send_to_self(SIGKILL);
}

fn is_spared(node: &Node) -> bool {
    let handlers_may_finish = node.runs_exit_handlers.load(SeqCst) && !node.is_stuck.load(SeqCst);
    (node.needs_time.load(SeqCst) || handlers_may_finish) && node.signal.load(SeqCst) == 0
}

fn cut_handlers_short(node: &Node) -> ! {
    let status = node.status();
    // Printing and flushing may block.
    _ = thread::Builder::new().spawn(move || {
        say("the exit handlers have not finished; do their work before exiting, or raise GASNET_EXITTIMEOUT");
        flush_and_end(status)
    });
    sleep(node.grace);
    end(status)
}
