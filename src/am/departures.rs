//! Telling the program when a rank has gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::dispatch::Dispatcher;
use crate::Result;
use crate::error::Boxed;
use crate::progress::in_handler::InHandler;
use crate::segment::life::Status;
use crate::segment::seat::Seat;
use crate::sync::biased::Lock;

pub type DepartureHandler = dyn Fn(usize, Status) -> Result<(), Boxed> + Send + Sync;

pub struct Departures {
    /// The segment's count of alarms when everything had last been told.
    settled: AtomicU64,
    told: Lock<Vec<bool>>,
    seat: Arc<Seat>,
}

impl Departures {
    pub fn new(seat: &Arc<Seat>) -> Self {
        Self { settled: 0.into(), told: seat.new_lock(vec![false; seat.size()]), seat: seat.clone() }
    }

    #[inline(always)]
    pub fn may_have_news(&self) -> bool {
        self.seat.segment().alarms() != self.settled.load(Relaxed)
    }

    /// Runs the handler for each rank that has gone and whose last active message has been handled.
    #[cold]
    pub fn tell(&self, dispatcher: &Dispatcher, handler: &DepartureHandler) -> Result<usize, Boxed> {
        let Some(mut told) = self.told.try_lock() else { return Ok(0) };
        let (alarms, mut count, mut all_told) = (self.seat.segment().alarms(), 0, true);
        for (rank, member) in self.seat.segment().members.iter().enumerate() {
            let Some(status) = member.status().filter(|&status| status != Status::Alive && !told[rank]) else {
                continue;
            };
            if !dispatcher.is_drained(rank) {
                all_told = false;
                continue;
            }
            (told[rank], count) = (true, count + 1);
            let _in_handler = InHandler::enter();
            let result = handler(rank, status);
            self.seat.doorbell().wake();
            result?;
        }
        if all_told {
            self.settled.store(alarms, Relaxed);
        }
        Ok(count)
    }
}
