//! Stands in for what `src/progress/wait.rs` needs around it: a job of one rank, whose waits neither spin nor yield.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq)]
pub enum Error {
    Died,
    TimedOut,
    WouldBlock,
}

impl Error {
    pub fn after(self, _: waits::WaitNote) -> Self {
        self
    }
}

pub struct Boxed(Error);

impl Boxed {
    pub fn unbox(self) -> Error {
        self.0
    }
}

pub enum Step<T> {
    Done(T),
    Moved,
    Stalled,
}

/// It never passes, so that a lost wake-up is a sleep for ever.
#[derive(Clone, Copy)]
pub struct Deadline;

impl Deadline {
    pub fn is_now(&self) -> bool {
        false
    }

    pub fn has_passed(&mut self) -> bool {
        false
    }

    pub fn remaining(&mut self) -> Option<std::time::Duration> {
        None
    }
}

pub mod waits {
    pub enum Reason {
        Message,
        Condition,
        Room,
    }

    #[derive(Clone, Copy)]
    pub struct WaitNote;

    impl WaitNote {
        pub fn is_for(self, _: Reason) -> bool {
            false
        }
    }
}

pub mod backoff {
    #[derive(Default)]
    pub struct Backoff(());

    impl Backoff {
        pub fn is_fresh(&self) -> bool {
            true
        }

        pub fn may_spin(&self) -> bool {
            false
        }

        pub fn count_spin(&mut self, _nanos: u32) {}

        pub fn skips_yields(&self) -> bool {
            false
        }

        pub fn try_yield(&mut self, _companions: u32) -> bool {
            false
        }
    }
}

pub mod pace {
    pub fn is_in_stream() -> bool {
        false
    }

    pub fn let_sender_get_ahead() {}

    pub fn end_streak() {}

    pub fn fetch_expected(_most: usize) -> bool {
        false
    }
}

pub mod port {
    use super::waits::WaitNote;
    use crate::os::atomic::AtomicU32;
    use crate::os::atomic::Ordering::Acquire;
    use crate::os::memory::Shared;
    use crate::segment::layout::Doorbell;
    use crate::sync::event::Ticket;

    /// It is its own seat and segment too.
    pub struct Port {
        doorbell: Shared<Doorbell>,
        /// A model without deaths has none, which keeps it small.
        alarms: Option<Shared<AtomicU32>>,
        pub origin: Origin,
        pub members: [Member; 1],
    }

    impl Port {
        pub fn new(doorbell: Shared<Doorbell>, alarms: Option<Shared<AtomicU32>>) -> Self {
            Self { doorbell, alarms, origin: Origin, members: [Member] }
        }

        pub fn seat(&self) -> &Self {
            self
        }

        pub fn segment(&self) -> &Self {
            self
        }

        pub fn rank(&self) -> usize {
            0
        }

        pub fn is_crowded(&self) -> bool {
            false
        }

        pub fn ranks_per_cpu(&self) -> u32 {
            1
        }

        pub fn alarms(&self) -> u32 {
            self.alarms.as_ref().map_or(0, |alarms| alarms.load(Acquire))
        }

        pub fn doorbell(&self) -> &Doorbell {
            &self.doorbell
        }

        pub fn prepare_to_sleep(&self) -> Ticket {
            self.doorbell.bell.prepare_to_sleep()
        }
    }

    pub struct Origin;

    impl Origin {
        pub fn check(&self) -> super::Result<()> {
            Ok(())
        }
    }

    pub struct Member;

    impl Member {
        pub fn show_during(&self, _: WaitNote, sleep: impl FnOnce()) {
            sleep();
        }
    }
}
