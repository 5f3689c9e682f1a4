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

use super::{ENDING, Node, STATUS, end, flush_and_end};
use crate::gasnet::failure::say;
use crate::gasnet::signals;

const MOST_PERIODS: u32 = 60;

impl Node {
    pub(super) fn watch(&self) {
        let cause = self.control.wait_until(|| self.word(ENDING).load() != 0);
        let began = Instant::now();
        let is_first_survivor = !(0..self.control.rank()).any(|rank| self.is_alive(rank));
        sleep(self.grace);
        if !self.runs_exit_handlers.load(SeqCst) && !self.is_exiting() && self.note_signal(SIGQUIT) {
            if let (Err(pshm::Error::Died { rank }), true) = (cause, is_first_survivor) {
                say(format_args!("node {rank} has gone without calling gasnet_exit; ending the job"));
            }
            self.was_told.store(true, SeqCst);
            signals::send_to_self(SIGQUIT);
        }
        while began.elapsed() < MOST_PERIODS * self.grace {
            let was_spared = self.is_spared();
            sleep(2 * self.grace);
            if !was_spared && !self.is_spared() {
                break;
            }
        }
        if self.runs_exit_handlers.load(SeqCst) {
            self.cut_handlers_short();
        }
        // A launcher would report SIGKILL in place of the job's status.
        if self.word(STATUS).load() != 0 || self.is_exiting() {
            end(self.status());
        }
        signals::send_to_self(SIGKILL);
    }

    fn is_spared(&self) -> bool {
        let handlers_may_finish = self.runs_exit_handlers.load(SeqCst) && !self.is_stuck.load(SeqCst);
        (self.needs_time.load(SeqCst) || handlers_may_finish) && self.signal.load(SeqCst) == 0
    }

    fn cut_handlers_short(&self) -> ! {
        let status = self.status();
        // Printing and flushing may block.
        _ = thread::Builder::new().spawn(move || {
            say("the exit handlers have not finished; do their work before exiting, or raise GASNET_EXITTIMEOUT");
            flush_and_end(status)
        });
        sleep(self.grace);
        end(status)
    }
}
