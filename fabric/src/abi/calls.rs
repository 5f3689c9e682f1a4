//! libfabric's objects, and their tables of calls.

use std::ffi::{c_char, c_int, c_void};

use libc::iovec;

use super::records::*;

/// A pointer of the program's, which is only handed back.
pub type Context = usize;
/// A buffer's registration, which is never needed.
pub type Descriptor = *mut c_void;
/// Stands for a call with any arguments that returns a number. C's convention lets it ignore them.
pub type Unsupported = extern "C" fn() -> isize;

structures! {
    struct fi_provider {
        version: u32,
        fi_version: u32,
        context: [usize; 4],
        name: *const c_char,
        getinfo: unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int,
        fabric: unsafe extern "C" fn(*const fi_fabric_attr, *mut *mut fid_fabric, Context) -> c_int,
        cleanup: Option<extern "C" fn()>,
    }
    struct fid {
        fclass: usize,
        context: Context,
        ops: &'static fi_ops,
    }
    struct fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, *mut c_void) -> c_int,
        ops_open: Unsupported,
    }
    struct fid_fabric {
        fid: fid,
        ops: &'static fi_ops_fabric,
        api_version: u32,
    }
    struct fi_ops_fabric {
        size: usize,
        domain: unsafe extern "C" fn(*mut fid_fabric, *const fi_info, *mut *mut fid_domain, Context) -> c_int,
        passive_ep: Unsupported,
        eq_open: Unsupported,
        wait_open: Unsupported,
        trywait: Unsupported,
    }
    struct fid_domain {
        fid: fid,
        ops: &'static fi_ops_domain,
        mr: &'static fi_ops_mr,
    }
    struct fi_ops_domain {
        size: usize,
        av_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_av_attr, *mut *mut fid_av, Context) -> c_int,
        cq_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_cq_attr, *mut *mut fid_cq, Context) -> c_int,
        endpoint: unsafe extern "C" fn(*mut fid_domain, *const fi_info, *mut *mut fid_ep, Context) -> c_int,
        scalable_ep: Unsupported,
        cntr_open: unsafe extern "C" fn(*mut fid_domain, *const fi_cntr_attr, *mut *mut fid_cntr, Context) -> c_int,
        poll_open: Unsupported,
        stx_ctx: Unsupported,
        srx_ctx: Unsupported,
        query_atomic: Unsupported,
        query_collective: Unsupported,
    }
    struct fi_ops_mr {
        size: usize,
        reg: Unsupported,
        regv: Unsupported,
        regattr: Unsupported,
    }
    struct fid_av {
        fid: fid,
        ops: &'static fi_ops_av,
    }
    struct fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, *const c_void, usize, *mut u64, u64, *mut c_void) -> c_int,
        insertsvc: Unsupported,
        insertsym: Unsupported,
        remove: unsafe extern "C" fn(*mut fid_av, *const u64, usize, u64) -> c_int,
        lookup: unsafe extern "C" fn(*mut fid_av, u64, *mut c_void, *mut usize) -> c_int,
        straddr: unsafe extern "C" fn(*mut fid_av, *const c_void, *mut c_char, *mut usize) -> *const c_char,
        av_set: Unsupported,
    }
    struct fid_cq {
        fid: fid,
        ops: &'static fi_ops_cq,
    }
    struct fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut c_void, usize) -> isize,
        readfrom: unsafe extern "C" fn(*mut fid_cq, *mut c_void, usize, *mut u64) -> isize,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
        sread: unsafe extern "C" fn(*mut fid_cq, *mut c_void, usize, *const c_void, c_int) -> isize,
        sreadfrom: unsafe extern "C" fn(*mut fid_cq, *mut c_void, usize, *mut u64, *const c_void, c_int) -> isize,
        signal: unsafe extern "C" fn(*mut fid_cq) -> c_int,
        strerror: unsafe extern "C" fn(*mut fid_cq, c_int, *const c_void, *mut c_char, usize) -> *const c_char,
    }
    struct fid_cntr {
        fid: fid,
        ops: &'static fi_ops_cntr,
    }
    struct fi_ops_cntr {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        readerr: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        add: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        set: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        wait: unsafe extern "C" fn(*mut fid_cntr, u64, c_int) -> c_int,
        adderr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        seterr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
    }
    struct fid_ep {
        fid: fid,
        ops: &'static fi_ops_ep,
        cm: &'static fi_ops_cm,
        msg: &'static fi_ops_msg,
        rma: &'static fi_ops_rma,
        tagged: &'static fi_ops_tagged,
        atomic: &'static fi_ops_atomic,
        collective: &'static fi_ops_collective,
    }
    struct fi_ops_ep {
        size: usize,
        cancel: unsafe extern "C" fn(*mut fid, Context) -> isize,
        getopt: unsafe extern "C" fn(*mut fid, c_int, c_int, *mut c_void, *mut usize) -> c_int,
        setopt: unsafe extern "C" fn(*mut fid, c_int, c_int, *const c_void, usize) -> c_int,
        tx_ctx: Unsupported,
        rx_ctx: Unsupported,
        rx_size_left: Unsupported,
        tx_size_left: Unsupported,
    }
    struct fi_ops_cm {
        size: usize,
        setname: Unsupported,
        getname: unsafe extern "C" fn(*mut fid, *mut c_void, *mut usize) -> c_int,
        getpeer: Unsupported,
        connect: Unsupported,
        listen: Unsupported,
        accept: Unsupported,
        reject: Unsupported,
        shutdown: Unsupported,
        join: Unsupported,
    }
    struct fi_ops_msg {
        size: usize,
        recv: unsafe extern "C" fn(*mut fid_ep, *mut c_void, usize, Descriptor, u64, Context) -> isize,
        recvv: unsafe extern "C" fn(*mut fid_ep, *const iovec, Descriptor, usize, u64, Context) -> isize,
        recvmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg, u64) -> isize,
        send: unsafe extern "C" fn(*mut fid_ep, *mut c_void, usize, Descriptor, u64, Context) -> isize,
        sendv: unsafe extern "C" fn(*mut fid_ep, *const iovec, Descriptor, usize, u64, Context) -> isize,
        sendmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg, u64) -> isize,
        inject: unsafe extern "C" fn(*mut fid_ep, *mut c_void, usize, u64) -> isize,
        senddata: unsafe extern "C" fn(*mut fid_ep, *mut c_void, usize, Descriptor, u64, u64, Context) -> isize,
        injectdata: unsafe extern "C" fn(*mut fid_ep, *mut c_void, usize, u64, u64) -> isize,
    }
    struct fi_ops_tagged {
        size: usize,
        recv: unsafe extern "C" fn(*mut fid_ep, *mut c_void, usize, Descriptor, u64, u64, u64, Context) -> isize,
        recvv: unsafe extern "C" fn(*mut fid_ep, *const iovec, Descriptor, usize, u64, u64, u64, Context) -> isize,
        recvmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_tagged, u64) -> isize,
        send: unsafe extern "C" fn(*mut fid_ep, *mut c_void, usize, Descriptor, u64, u64, Context) -> isize,
        sendv: unsafe extern "C" fn(*mut fid_ep, *const iovec, Descriptor, usize, u64, u64, Context) -> isize,
        sendmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_tagged, u64) -> isize,
        inject: unsafe extern "C" fn(*mut fid_ep, *mut c_void, usize, u64, u64) -> isize,
        senddata: unsafe extern "C" fn(*mut fid_ep, *mut c_void, usize, Descriptor, u64, u64, u64, Context) -> isize,
        injectdata: unsafe extern "C" fn(*mut fid_ep, *mut c_void, usize, u64, u64, u64) -> isize,
    }
    struct fi_ops_rma {
        size: usize,
        read: Unsupported,
        readv: Unsupported,
        readmsg: Unsupported,
        write: Unsupported,
        writev: Unsupported,
        writemsg: Unsupported,
        inject: Unsupported,
        writedata: Unsupported,
        injectdata: Unsupported,
    }
    struct fi_ops_atomic {
        size: usize,
        write: Unsupported,
        writev: Unsupported,
        writemsg: Unsupported,
        inject: Unsupported,
        readwrite: Unsupported,
        readwritev: Unsupported,
        readwritemsg: Unsupported,
        compwrite: Unsupported,
        compwritev: Unsupported,
        compwritemsg: Unsupported,
        writevalid: Unsupported,
        readwritevalid: Unsupported,
        compwritevalid: Unsupported,
    }
    struct fi_ops_collective {
        size: usize,
        barrier: Unsupported,
        broadcast: Unsupported,
        alltoall: Unsupported,
        allreduce: Unsupported,
        allgather: Unsupported,
        reduce_scatter: Unsupported,
        reduce: Unsupported,
        scatter: Unsupported,
        gather: Unsupported,
        msg: Unsupported,
    }
}
