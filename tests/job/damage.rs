//! What the targets in `fuzz/` have found.

use std::fs::{self, File};
use std::io::{self, IoSlice, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use pshm::{Endpoint, Error, MAX_ARGS, MAX_PAYLOAD};

use crate::common::Job;
use crate::{PING, assert_fails};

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

/// Replaces `old`, which occurs once in this process's segment, with `new`.
fn overwrite(old: &[u8], new: &[u8]) {
    let mut descriptors = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let is_segment = |path: &PathBuf| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("memfd:pshm:"));
    let path = descriptors.find(is_segment).unwrap();
    let offset = fs::read(&path).unwrap().windows(old.len()).position(|bytes| bytes == old).unwrap();
    File::options().write(true).open(path).unwrap().write_all_at(new, offset as u64).unwrap();
}

#[test]
fn a_message_with_too_many_arguments_reaches_no_handler() {
    Job::cramped(1).env("PSHM_QUEUE_DEPTH", "16").run(|endpoint| {
        endpoint.handlers().on_request(PING, |_| ()).unwrap();
        endpoint.request(0, PING).args(&[0; MAX_ARGS]).payload(b"mark").send().unwrap();
        // A record's header ends with the number of arguments.
        let record = |args: usize| [&(args as u16).to_le_bytes()[..], b"mark"].concat();
        overwrite(&record(MAX_ARGS), &record(MAX_ARGS + 1));
        assert_fails!(endpoint.poll(), Error::Damaged(_));
    });
}

#[test]
fn a_message_longer_than_any_payload_is_not_received() {
    Job::cramped(1).run(|endpoint| {
        const LEN: usize = 0xbeef;
        endpoint.send(0, &[0; LEN]).unwrap();
        overwrite(&(LEN as u32).to_ne_bytes(), &(MAX_PAYLOAD as u32 + 1).to_ne_bytes());
        assert_fails!(endpoint.recv(), Error::Damaged(_));
    });
}

#[test]
fn a_buffer_that_claims_the_whole_file_leaves_room_for_later_ones() {
    Job::cramped(1).run(|endpoint| {
        const LEN: usize = 0x7b_0000;
        let _damaged = endpoint.create_buffer(LEN).unwrap();
        overwrite(&LEN.to_ne_bytes(), &(usize::MAX - 1).to_ne_bytes());
        assert_eq!(endpoint.create_buffer(LEN).unwrap().len(), LEN);
    });
}
