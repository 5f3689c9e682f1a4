//! What the provider offers, and to whom.

use std::ffi::{CStr, c_char, c_int};

use crate::abi::*;
use crate::engine::{INJECT_LEN, MAX_ENDPOINTS, MAX_PARTS, RECEIVE_FLAGS, SEND_FLAGS};
use crate::object::{Result, require, status};

pub const NAME: &CStr = c"pshm";

/// Open MPI insists on `FI_REMOTE_COMM`. No other machine's address is accepted, though.
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const SENDING: u64 = FI_MSG | FI_TAGGED | FI_SEND;
const RECEIVING: u64 = FI_MSG | FI_TAGGED | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV;
const CAPABILITIES: u64 = SENDING | RECEIVING | REACH;

/// Queues take memory as they need it, so this is only what callers may size their own by.
const QUEUE_LEN: usize = 1 << 16;
const MAX_MESSAGE: usize = isize::MAX as usize;
/// Any bits of a tag may be ignored, which libfabric writes as fields of one bit each.
const EVERY_BIT_A_FIELD: u64 = 0xaaaa_aaaa_aaaa_aaaa;

/// An `fi_info` with its parts. Those that are missing are zeros, which ask for nothing.
pub struct Wishes {
    pub info: fi_info,
    pub tx: fi_tx_attr,
    pub rx: fi_rx_attr,
    ep: fi_ep_attr,
    domain: fi_domain_attr,
    fabric: fi_fabric_attr,
}

impl Wishes {
    /// # Safety
    /// `info` and the pointers in it are null or valid.
    pub unsafe fn read(info: *const fi_info) -> Self {
        /// # Safety
        /// As above, and zeros are a `T`.
        unsafe fn or_zeros<T: Copy>(part: *const T) -> T {
            // SAFETY: the caller's promise.
            unsafe { part.as_ref().copied().unwrap_or(std::mem::zeroed()) }
        }
        // SAFETY: the caller's promise. These have only numbers and raw pointers.
        unsafe {
            let info = or_zeros(info);
            let (tx, rx, ep) = (or_zeros(info.tx_attr), or_zeros(info.rx_attr), or_zeros(info.ep_attr));
            Self { info, tx, rx, ep, domain: or_zeros(info.domain_attr), fabric: or_zeros(info.fabric_attr) }
        }
    }

    pub fn can_be_met(&self) -> bool {
        let Self { info, tx, rx, ep, domain, .. } = self;
        let subsets = [
            (info.caps | tx.caps | rx.caps, CAPABILITIES),
            (domain.caps, REACH),
            (tx.op_flags, SEND_FLAGS),
            (rx.op_flags, RECEIVE_FLAGS),
            (tx.msg_order | rx.msg_order, FI_ORDER_SAS),
            (tx.comp_order | rx.comp_order, 0),
        ];
        let limits = [
            (tx.inject_size, INJECT_LEN),
            (tx.iov_limit.max(rx.iov_limit), MAX_PARTS),
            (ep.max_msg_size, MAX_MESSAGE),
            (ep.tx_ctx_cnt.max(ep.rx_ctx_cnt).max(domain.max_ep_tx_ctx).max(domain.max_ep_rx_ctx), 1),
            (domain.cq_data_size, size_of::<u64>()),
            (domain.ep_cnt, MAX_ENDPOINTS),
            (tx.rma_iov_limit | ep.auth_key_size | domain.auth_key_size, 0),
            (domain.max_ep_stx_ctx | domain.max_ep_srx_ctx, 0),
            (ep.max_order_raw_size | ep.max_order_war_size | ep.max_order_waw_size, 0),
        ];
        subsets.iter().all(|(wished, offered)| wished & !offered == 0)
            && limits.iter().all(|(wished, limit)| wished <= limit)
            && matches!(ep.type_, FI_EP_UNSPEC | FI_EP_RDM)
            && (info.addr_format, ep.protocol) == (0, 0)
            && domain.data_progress != FI_PROGRESS_AUTO
            && info.src_addr.is_null()
    }

    /// Of the capabilities that change what calls do, a caller gets only those that it has asked for.
    pub fn capabilities(&self) -> u64 {
        let either = |pair: u64| if self.info.caps & pair == 0 { pair } else { 0 };
        match self.info.caps {
            0 => CAPABILITIES & !(FI_REMOTE_COMM | FI_DIRECTED_RECV) | self.rx.caps,
            caps => caps | either(FI_MSG | FI_TAGGED) | either(FI_SEND | FI_RECV) | FI_LOCAL_COMM,
        }
    }

