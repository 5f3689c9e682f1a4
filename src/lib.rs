//! Shared-memory messaging between the processes of one Linux machine.
//!
//! A *job* is a fixed group of processes, its *ranks*, that each hold an [`Endpoint`]. They exchange
//! plain messages and active messages, and meet in collectives, as a whole or in teams. Start them
//! with `pshm run -n 4 ./program`; started alone, a program is a job of one.
//!
//! ```
//! use std::sync::atomic::{AtomicBool, Ordering::{Acquire, Release}};
//!
//! const PING: u16 = 1;
//! const PONG: u16 = 2;
//! static ANSWERED: AtomicBool = AtomicBool::new(false);
//!
//! let endpoint = pshm::Endpoint::builder()
//!     .on_request(PING, |request| request.reply(PONG).payload(b"pong").send())
//!     .on_reply(PONG, |_| ANSWERED.store(true, Release))
//!     .join()?;
//! let next = (endpoint.rank() + 1) % endpoint.size();
//! endpoint.request(next, PING).args(&[7]).payload(b"ping").send()?;
//! endpoint.wait_until(|| ANSWERED.load(Acquire))?;
//! endpoint.barrier()?;
//! # Ok::<(), pshm::Error>(())
//! ```
//!
//! | to | start at |
//! | --- | --- |
//! | join a job | [`Endpoint::join`], or a [`Builder`] |
//! | send and receive bytes | [`Endpoint::send`], [`Endpoint::recv`] |
//! | run a handler on another rank | [`Builder::on_request`], [`Endpoint::request`] |
//! | meet the other ranks | [`Endpoint::barrier`], [`Endpoint::broadcast`], [`Endpoint::exchange`] |
//! | tag messages, reduce, or work in smaller groups | [`Team`], from [`Endpoint::world`] |
//! | overlap that with work, or await it | [`Operation`] |
//! | go on after a death | [`Team::shrink`], [`Endpoint::rejoin`] |
//! | read and write their memory | [`Window`] |
//! | publish, queue work or call, among processes that come and go | [`channel`] |
//! | share named objects and crash-safe locks with processes that know only a name | [`store`] |
//! | take turns on GPUs | [`gpu`] |
//!
//! Most calls that can wait have a twin that takes a [`Deadline`], with `_by` added to its name, or else a `start_`
//! twin that returns an [`Operation`]. A channel's calls return a [`Waiting`](channel::Waiting), which has `wait_by`.
//!
//! What these pages do not show serves pshm's own command and C library, and may change in any release.
//!
//! Members trust each other to follow the protocol, but may die at any instruction. Numbers read
//! from shared memory are range-checked before use.

#![cfg_attr(fuzzing, allow(missing_docs))]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("pshm needs 64-bit Linux");

mod am;
pub mod channel;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod command;
mod deadline;
mod error;
#[cfg(fuzzing)]
pub mod fuzzing;
pub mod gpu;
mod job;
mod operation;
mod os;
mod pages;
mod plain;
mod progress;
mod ring;
mod segment;
pub mod store;
mod sync;
mod team;
#[cfg(test)]
mod testing;
mod time_out;
mod window;

pub use am::table::MAX_HANDLERS;
/// For its `Pod` trait, which collectives and stores ask for, and its casts between values and bytes.
pub use bytemuck;
pub use channel::Channel;
pub use deadline::Deadline;
pub use error::{Error, Result};
/// For `f16` and `bf16`, which reductions take.
pub use half;
pub use job::Endpoint;
pub use job::buffers::Unsent;
pub use job::builder::Builder;
pub use job::events::Events;
pub use job::handlers::{Handlers, Outcome};
pub use job::incoming::{ActiveMessage, Request};
pub use job::kept::Kept;
pub use job::launcher::was_started_as_rank;
pub use job::operation::{AnyOperation, Operation};
pub use job::outgoing::Outgoing;
pub use job::plain::Reserved;
pub use job::progress::Progress;
pub use job::queries::{Counters, Limits, Way};
pub use job::receive::Message;
pub use job::rejoin::is_restart;
pub use job::team::Team;
pub use job::team::messages::Receipt;
pub use job::waiter::Waiter;
#[doc(hidden)]
pub use os::{background::Background, checker};
pub use pages::buffer::SharedBuffer;
pub use plain::pattern::Tags;
pub use progress::peers::Peers;
pub use segment::extent::Pages;
pub use segment::layout::{MAX_ARGS, MAX_PAYLOAD, MAX_RANKS};
pub use segment::life::Status;
pub use store::Store;
#[doc(hidden)]
pub use sync::biased::Lock;
pub use team::fold::Fold;
pub use team::numbers::{Number, Operator};
pub use window::{Atomic32, Atomic64, Dimension, MAX_DIMENSIONS, SharedBytes, Window};

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/channels/using.md")]
#[doc = include_str!("../docs/failures.md")]
#[doc = include_str!("../docs/gpu/data.md")]
#[doc = include_str!("../docs/gpu/sharing.md")]
#[doc = include_str!("../docs/jobs/async.md")]
#[doc = include_str!("../docs/jobs/hosts.md")]
#[doc = include_str!("../docs/jobs/messages.md")]
#[doc = include_str!("../docs/jobs/starting.md")]
#[doc = include_str!("../docs/jobs/teams.md")]
#[doc = include_str!("../docs/jobs/windows.md")]
#[doc = include_str!("../docs/running/programs.md")]
#[doc = include_str!("../docs/stores/using.md")]
#[doc = include_str!("../docs/tutorial.md")]
struct Manual;
