//! Reading another process's private memory.

use std::io::IoSliceMut;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// Whether all of `into` was filled.
pub fn read(pid: Pid, address: usize, into: &mut [u8]) -> bool {
    let len = into.len();
    process_vm_readv(pid, &mut [IoSliceMut::new(into)], &[RemoteIoVec { base: address, len }]) == Ok(len)
}

/// Seccomp, Yama and differing users can each forbid it. The kernel checks those before the address.
pub fn is_allowed(pid: Pid) -> bool {
    process_vm_readv(pid, &mut [IoSliceMut::new(&mut [0])], &[RemoteIoVec { base: 0, len: 1 }]) == Err(Errno::EFAULT)
}
