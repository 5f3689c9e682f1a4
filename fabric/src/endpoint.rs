//! Endpoints: opening, binding and setting them up.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};

use crate::abi::*;
use crate::addresses::{AddressVector, address_of};
use crate::counter::Counter;
use crate::domain::Domain;
use crate::engine::{Peer, Port, RECEIVE_FLAGS, SEND_FLAGS};
use crate::info::Wishes;
use crate::object::{Object, Result, close, copy_out, counted, require, status, table};
use crate::queue::CompletionQueue;

#[repr(C)]
pub struct Endpoint {
    head: fid_ep,
    pub domain: Arc<Domain>,
    /// Its number in this rank, under which the engine has the rest.
    pub port: u16,
    /// What it is bound to stays open. The pairs are for sending and for receiving.
    vector: OnceLock<Arc<AddressVector>>,
    queues: [OnceLock<Arc<CompletionQueue>>; 2],
    counters: [OnceLock<Arc<Counter>>; 2],
}

// SAFETY: it starts with its head.
unsafe impl Object for Endpoint {
    type Head = fid_ep;
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.domain.job.with(|engine, job| engine.close(job, self.port));
    }
}

/// # Safety
/// As for libfabric's `fi_endpoint`.
pub unsafe fn open(
    domain: *mut fid_domain,
    info: *const fi_info,
    out: *mut *mut fid_ep,
    context: Context,
    (msg, tagged): (&'static fi_ops_msg, &'static fi_ops_tagged),
) -> c_int {
    static OPS: fi_ops = table!(fi_ops { close: close::<Endpoint>, bind, control } ops_open);
    static CALLS: fi_ops_ep = table!(fi_ops_ep { cancel, getopt, setopt } tx_ctx rx_ctx rx_size_left tx_size_left);
    static CM: fi_ops_cm = table!(fi_ops_cm { getname } setname getpeer connect listen accept reject shutdown join);
    static RMA: fi_ops_rma = table!(fi_ops_rma {} read readv readmsg write writev writemsg inject writedata injectdata);
    static ATOMIC: fi_ops_atomic = table!(fi_ops_atomic {} write writev writemsg inject readwrite readwritev readwritemsg
        compwrite compwritev compwritemsg writevalid readwritevalid compwritevalid);
    static COLLECTIVE: fi_ops_collective = table!(fi_ops_collective {} barrier broadcast alltoall allreduce allgather
        reduce_scatter reduce scatter gather msg);
    // SAFETY: the caller's promises.
    status(|| unsafe {
        let (domain, wishes) = (Domain::shared(domain), Wishes::read(info));
        require(wishes.can_be_met(), FI_EINVAL)?;
        let port = Port::new(wishes.capabilities(), [wishes.tx.op_flags, wishes.rx.op_flags]);
        let port = domain.job.with(|engine, _| engine.open(port))?;
        let (fid, (vector, queues, counters)) = (fid { fclass: FI_CLASS_EP, context, ops: &OPS }, Default::default());
        let head =
            fid_ep { fid, ops: &CALLS, cm: &CM, msg, rma: &RMA, tagged, atomic: &ATOMIC, collective: &COLLECTIVE };
        Endpoint { head, domain, port, vector, queues, counters }.hand_out(out);
        Ok(())
    })
}

impl Endpoint {
    fn with_port<T>(&self, call: impl FnOnce(&mut Port) -> Result<T>) -> Result<T> {
        self.domain.job.with(|engine, _| call(engine.port(self.port).expect("it is open")))
    }

    /// Puts an object in the places of the directions that the flags name, and returns those directions.
    fn keep<T>(
        &self,
        places: &[OnceLock<Arc<T>>; 2],
        object: &Arc<T>,
        of: &Arc<Domain>,
        flags: u64,
    ) -> Result<Vec<usize>> {
        let directions = Vec::from_iter((0..2).filter(|&direction| flags & [FI_SEND, FI_RECV][direction] != 0));
        require(Arc::ptr_eq(of, &self.domain), FI_EDOMAIN)?;
        require(!directions.is_empty(), FI_EBADFLAGS)?;
        require(directions.iter().all(|&direction| places[direction].get().is_none()), FI_EINVAL)?;
        directions.iter().for_each(|&direction| _ = places[direction].set(object.clone()));
        Ok(directions)
    }
}

