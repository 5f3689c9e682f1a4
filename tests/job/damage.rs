//! What the targets in `fuzz/` have found.

use std::io::{self, IoSlice, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use pshm::{Endpoint, Error};

use crate::assert_fails;
use crate::common::Job;

#[test]
fn a_join_closes_every_descriptor_that_a_wrong_host_sends() {
    Job::new(1).run_unjoined(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        let (reader, mut writer) = io::pipe().unwrap();
        let host = std::thread::spawn(move || {
            let (visitor, _) = listener.accept().unwrap();
            let greeting = [b"pshm job".as_slice(), &[0; 16]].map(IoSlice::new);
            let control = [ControlMessage::ScmRights(&[reader.as_raw_fd(); 253])];
            sendmsg::<()>(visitor.as_raw_fd(), &greeting, &control, MsgFlags::empty(), None).unwrap();
        });
        let joined = Endpoint::builder().job(path).join();
        host.join().unwrap();
        assert_fails!(writer.write(&[0]), error if error.kind() == io::ErrorKind::BrokenPipe);
        assert_fails!(joined, Error::Damaged(_));
    });
}
