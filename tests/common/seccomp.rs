//! Playing a sandbox.
#![allow(unsafe_code)]

/// Makes a system call of this thread and its later ones fail.
pub fn deny(call: libc::c_long, errno: i32) {
    deny_if(call, (0, 0), errno);
}

/// The same, if one of its arguments has all of these bits.
pub fn deny_if(call: libc::c_long, (argument, bits): (u32, i32), errno: i32) {
    let step = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, call as u32, 4),
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 16 + 8 * argument, 0),
        step(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, bits as u32, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, bits as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    // SAFETY: the filter and its steps outlive the call.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) }, 0);
}
