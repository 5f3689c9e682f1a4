//! Runs parts of a test in processes of their own, as the ranks of a job.
//!
//! ```ignore
//! Job::new(3).env("PSHM_QUEUE_DEPTH", "4").run(|endpoint| endpoint.barrier().unwrap());
//!
//! let program = Job::new(2).program(|| say(Endpoint::join().unwrap().rank()));
//! let mut first = program.rank(0).prefix(["unshare", "--user"]).spawn();
//! let mut second = program.rank(1).env("PSHM_JOIN_TIMEOUT", "5").spawn();
//! assert_eq!(first.line(), "0");
//! second.expect_exit(0);
//! ```
//!
//! A rank is the test binary, running the same test from its start until it reaches its own closure.
//! It passes over earlier jobs, but repeats all other code on the way. So call `program` before
//! making files or spawning single ranks, and give ranks what varies through their environment.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

mod example;
mod fork;
pub mod gpus;
pub mod inspect;
mod job;
pub mod kills;
pub mod needs;
mod payload;
mod process;
pub mod seccomp;

pub use example::build_example;
pub use fork::is_child;
pub use job::{Job, Launch, Program};
pub use payload::{check, fill, payload};
pub use process::{Process, hear, say};

/// Makes this rank another user, whose own group has the same id.
pub fn become_user(user: u32) {
    nix::unistd::setgid(user.into()).unwrap();
    nix::unistd::setuid(user.into()).unwrap();
    // The change has cleared it.
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL).unwrap();
    // glibc tells the main thread by a signal, on a stack that Rust unmaps when this thread exits the process.
    while !inspect::is_asleep("/proc/self".as_ref()) {
        std::thread::yield_now();
    }
}

/// libtest names each test's thread after it.
fn test_name() -> String {
    let name = std::thread::current().name().filter(|&name| name != "main").map(str::to_owned);
    name.expect("call this from the test's own thread")
}

/// Asserts that a result is an error of some pattern.
#[macro_export]
macro_rules! assert_fails {
    ($result:expr, $error:pat $(if $guard:expr)?) => {
        match $result {
            Err($error) $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($error)),
        }
    };
}
