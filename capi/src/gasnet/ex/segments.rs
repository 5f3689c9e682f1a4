//! The endpoint's segment. One that is attached is shared. One that is created is private memory, which only its own
//! process can reach, as on GASNet's smp conduit.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use pshm::{MAX_RANKS, checker};

use super::teams::{Member, Span, pshm_gasnet_world, team_of};
use crate::gasnet::attach::share_segments;
use crate::gasnet::failure::{BAD_ARG, OK, RESOURCE, refuse, refuse_unattached};
use crate::gasnet::fatal::{endpoint, fatal, give_up};
use crate::gasnet::state::{BOUND, HAS_PRIVATE_SEGMENT, JOB, OwnSegment, SEGMENTS, attached};
use crate::gasnet::tools::page_size;

type Handle<'a> = Option<&'a mut MaybeUninit<*mut OwnSegment>>;

/// The private segments that other nodes have published.
static PUBLISHED: Mutex<[Span; MAX_RANKS]> = Mutex::new([Span { address: 0, len: 0 }; MAX_RANKS]);

const ALREADY_BOUND: &str = "the endpoint has attached or bound a segment already, and can do so only once";

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_attach_segment(handle: Handle<'_>, member: Option<&Member>, size: usize) -> c_int {
    let _library = checker::enter_library();
    let Some((endpoint, job)) = attached().zip(JOB.get()) else { return refuse_unattached() };
    let Some(handle) = handle.filter(|_| member.is_some_and(|member| std::ptr::eq(member, pshm_gasnet_world()))) else {
        return refuse(BAD_ARG, "gex_Segment_Attach needs a place for the segment, and the team of gex_Client_Init");
    };
    if !BOUND.load(Acquire).is_null() || endpoint.window(endpoint.rank()).is_ok() {
        return refuse(BAD_ARG, ALREADY_BOUND);
    }
    let most = job.local_maximum;
    if !(1..=most).contains(&size) || !size.is_multiple_of(page_size()) {
        let rule = "must be a multiple of GASNET_PAGESIZE, from one page to GASNET_MAX_SEGSIZE";
        return refuse(BAD_ARG, format_args!("the segment's size, {size}, {rule}, which is {most}"));
    }
    // Handlers run meanwhile, since a node may wait for a reply before it attaches.
    share_segments(endpoint, endpoint, size).unwrap_or_else(|error| give_up(error));
    handle.write(BOUND.load(Relaxed));
    // No node sends to a segment until all can find it.
    endpoint.barrier().map_or_else(|error| give_up(error), |()| OK)
}

/// Without an `address`, maps the memory.
#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_create_segment(handle: Handle<'_>, address: *mut c_void, len: usize) -> c_int {
    let is_ours = address.is_null();
    let size = if is_ours {
        len.checked_next_multiple_of(page_size())
    } else {
        address.addr().checked_add(len).and(Some(len))
    };
    let (Some(handle), Some(size @ 1..)) = (handle, size) else {
        return refuse(
            BAD_ARG,
            "gex_Segment_Create needs a place for the segment, and a length that is above 0 and fits",
        );
    };
    let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping replaces nothing.
    let base = if is_ours { unsafe { libc::mmap(null_mut(), size, rights, flags, -1, 0) } } else { address };
    if base == libc::MAP_FAILED {
        return refuse(RESOURCE, format_args!("cannot map {size} bytes: {}", std::io::Error::last_os_error()));
    }
    let base = base.expose_provenance();
    handle.write(Box::into_raw(OwnSegment { base, size, is_ours, ..Default::default() }.into()));
    OK
}

/// # Safety
/// `segment` is NULL, or a handle that nothing else uses.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_destroy_segment(segment: *mut OwnSegment) {
    if segment.is_null() || segment == BOUND.load(Acquire) {
        fatal("gex_Segment_Destroy takes only a segment that has been created and is not bound");
    }
    // SAFETY: by the caller's promise.
    let OwnSegment { base, size, is_ours, .. } = *unsafe { Box::from_raw(segment) };
    if is_ours {
        // SAFETY: it was mapped for this handle.
        unsafe { libc::munmap(base as *mut c_void, size) };
    }
}

/// # Safety
/// `segment` is a handle.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_bind(segment: *mut OwnSegment) -> c_int {
    /// A put to it is as a plain store, and wakes nobody.
    static NEVER_DOZING: AtomicU32 = AtomicU32::new(0);
    let own = &SEGMENTS[endpoint().rank()];
    if BOUND.compare_exchange(null_mut(), segment, Release, Relaxed).is_err() {
        return refuse(BAD_ARG, ALREADY_BOUND);
    }
    // SAFETY: by the caller's promise.
    let &OwnSegment { base, size, .. } = unsafe { &*segment };
    HAS_PRIVATE_SEGMENT.store(true, Relaxed);
    own.dozing.store((&raw const NEVER_DOZING).cast_mut(), Relaxed);
    own.local.store(base as *mut u8, Relaxed);
    own.base.store(base, Relaxed);
    own.size.store(size, Relaxed);
    OK
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_publish(member: Option<&Member>, includes_own: c_int) {
    let _library = checker::enter_library();
    let (team, own) = (team_of(member), &SEGMENTS[endpoint().rank()]);
    let mine = if includes_own == 0 { [0; 2] } else { [own.base.load(Relaxed), own.size.load(Relaxed)] };
    let mut all = vec![[0; 2]; team.size()];
    team.exchange_into(&[mine], &mut all).unwrap_or_else(|error| give_up(error));
    let mut published = PUBLISHED.lock().expect("nothing panics under it");
    for (&node, [address, len]) in team.members().iter().zip(all).filter(|(_, [_, len])| *len != 0) {
        published[node] = Span { address, len };
    }
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_published(node: u32) -> Span {
    PUBLISHED.lock().expect("nothing panics under it")[node as usize]
}
