//! The calls that send and receive. Each is a form of one of two.

use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};

use libc::iovec;

use crate::abi::*;
use crate::endpoint::Endpoint;
use crate::engine::{Buffers, Call};
use crate::object::{Object, Result, counted, table};

/// What each form adds to a call.
impl Call {
    const PLAIN: Self = Self { kind: FI_MSG, address: 0, tag: 0, ignore: 0, data: None, context: 0, flags: None };

    fn plain(address: u64, context: Context) -> Self {
        Self { address, context, ..Self::PLAIN }
    }

    fn tagged(address: u64, tag: u64, ignore: u64, context: Context) -> Self {
        Self { kind: FI_TAGGED, address, tag, ignore, context, ..Self::PLAIN }
    }

    fn with_data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    fn with_flags(self, flags: u64, data: u64) -> Self {
        Self { flags: Some(flags), data: (flags & FI_REMOTE_CQ_DATA != 0).then_some(data), ..self }
    }
}

/// # Safety
/// The endpoint is open.
#[inline(always)]
unsafe fn send<const IS_INJECTED: bool>(endpoint: *mut fid_ep, buffers: Result<Buffers>, call: Call) -> isize {
    counted(
        #[inline(always)]
        || {
            // SAFETY: the caller's promise.
            let (Endpoint { domain, port, .. }, buffers) = (unsafe { Endpoint::at(endpoint) }, buffers?);
            let sent = domain.job.with(
                #[inline(always)]
                |engine, job| engine.send(job, *port, buffers, call, IS_INJECTED),
            );
            sent.map(|()| 0).inspect_err(|&error| pause_if_full(error))
        },
    )
}

/// A sender that tries again at once takes each cache line away from the receiver as soon as that has touched it.
#[cold]
fn pause_if_full(error: c_int) {
    const PAUSE: Duration = Duration::from_micros(4);
    let start = Instant::now();
    while error == FI_EAGAIN && start.elapsed() < PAUSE {
        std::hint::spin_loop();
    }
}

/// # Safety
/// The endpoint is open.
#[inline(always)]
unsafe fn receive(endpoint: *mut fid_ep, buffers: Result<Buffers>, call: Call) -> isize {
    counted(
        #[inline(always)]
        || {
            // SAFETY: the caller's promise.
            let (Endpoint { domain, port, .. }, buffers) = (unsafe { Endpoint::at(endpoint) }, buffers?);
            if call.flags.is_some_and(|flags| flags & FI_PEEK != 0) {
                // A read that finds a peek's entry takes in nothing.
                domain.job.progress_then(|_| ())?;
            }
            domain
                .job
                .with(
                    #[inline(always)]
                    |engine, job| engine.receive(job, *port, buffers, call),
                )
                .map(|()| 0)
        },
    )
}

/// # Safety
/// `message` and what it points to are valid, and its buffers are as `Buffers::several` needs them.
unsafe fn plain_message(message: *const fi_msg, flags: u64) -> (Result<Buffers>, Call) {
    // SAFETY: the caller's promise.
    unsafe {
        let fi_msg { msg_iov, iov_count, addr, context, data, .. } = *message;
        (Buffers::several(msg_iov, iov_count), Call::plain(addr, context).with_flags(flags, data))
    }
}

/// # Safety
/// As above, unless the flags say that no buffer is used.
unsafe fn tagged_message(message: *const fi_msg_tagged, flags: u64) -> (Result<Buffers>, Call) {
    // SAFETY: the caller's promise.
    unsafe {
        let fi_msg_tagged { msg_iov, iov_count, addr, tag, ignore, context, data, .. } = *message;
        let buffers = Buffers::several(msg_iov, if flags & (FI_PEEK | FI_DISCARD) == 0 { iov_count } else { 0 });
        (buffers, Call::tagged(addr, tag, ignore, context).with_flags(flags, data))
    }
}

