//! Opening and freeing the ends of a channel.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use pshm::Channel;
use pshm::channel::{Client, Receiver, Sender, Server};

use super::loan::Step;
use super::options::pshm_channel_options;
use crate::native::boundary::{boundary, create, given, os_text, release, text};
use crate::native::error::{Failure, Result, misuse};
use crate::native::store::pshm_store;

/// Which end to open. These two are a topic's.
pub const PSHM_END_PUBLISHER: c_int = 1;
pub const PSHM_END_SUBSCRIBER: c_int = 2;
/// A work queue's.
pub const PSHM_END_PRODUCER: c_int = 3;
pub const PSHM_END_WORKER: c_int = 4;
/// A service's.
pub const PSHM_END_CLIENT: c_int = 5;
pub const PSHM_END_SERVER: c_int = 6;

/// One end of a channel, which any number of threads may use at once. The manual is docs/languages/c-channels.md.
/// A call that is for another kind of end gives PSHM_ERR_MISUSE.
pub struct pshm_channel {
    pub(crate) end: End,
    /// Of this end's loans, which for a server are answers.
    pub(super) step: Step,
}

pub(crate) enum End {
    Sender(Sender<[u8]>),
    Receiver(Receiver<[u8]>),
    Client(Client<[u8], [u8]>),
    Server(Server<[u8], [u8]>),
}

fn open(channel: Channel, end: c_int, options: Option<&pshm_channel_options>) -> Result<pshm_channel> {
    let defaults = pshm_channel_options::default();
    let options = options.unwrap_or(&defaults);
    let (channel, step) = (options.apply(channel)?, options.steps()[usize::from(end == PSHM_END_SERVER)]);
    let end = match end {
        PSHM_END_PUBLISHER..=PSHM_END_WORKER if options.has_answer_type() => {
            return Err(misuse("only a service has answers; leave their type out"));
        }
        PSHM_END_PUBLISHER => End::Sender(channel.publisher()?),
        PSHM_END_SUBSCRIBER => End::Receiver(channel.subscriber()?),
        PSHM_END_PRODUCER => End::Sender(channel.producer()?),
        PSHM_END_WORKER => End::Receiver(channel.worker()?),
        PSHM_END_CLIENT => End::Client(channel.client()?),
        PSHM_END_SERVER => End::Server(channel.server()?),
        _ => return Err(Failure::Argument { name: "end", expected: "one of PSHM_END_*" }),
    };
    Ok(pshm_channel { end, step })
}

/// Opens one of PSHM_END_* of a channel that goes with its last member. The first member creates it.
/// A name has up to 80 bytes. One with a `/` is the path of a socket. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_channel_open(
    end: c_int,
    name: *const c_char,
    options: Option<&pshm_channel_options>,
    channel: Option<&mut MaybeUninit<*mut pshm_channel>>,
) -> c_int {
    // SAFETY: the header asks for a valid pointer.
    boundary(|| create(channel, "channel", || open(Channel::named(unsafe { os_text(name, "name") }?), end, options)))
}

/// As `pshm_channel_open`, in a store, which keeps the channel and its samples until `pshm_store_destroy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_channel_open_in_store(
    store: Option<&pshm_store>,
    end: c_int,
    name: *const c_char,
    options: Option<&pshm_channel_options>,
    channel: Option<&mut MaybeUninit<*mut pshm_channel>>,
) -> c_int {
    boundary(|| {
        create(channel, "channel", || {
            // SAFETY: the header asks for a valid pointer.
            open(Channel::in_store(&given(store, "store")?.0, unsafe { text(name, "name") }?), end, options)
        })
    })
}

/// Frees an end that no other thread is using, or does nothing for NULL. Its samples, loans and calls stay valid, and
/// keep it a member.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_free(channel: Option<Box<pshm_channel>>) {
    release(channel);
}
