//! Joining, and joining again: the way in which a rank is replaced.

use super::Endpoint;
use super::environment::Environment;
use super::handlers::Handlers;
use super::launcher::Launcher;
use super::neighbours::Neighbours;
use super::settings::Settings;
use crate::os::pause::Pause;
use crate::segment::join::Membership;
use crate::{Deadline, Error, Result};

/// Whether `pshm run --restart` has started this process in place of one that failed.
pub fn is_restart() -> bool {
    let restarts = Environment(|name: &str| std::env::var_os(name)).index(None, "PSHM_RESTART");
    matches!(restarts, Ok(Some(1..)))
}

impl Endpoint {
    /// Leaves the job, and joins a new one of the same name, with the same rank, settings and handlers.
    ///
    /// To replace a rank, all survivors call this, while the newcomer [joins](crate::Builder::join) as usual. It returns
    /// when all have come, through further deaths, or fails at the [`join_timeout`](crate::Builder::join_timeout). Nothing
    /// of the old job's queues, windows or teams carries over.
    ///
    /// A rank that dies just as the last comes is in the new job, which then needs rejoining too. The newcomer's `join`
    /// outlasts further deaths only if it [is a restart](crate::is_restart).
    ///
    /// ```
    /// let mut endpoint = pshm::Endpoint::join()?;
    /// while let Err(pshm::Error::Died { .. } | pshm::Error::Left { .. }) = endpoint.barrier() {
    ///     endpoint = endpoint.rejoin()?;
    /// }
    /// # Ok::<(), pshm::Error>(())
    /// ```
    pub fn rejoin(mut self) -> Result<Self> {
        self.seat().segment().origin.check()?;
        let (settings, handlers) = (self.settings.clone(), std::mem::replace(&mut self.handlers, Handlers::new()));
        let neighbours = std::mem::replace(&mut self.neighbours, Neighbours::whole(0));
        drop(self);
        let mut endpoint = Self::new(join(&settings, true)?, handlers, settings);
        endpoint.neighbours = neighbours;
        Ok(endpoint)
    }
}

/// With `is_again`, ranks that go meanwhile are expected to be replaced too.
pub(super) fn join(settings: &Settings, is_again: bool) -> Result<Membership> {
    let &Settings { ref job, rank, shape, join_timeout, group, launcher, .. } = settings;
    tracing::debug!(?job, rank, ?shape, "joining");
    let (mut deadline, mut pause) = (Deadline::from(join_timeout), Pause::default());
    deadline.remaining();
    let joined = loop {
        match Membership::join(job.as_deref(), group, rank, shape, deadline) {
            Err(Error::Died { .. } | Error::Left { .. }) if is_again && pause.take(&mut deadline).is_ok() => {}
            Err(Error::JoinTimedOut { missing, is_again: has_run, .. }) => {
                let launcher = launcher.map(Launcher::label);
                break Err(Error::JoinTimedOut { missing, launcher, is_again: is_again || has_run });
            }
            joined => break joined,
        }
    };
    joined
        .inspect(|_| tracing::info!(?job, rank, size = shape.ranks, "joined"))
        .inspect_err(|error| tracing::debug!(?job, rank, %error, "joining failed"))
}