/// A table of calls, each with its parameters after the endpoint, the function that it is a form of, and its buffers and call.
macro_rules! forms {
    ($type:ident { $($name:ident($($parameter:tt: $kind:ty),*) => $general:expr, $arguments:expr;)* }) => {
        table!($type { $($name: {
            unsafe extern "C" fn form(endpoint: *mut fid_ep, $($parameter: $kind),*) -> isize {
                // SAFETY: the program keeps its buffers as they are until the call has completed.
                unsafe {
                    let (buffers, call) = $arguments;
                    $general(endpoint, buffers, call)
                }
            }
            form
        }),* })
    };
}

type Bytes = *mut c_void;

pub static PLAIN: fi_ops_msg = forms!(fi_ops_msg {
    recv(start: Bytes, len: usize, _: Descriptor, from: u64, context: Context)
        => receive, (Buffers::one(start, len), Call::plain(from, context));
    recvv(parts: *const iovec, _: Descriptor, count: usize, from: u64, context: Context)
        => receive, (Buffers::several(parts, count), Call::plain(from, context));
    recvmsg(message: *const fi_msg, flags: u64)
        => receive, plain_message(message, flags);
    send(start: Bytes, len: usize, _: Descriptor, to: u64, context: Context)
        => send::<false>, (Buffers::one(start, len), Call::plain(to, context));
    sendv(parts: *const iovec, _: Descriptor, count: usize, to: u64, context: Context)
        => send::<false>, (Buffers::several(parts, count), Call::plain(to, context));
    sendmsg(message: *const fi_msg, flags: u64)
        => send::<false>, plain_message(message, flags);
    senddata(start: Bytes, len: usize, _: Descriptor, data: u64, to: u64, context: Context)
        => send::<false>, (Buffers::one(start, len), Call::plain(to, context).with_data(data));
    inject(start: Bytes, len: usize, to: u64)
        => send::<true>, (Buffers::one(start, len), Call::plain(to, 0));
    injectdata(start: Bytes, len: usize, data: u64, to: u64)
        => send::<true>, (Buffers::one(start, len), Call::plain(to, 0).with_data(data));
});

pub static TAGGED: fi_ops_tagged = forms!(fi_ops_tagged {
    recv(start: Bytes, len: usize, _: Descriptor, from: u64, tag: u64, ignore: u64, context: Context)
        => receive, (Buffers::one(start, len), Call::tagged(from, tag, ignore, context));
    recvv(parts: *const iovec, _: Descriptor, count: usize, from: u64, tag: u64, ignore: u64, context: Context)
        => receive, (Buffers::several(parts, count), Call::tagged(from, tag, ignore, context));
    recvmsg(message: *const fi_msg_tagged, flags: u64)
        => receive, tagged_message(message, flags);
    send(start: Bytes, len: usize, _: Descriptor, to: u64, tag: u64, context: Context)
        => send::<false>, (Buffers::one(start, len), Call::tagged(to, tag, 0, context));
    sendv(parts: *const iovec, _: Descriptor, count: usize, to: u64, tag: u64, context: Context)
        => send::<false>, (Buffers::several(parts, count), Call::tagged(to, tag, 0, context));
    sendmsg(message: *const fi_msg_tagged, flags: u64)
        => send::<false>, tagged_message(message, flags);
    senddata(start: Bytes, len: usize, _: Descriptor, data: u64, to: u64, tag: u64, context: Context)
        => send::<false>, (Buffers::one(start, len), Call::tagged(to, tag, 0, context).with_data(data));
    inject(start: Bytes, len: usize, to: u64, tag: u64)
        => send::<true>, (Buffers::one(start, len), Call::tagged(to, tag, 0, 0));
    injectdata(start: Bytes, len: usize, data: u64, to: u64, tag: u64)
        => send::<true>, (Buffers::one(start, len), Call::tagged(to, tag, 0, 0).with_data(data));
});
