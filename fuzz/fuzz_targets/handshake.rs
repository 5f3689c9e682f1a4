//! A real join at a mock host that sends any greeting and any descriptors. The join may succeed only
//! with a sound file, and must close all that it was sent.
#![no_main]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::time::Duration;

use arbitrary::Arbitrary;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use pshm::Deadline;
use pshm::fuzzing::{Header, Segment, Span};
use pshm_fuzz::host::{Host, open_descriptors};
use pshm_fuzz::{Damage, builder, file_with, job_name, shape};

#[derive(Debug, Arbitrary)]
struct Input {
    has_two_ranks: bool,
    /// Replaces the right greeting.
    greeting: Option<Vec<u8>>,
    descriptors: [Option<Sent>; 4],
    /// The file is sealed against shrinking, with these seals flipped.
    flipped_seals: u8,
    other_len: Option<u32>,
    damage: Vec<Damage>,
}

#[derive(Debug, Arbitrary)]
enum Sent {
    File,
    ReadOnlyFile,
    Pipe,
}

static HOST: LazyLock<Host> = LazyLock::new(|| Host::at(&job_name()));

libfuzzer_sys::fuzz_target!(|input: Input| {
    let host = &*HOST;
    let open_before = open_descriptors();
    let shape = shape(1 + usize::from(input.has_two_ranks), 4);
    let (file, is_sound) = input.file(&Segment::create(b"fuzz", shape).unwrap());
    let status = file.metadata().unwrap();
    let greeting = [*b"pshm job", status.dev().to_ne_bytes(), status.ino().to_ne_bytes()].concat();
    let descriptors = input.descriptors.iter().flatten().map(|sent| sent.open(&file).unwrap()).collect();

    // With no time to wait, it visits exactly once.
    let join = || builder(shape, 0).join_timeout(Duration::ZERO).join();
    match host.offer(input.greeting.unwrap_or(greeting), descriptors, join) {
        Ok(endpoint) => {
            assert!(is_sound, "joined through a bad file");
            _ = endpoint.send_by(0, b"hello", Deadline::NOW);
            _ = endpoint.recv_from_by(0, Deadline::NOW);
            _ = endpoint.barrier_by(Duration::ZERO);
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
    drop(file);
    assert_eq!(open_descriptors(), open_before, "descriptors have leaked");
});

impl Input {
    /// A damaged copy of a segment's start, and whether a rank may join through it.
    fn file(&self, segment: &Segment) -> (File, bool) {
        let read = |len: usize| {
            let mut bytes = vec![0; len];
            segment.region(Span { offset: 0, len }).read(0, &mut bytes);
            bytes
        };
        let description = read(std::mem::offset_of!(Header, next_extent));
        self.damage.iter().for_each(|damage| damage.apply(segment));
        let start = read(segment.geometry.world.progress.end());
        let len = self.other_len.map_or(segment.geometry.len(), |len| len as usize);
        let seals = SealFlag::from_bits_truncate(self.flipped_seals.into()) ^ SealFlag::F_SEAL_SHRINK;

        let (file, _) = file_with(&start);
        file.set_len(len as u64).unwrap();
        fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).unwrap();
        let is_whole = seals.contains(SealFlag::F_SEAL_SHRINK) && len >= segment.geometry.len();
        (file, is_whole && start.starts_with(&description))
    }
}

impl Sent {
    fn open(&self, file: &File) -> io::Result<OwnedFd> {
        Ok(match self {
            Self::File => file.try_clone()?.into(),
            Self::ReadOnlyFile => File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?.into(),
            Self::Pipe => io::pipe()?.0.into(),
        })
    }
}
