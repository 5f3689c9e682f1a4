//! Addresses, and address vectors. Both kinds are tables.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use pshm::bytemuck::bytes_of;

use crate::abi::*;
use crate::domain::Domain;
use crate::engine::Peer;
use crate::job::Job;
use crate::object::{Object, Result, copy_out, counted, only_close, require, status, table};

/// The job's id, and then an endpoint's rank and port.
pub type Address = [u64; 3];

pub fn address_of(job: &Job, peer: Peer) -> Address {
    [job.id[0], job.id[1], u64::from(peer.rank) << 16 | u64::from(peer.port)]
}

fn peer_at(job: &Job, address: Address) -> Result<Peer> {
    let peer = Peer { rank: (address[2] >> 16) as u16, port: address[2] as u16 };
    if address != address_of(job, peer) || usize::from(peer.rank) >= job.endpoint.size() {
        tracing::warn!("an address is another job's or another machine's; pshm joins one launch on one machine");
        return Err(FI_EADDRNOTAVAIL);
    }
    Ok(peer)
}

#[repr(C)]
pub struct AddressVector {
    head: fid_av,
    pub domain: Arc<Domain>,
    /// Its table in the engine.
    pub key: usize,
}

// SAFETY: it starts with its head.
unsafe impl Object for AddressVector {
    type Head = fid_av;
}

impl Drop for AddressVector {
    fn drop(&mut self) {
        self.domain.job.with(|engine, _| engine.tables.remove(self.key));
    }
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_av_attr,
    out: *mut *mut fid_av,
    context: Context,
) -> c_int {
    static OPS: fi_ops = only_close::<AddressVector>();
    static CALLS: fi_ops_av = table!(fi_ops_av { insert, remove, lookup, straddr } insertsvc insertsym av_set);
    // SAFETY: the caller's promises.
    status(|| unsafe {
        let (domain, attr) = (Domain::shared(domain), attr.as_mut().ok_or(FI_EINVAL)?);
        require(attr.name.is_null() && attr.rx_ctx_bits == 0, FI_ENOSYS)?;
        require(attr.flags & !FI_SYMMETRIC == 0, FI_EBADFLAGS)?;
        match attr.type_ {
            FI_AV_UNSPEC => attr.type_ = FI_AV_TABLE,
            kind => require(matches!(kind, FI_AV_MAP | FI_AV_TABLE), FI_EINVAL)?,
        }
        let key = domain.job.with(|engine, _| engine.tables.insert(Default::default()));
        let head = fid_av { fid: fid { fclass: FI_CLASS_AV, context, ops: &OPS }, ops: &CALLS };
        AddressVector { head, domain, key }.hand_out(out);
        Ok(())
    })
}

unsafe extern "C" fn insert(
    vector: *mut fid_av,
    addresses: *const c_void,
    count: usize,
    indices: *mut u64,
    flags: u64,
    errors: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promises.
    counted(|| unsafe {
        let AddressVector { domain, key, .. } = AddressVector::at(vector);
        require(flags & !(FI_MORE | FI_SYNC_ERR) == 0, FI_EBADFLAGS)?;
        require(count <= c_int::MAX as usize && (count == 0 || !addresses.is_null()), FI_EINVAL)?;
        let insert_one = |&position: &usize| {
            let peer = peer_at(&domain.job, addresses.cast::<Address>().add(position).read_unaligned());
            let index = peer.map(|peer| domain.job.with(|engine, _| engine.tables[*key].insert(peer)));
            if !indices.is_null() {
                indices.add(position).write(index.unwrap_or(FI_ADDR_NOTAVAIL));
            }
            if flags & FI_SYNC_ERR != 0 && !errors.is_null() {
                errors.cast::<c_int>().add(position).write(index.err().unwrap_or(0));
            }
            index.is_ok()
        };
        Ok((0..count).filter(insert_one).count())
    }) as c_int
}

unsafe extern "C" fn remove(vector: *mut fid_av, indices: *const u64, count: usize, flags: u64) -> c_int {
    // SAFETY: the caller's promises.
    status(|| unsafe {
        let AddressVector { domain, key, .. } = AddressVector::at(vector);
        require(flags == 0, FI_EBADFLAGS)?;
        domain.job.with(|engine, _| (0..count).try_for_each(|at| engine.tables[*key].remove(*indices.add(at))))
    })
}

unsafe extern "C" fn lookup(vector: *mut fid_av, index: u64, address: *mut c_void, len: *mut usize) -> c_int {
    // SAFETY: the caller's promises.
    status(|| unsafe {
        let AddressVector { domain, key, .. } = AddressVector::at(vector);
        let peer = domain.job.with(|engine, _| engine.tables[*key].get(index))?;
        copy_out(bytes_of(&address_of(&domain.job, peer)), address, len);
        Ok(())
    })
}

unsafe extern "C" fn straddr(
    _: *mut fid_av,
    address: *const c_void,
    text: *mut c_char,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: the caller's promises.
    unsafe {
        let [high, low, peer] = address.cast::<Address>().read_unaligned();
        let (whole, room) = (format!("fi_addr_pshm://{high:016x}{low:016x}/{}/{}\0", peer >> 16, peer as u16), *len);
        if !copy_out(whole.as_bytes(), text.cast(), len) && room != 0 {
            text.add(room - 1).write(0);
        }
    }
    text
}
