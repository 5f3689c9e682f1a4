//! Telling the program when a rank has gone.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Result;
use crate::error::Boxed;
use crate::net::Net;
use crate::net::local::InHandler;
use crate::net::lock::Lock;
use crate::segment::layout::Kind;
use crate::segment::life::Status;

pub type DepartureHandler = dyn Fn(usize, Status) -> Result<(), Boxed> + Send + Sync;

pub struct Departures {
    /// The segment's count of alarms when everything had last been told.
    settled: AtomicU64,
    told: Lock<Vec<bool>>,
}

impl Departures {
    pub fn new(net: &Net) -> Self {
        Self { settled: 0.into(), told: net.new_lock(vec![false; net.size()]) }
    }

    #[inline(always)]
    pub fn may_have_news(&self, net: &Net) -> bool {
        net.segment().alarms() != self.settled.load(Relaxed)
    }

    /// Runs the handler for each rank that has gone and whose last active message has been handled.
    #[cold]
    pub fn tell(&self, net: &Net, handler: &DepartureHandler) -> Result<usize, Boxed> {
        let Some(mut told) = self.told.try_lock() else { return Ok(0) };
        let (alarms, mut count, mut all_told) = (net.segment().alarms(), 0, true);
        for (rank, member) in net.segment().members.iter().enumerate() {
            let Some(status) = member.status().filter(|&status| status != Status::Alive && !told[rank]) else {
                continue;
            };
            if !(net.is_drained(rank, Kind::Request) && net.is_drained(rank, Kind::Reply)) {
                all_told = false;
                continue;
            }
            (told[rank], count) = (true, count + 1);
            let _in_handler = InHandler::enter();
            let result = handler(rank, status);
            net.doorbell().wake();
            result?;
        }
        if all_told {
            self.settled.store(alarms, Relaxed);
        }
        Ok(count)
    }
}