    fn answer(&self) -> Result<*mut fi_info> {
        let (caps, Self { tx, rx, ep, domain, .. }) = (self.capabilities(), self);
        let or = |wished: c_int, default: c_int| if wished == 0 { default } else { wished };
        // SAFETY: nothing is read through a null pointer.
        let zeros = unsafe { Self::read(std::ptr::null()) };
        let tx = fi_tx_attr {
            caps: caps & SENDING,
            op_flags: tx.op_flags,
            msg_order: FI_ORDER_SAS,
            inject_size: INJECT_LEN,
            size: tx.size.max(QUEUE_LEN),
            iov_limit: MAX_PARTS,
            ..zeros.tx
        };
        let rx = fi_rx_attr {
            caps: caps & RECEIVING,
            op_flags: rx.op_flags,
            msg_order: FI_ORDER_SAS,
            size: rx.size.max(QUEUE_LEN),
            iov_limit: MAX_PARTS,
            ..zeros.rx
        };
        let ep = fi_ep_attr {
            type_: FI_EP_RDM,
            max_msg_size: MAX_MESSAGE,
            mem_tag_format: if ep.mem_tag_format == 0 { EVERY_BIT_A_FIELD } else { ep.mem_tag_format },
            tx_ctx_cnt: 1,
            rx_ctx_cnt: 1,
            ..zeros.ep
        };
        let domain = fi_domain_attr {
            name: own_name()?,
            // Every level is safe. MPICH, which first asks for none, accepts only this one.
            threading: if domain.threading == FI_THREAD_UNSPEC { FI_THREAD_DOMAIN } else { domain.threading },
            control_progress: or(domain.control_progress, FI_PROGRESS_AUTO),
            data_progress: FI_PROGRESS_MANUAL,
            resource_mgmt: FI_RM_ENABLED,
            av_type: domain.av_type,
            cq_data_size: size_of::<u64>(),
            cq_cnt: MAX_ENDPOINTS,
            ep_cnt: MAX_ENDPOINTS,
            tx_ctx_cnt: MAX_ENDPOINTS,
            rx_ctx_cnt: MAX_ENDPOINTS,
            max_ep_tx_ctx: 1,
            max_ep_rx_ctx: 1,
            cntr_cnt: MAX_ENDPOINTS,
            caps: caps & REACH,
            ..zeros.domain
        };
        let fabric_attr = for_libfabric(fi_fabric_attr { name: own_name()?, ..zeros.fabric })?;
        let (tx_attr, rx_attr) = (for_libfabric(tx)?, for_libfabric(rx)?);
        let (ep_attr, domain_attr) = (for_libfabric(ep)?, for_libfabric(domain)?);
        for_libfabric(fi_info { caps, tx_attr, rx_attr, ep_attr, domain_attr, fabric_attr, ..zeros.info })
    }
}

/// libfabric frees it. Zeros follow, for the fields that its release has added.
fn for_libfabric<T>(value: T) -> Result<*mut T> {
    const SPARE: usize = 256;
    // SAFETY: the memory is aligned for any of libfabric's structures.
    unsafe {
        let place = libc::calloc(1, size_of::<T>() + SPARE).cast::<T>();
        require(!place.is_null(), FI_ENOMEM).map(|()| place.write(value)).and(Ok(place))
    }
}

fn own_name() -> Result<*mut c_char> {
    for_libfabric(*b"pshm").map(<*mut _>::cast)
}

/// Whether a list of providers has this one. A list that starts with `^` has those that are not wanted.
fn lists_pshm(names: &[u8]) -> bool {
    !names.starts_with(b"^") && names.split(|&byte| byte == b',').any(|name| name.eq_ignore_ascii_case(NAME.to_bytes()))
}

/// It answers only if it is named. Otherwise MPI would choose it unasked, also for a job on several machines.
pub unsafe extern "C" fn getinfo(
    api: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    info: *mut *mut fi_info,
) -> c_int {
    /// `FI_RESCAN`, which is newer than the oldest headers. There are no devices to scan for.
    const RESCAN: u64 = 1 << 35;
    // SAFETY: libfabric's promises.
    let text = |name: *const c_char| (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_bytes());
    status(|| {
        // SAFETY: as above.
        let wishes = unsafe { Wishes::read(hints) };
        let is_named = text(wishes.fabric.prov_name).is_some_and(lists_pshm)
            || std::env::var_os("FI_PROVIDER").is_some_and(|names| lists_pshm(names.as_encoded_bytes()));
        let names_another = [wishes.fabric.name, wishes.domain.name]
            .iter()
            .any(|&name| text(name).is_some_and(|name| !lists_pshm(name)));
        // Utility providers that look for one to build on set flags of their own.
        let is_plain = api >= version(1, 5) && node.is_null() && service.is_null() && flags & !RESCAN == 0;
        require(is_named && !names_another && is_plain && wishes.can_be_met(), FI_ENODATA)?;
        // SAFETY: as above.
        wishes.answer().map(|answer| unsafe { info.write(answer) })
    })
}