unsafe extern "C" fn bind(endpoint: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: the caller's promises. An object's class gives its type.
    status(|| unsafe {
        let endpoint = Endpoint::at(endpoint);
        endpoint.with_port(|port| {
            require(!port.is_enabled, FI_EOPBADSTATE)?;
            match other.as_ref().ok_or(FI_EINVAL)?.fclass {
                FI_CLASS_AV => {
                    let vector = AddressVector::shared(other);
                    require(Arc::ptr_eq(&vector.domain, &endpoint.domain), FI_EDOMAIN)?;
                    require(endpoint.vector.set(vector.clone()).is_ok(), FI_EINVAL)?;
                    port.table = vector.key;
                }
                FI_CLASS_CQ => {
                    let queue = CompletionQueue::shared(other);
                    require(flags & !(FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION) == 0, FI_EBADFLAGS)?;
                    for direction in endpoint.keep(&endpoint.queues, &queue, &queue.domain, flags)? {
                        port.outlets[direction].queue = queue.key;
                        port.outlets[direction].is_selective = flags & FI_SELECTIVE_COMPLETION != 0;
                    }
                }
                // A counter may also be bound for RMA, of which it then counts none.
                FI_CLASS_CNTR if flags & (FI_SEND | FI_RECV) == 0 => {}
                FI_CLASS_CNTR => {
                    let counter = Counter::shared(other);
                    for direction in endpoint.keep(&endpoint.counters, &counter, &counter.domain, flags)? {
                        port.outlets[direction].counter = Some(counter.key);
                    }
                }
                _ => return Err(FI_EINVAL),
            }
            Ok(())
        })
    })
}

unsafe extern "C" fn control(endpoint: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the caller's promises.
    status(|| unsafe {
        let endpoint = Endpoint::at(endpoint);
        endpoint.with_port(|port| match command {
            FI_ENABLE => {
                let has_queue = |(queue, direction): (&OnceLock<_>, u64)| {
                    queue.get().is_some() || port.capabilities & direction == 0
                };
                require(endpoint.vector.get().is_some(), FI_ENOAV)?;
                require(endpoint.queues.iter().zip([FI_SEND, FI_RECV]).all(has_queue), FI_ENOCQ)?;
                port.is_enabled = true;
                Ok(())
            }
            FI_GETOPSFLAG | FI_SETOPSFLAG => {
                let flags = argument.cast::<u64>().as_mut().ok_or(FI_EINVAL)?;
                let (direction, known) = match *flags & (FI_SEND | FI_RECV) {
                    FI_SEND => (0, SEND_FLAGS | FI_SEND),
                    FI_RECV => (1, RECEIVE_FLAGS | FI_RECV),
                    _ => return Err(FI_EINVAL),
                };
                if command == FI_SETOPSFLAG {
                    require(*flags & !known == 0, FI_EBADFLAGS)?;
                    port.default_flags[direction] = *flags & !(FI_SEND | FI_RECV);
                } else {
                    *flags = port.default_flags[direction];
                }
                Ok(())
            }
            _ => Err(FI_ENOSYS),
        })
    })
}

unsafe extern "C" fn getname(endpoint: *mut fid, address: *mut c_void, len: *mut usize) -> c_int {
    // SAFETY: the caller's promises.
    status(|| unsafe {
        let Endpoint { domain, port, .. } = Endpoint::at(endpoint);
        let own = address_of(&domain.job, Peer { rank: domain.job.endpoint.rank() as u16, port: *port });
        require(copy_out(pshm::bytemuck::bytes_of(&own), address, len), FI_ETOOSMALL)
    })
}

unsafe extern "C" fn cancel(endpoint: *mut fid, context: Context) -> isize {
    counted(|| {
        // SAFETY: the caller's promise.
        let Endpoint { domain, port, .. } = unsafe { Endpoint::at(endpoint) };
        domain.job.with(|engine, job| engine.cancel(job, *port, context)).map(|()| 0)
    })
}

unsafe extern "C" fn getopt(
    endpoint: *mut fid,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: the caller's promises.
    status(|| unsafe {
        require((level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), FI_ENOPROTOOPT)?;
        let least = Endpoint::at(endpoint).with_port(|port| Ok(port.least_room))?;
        require(copy_out(&least.to_ne_bytes(), value, len), FI_ETOOSMALL)
    })
}

unsafe extern "C" fn setopt(endpoint: *mut fid, level: c_int, name: c_int, value: *const c_void, len: usize) -> c_int {
    // SAFETY: the caller's promises.
    status(|| unsafe {
        require((level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), FI_ENOPROTOOPT)?;
        require(len == size_of::<usize>() && !value.is_null(), FI_EINVAL)?;
        Endpoint::at(endpoint).with_port(|port| {
            port.least_room = value.cast::<usize>().read_unaligned();
            Ok(())
        })
    })
}
