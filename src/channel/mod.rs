//! Topics, work queues and services, for processes that know only a name and come and go.
//!
//! A sender borrows a sample, fills it in place and publishes it. Receivers read the same bytes.
//!
//! ```
//! # let name = format!("camera-{}", std::process::id());
//! let camera = pshm::Channel::named(name);
//! let (publisher, subscriber) = (camera.publisher::<[u8]>()?, camera.subscriber::<[u8]>()?);
//!
//! let mut frame = publisher.loan_slice(6 << 20).wait()?;
//! frame.fill(7);
//! publisher.publish(frame)?;
//! assert_eq!(subscriber.recv().wait()?[0], 7);
//! # Ok::<(), pshm::Error>(())
//! ```
//!
//! | kind | its ends | a sample goes to |
//! | --- | --- | --- |
//! | topic | [`publisher`](Channel::publisher), [`subscriber`](Channel::subscriber) | every subscriber |
//! | work queue | [`producer`](Channel::producer), [`worker`](Channel::worker) | one worker, or another if that dies |
//! | service | [`client`](Channel::client), [`server`](Channel::server) | one server, which answers |
//!
//! Each call that can wait returns a [`Waiting`], which takes a deadline or is awaited. [`wait_any`] and a [`Notifier`]
//! wait for many channels and a job. Any number of threads may share an end. Samples can lie [on a GPU](Channel::on_gpu).

mod arena;
pub(crate) mod board;
mod claims;
mod client;
#[allow(missing_docs, reason = "only the command sees its names")]
pub(crate) mod format;
mod gpu;
mod keeper;
mod lender;
mod loan;
mod log;
mod meeting;
mod member;
pub(crate) mod members;
mod needs;
mod next_lines;
mod open;
mod payload;
mod receiver;
pub(crate) mod record;
mod sample;
mod sender;
mod server;
#[allow(missing_docs, reason = "only the command sees its names")]
pub(crate) mod settings;
mod stall;
mod subscription;
mod trim;
mod waiting;

pub use client::{Call, Client};
pub use format::MAX_MEMBERS;
pub use gpu::{GpuBytes, GpuBytesMut};
pub use loan::Loan;
pub use open::Channel;
pub use payload::Payload;
pub use receiver::Receiver;
pub use sample::Sample;
pub use sender::Sender;
pub use server::{Request, Server};
pub use waiting::{Attempt, Waiting};
#[cfg(feature = "cli")]
pub(crate) use {
    keeper::THREAD_NAME,
    meeting::{LABEL, LABEL_ROOM},
};

pub use crate::progress::any::{Notifier, Source, wait_any, wait_any_by};
