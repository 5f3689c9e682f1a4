//! Configuring an endpoint and joining.

use std::ffi::OsString;
use std::time::Duration;

use super::Endpoint;
use super::handlers::{Handlers, Outcome};
use super::incoming::{ActiveMessage, Request};
use super::rejoin::{is_restart, join};
use super::settings::Choices;
use crate::{Error, Result, os};

/// Configures an [`Endpoint`]. What is not set here comes from the environment.
///
/// ```
/// let endpoint = pshm::Endpoint::builder()
///     .queue_memory(16 << 20)
///     .on_request(1, |request| println!("rank {} says {:?}", request.source(), request.args()))
///     .join()?;
/// endpoint.request(0, 1).args(&[7]).send()?;
/// endpoint.flush(0)?;
/// endpoint.barrier()?;
/// # Ok::<(), pshm::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until `join`"]
pub struct Builder {
    pub(super) choices: Choices,
    handlers: Handlers,
    /// The first registration that failed.
    pub(super) error: Option<Error>,
}

impl Default for Builder {
    fn default() -> Self {
        Self { choices: Choices::default(), handlers: Handlers::new(), error: None }
    }
}

impl Builder {
    /// The job's name, of at most 90 bytes; or, with a `/`, the path of a socket or a folder.
    /// Default: `PSHM_JOB`.
    pub fn job(mut self, name: impl Into<OsString>) -> Self {
        self.choices.job = Some(name.into());
        self
    }

    /// This process's rank, from 0. Default: `PSHM_RANK`.
    pub fn rank(mut self, rank: usize) -> Self {
        self.choices.rank = Some(rank);
        self
    }

    /// The number of ranks, from 1 to [`MAX_RANKS`](crate::MAX_RANKS). Default: `PSHM_SIZE`, or 1.
    pub fn size(mut self, ranks: usize) -> Self {
        self.choices.size = Some(ranks);
        self
    }

    /// How many messages of up to 56 bytes, at least, can be in flight from one rank to another.
    /// From 4 to 65,536. Default: `PSHM_QUEUE_DEPTH`, or one that suits the job's size.
    pub fn queue_depth(mut self, messages: usize) -> Self {
        self.choices.queue_depth = Some(messages);
        self
    }

    /// The most memory that each rank uses for payloads too long for its queues. From 1 MiB to
    /// 1 GiB. Default: `PSHM_QUEUE_MEMORY`, or one that suits the job's size.
    pub fn queue_memory(mut self, bytes: usize) -> Self {
        self.choices.queue_memory = Some(bytes);
        self
    }

    /// How many messages [`Endpoint::enqueue`] holds for each rank. Default: `PSHM_PENDING_LIMIT`, or 1,024.
    pub fn pending_limit(mut self, messages: usize) -> Self {
        self.choices.pending_limit = Some(messages);
        self
    }

    /// The most that [`Endpoint::recv`] allocates for one message. Default: `PSHM_RECEIVE_LIMIT`, or 1 GiB.
    pub fn receive_limit(mut self, bytes: usize) -> Self {
        self.choices.receive_limit = Some(bytes);
        self
    }

    /// The most private memory for each sender's messages that have arrived before their receives. Default:
    /// `PSHM_UNMATCHED_LIMIT`, or 64 MiB; in a job of over 16 ranks, each one's share of 1 GiB.
    pub fn unmatched_limit(mut self, bytes: usize) -> Self {
        self.choices.unmatched_limit = Some(bytes);
        self
    }

    /// From this length on, this rank reads long messages from their sender's memory, where the kernel
    /// allows it. Default: `PSHM_DIRECT_THRESHOLD`, or never.
    pub fn direct_threshold(mut self, bytes: usize) -> Self {
        self.choices.direct_threshold = Some(bytes);
        self
    }

    /// The size in bytes of the job's [common region](Endpoint::common). Every rank must give the same.
    /// Default: 0, for none.
    pub fn common_len(mut self, bytes: usize) -> Self {
        self.choices.common_len = bytes;
        self
    }

    /// Whether windows and the common region get huge pages, where there are any. Every rank must
    /// choose the same. Default: `PSHM_HUGE_PAGES`, or no.
    pub fn huge_pages(mut self, wanted: bool) -> Self {
        self.choices.huge_pages = Some(wanted);
        self
    }

    /// How long to wait for the other ranks. Default: `PSHM_JOIN_TIMEOUT`, or a minute.
    pub fn join_timeout(mut self, timeout: Duration) -> Self {
        self.choices.join_timeout = Some(timeout);
        self
    }

    /// Lets in the other users of a Unix group. Every rank must name the same.
    pub fn group(mut self, group_id: u32) -> Self {
        self.choices.group = Some(group_id);
        self
    }

    /// As [`Handlers::on_request`], with a failure reported by [`join`](Self::join).
    pub fn on_request<R: Outcome>(
        mut self,
        id: u16,
        handler: impl Fn(Request<'_>) -> R + Send + Sync + 'static,
    ) -> Self {
        self.error = self.error.or(self.handlers.on_request(id, handler).err());
        self
    }

    /// As [`Handlers::on_reply`], with a failure reported by [`join`](Self::join).
    pub fn on_reply<R: Outcome>(
        mut self,
        id: u16,
        handler: impl Fn(ActiveMessage<'_>) -> R + Send + Sync + 'static,
    ) -> Self {
        self.error = self.error.or(self.handlers.on_reply(id, handler).err());
        self
    }

    /// Adds to the job's name, so that a library's job is not the one that its program may join under the same launcher.
    #[doc(hidden)]
    pub fn layer(mut self, name: &'static str) -> Self {
        self.choices.layer = Some(name);
        self
    }

    /// The handlers that the endpoint will start with.
    pub fn handlers(&self) -> &Handlers {
        &self.handlers
    }

    /// Joins the job, and returns when all its ranks have.
    pub fn join(self) -> Result<Endpoint> {
        self.error.map_or(Ok(()), Err)?;
        let settings = self.choices.resolve(os::page_size(), |name| std::env::var_os(name))?;
        Ok(Endpoint::new(join(&settings, is_restart())?, self.handlers, settings))
    }
}
