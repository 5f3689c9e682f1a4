//! A real opening of a channel at a mock member that sends any greeting and any descriptors. It may succeed only with
//! a sound file, and must close all that it was sent.
#![no_main]

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::time::Duration;

use arbitrary::Arbitrary;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use pshm::gpu::Devices;
use pshm::{Channel, Deadline, Result};
use pshm_fuzz::host::{Host, open_descriptors};
use pshm_fuzz::{Change, contents, file_with, job_name, open_memory};

const MEMORY: usize = 64 << 10;
const HEADER_WORDS: usize = 160;

#[derive(Debug, Arbitrary)]
struct Input {
    is_on_gpu: bool,
    /// Replaces the right greeting.
    greeting: Option<Vec<u8>>,
    /// These replace the right descriptors, one by one.
    descriptors: [Option<Sent>; 4],
    /// Of the memory file, and of the pool.
    files: [Flaws; 2],
    damage: Vec<(u8, Change)>,
}

#[derive(Debug, Clone, Copy, Arbitrary)]
enum Sent {
    Memory,
    Listener,
    Pool,
    Nothing,
    Pipe,
}

#[derive(Debug, Arbitrary)]
struct Flaws {
    /// The file is sealed against shrinking, with these seals flipped.
    flipped_seals: u8,
    other_len: Option<u32>,
}

/// The second has the socket that is handed over, so that the first keeps its visitors.
static HOSTS: LazyLock<[Host; 2]> =
    LazyLock::new(|| ["door", "spare"].map(|end| Host::at(&format!("channel/{}{end}", job_name()))));
/// On the host and on the GPU: the length of a real channel's file, and its header.
static SAMPLES: LazyLock<[(usize, Vec<u8>); 2]> = LazyLock::new(|| {
    [false, true].map(|is_on_gpu| {
        let _member = channel("sample", is_on_gpu).producer::<u64>().unwrap();
        let bytes = contents(&open_memory("pshm-channel:"));
        (bytes.len(), bytes[..8 * HEADER_WORDS].to_vec())
    })
});

libfuzzer_sys::fuzz_target!(|input: Input| {
    let ([host, spare], (len, header)) = (&*HOSTS, &SAMPLES[usize::from(input.is_on_gpu)]);
    let open_before = open_descriptors();
    let [(memory, _), (pool, _)] = [file_with(header), file_with(&[])];
    input.damage.iter().for_each(|(word, change)| change.apply(&memory, 8 * (usize::from(*word) % HEADER_WORDS)));
    let is_sealed = input.files[0].apply(&memory, *len);
    input.files[1].apply(&pool, 2 << 20);

    let right = [Sent::Memory, Sent::Listener, Sent::Pool, Sent::Nothing];
    let open = |(other, right): (&Option<Sent>, Sent)| -> Option<OwnedFd> {
        Some(match other.unwrap_or(right) {
            Sent::Memory => memory.try_clone().unwrap().into(),
            Sent::Listener => spare.0.try_clone().unwrap().into(),
            Sent::Pool => pool.try_clone().unwrap().into(),
            Sent::Nothing => return None,
            Sent::Pipe => std::io::pipe().unwrap().0.into(),
        })
    };
    let descriptors = input.descriptors.iter().zip(right).filter_map(open).collect();
    let greeting = input.greeting.unwrap_or(b"pshm channel".into());
    let is_sound = is_sealed && greeting.starts_with(b"pshm channel");
    match host.offer(greeting, descriptors, || open_and_send(input.is_on_gpu)) {
        Ok(()) => assert!(is_sound, "opened through a bad file or greeting"),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
    drop((memory, pool));
    assert_eq!(open_descriptors(), open_before, "descriptors have leaked");
});

fn channel(name: &str, is_on_gpu: bool) -> Channel {
    let channel = Channel::named(job_name() + name).memory(MEMORY).capacity(8);
    if is_on_gpu { channel.on_any_gpu(&Devices::simulated(1).unwrap()) } else { channel }
}

/// With no time to wait, it visits exactly once.
fn open_and_send(is_on_gpu: bool) -> Result<()> {
    let producer = channel("door", is_on_gpu).open_timeout(Duration::ZERO).producer::<u64>()?;
    _ = producer.send(&1).wait_by(Deadline::NOW);
    if let (Some(device), Ok(mut loan)) = (producer.device(), producer.loan_gpu(MEMORY / 2).wait_by(Deadline::NOW)) {
        let stream = device.stream()?;
        _ = loan.gpu(&stream).and_then(|mut bytes| bytes.fill(1)).and(stream.synchronize());
    }
    Ok(())
}

impl Flaws {
    /// Says whether the file cannot shrink.
    fn apply(&self, file: &File, len: usize) -> bool {
        let seals = SealFlag::from_bits_truncate(self.flipped_seals.into()) ^ SealFlag::F_SEAL_SHRINK;
        file.set_len(self.other_len.map_or(len as u64, u64::from)).unwrap();
        fcntl(file, FcntlArg::F_ADD_SEALS(seals)).unwrap();
        seals.contains(SealFlag::F_SEAL_SHRINK)
    }
}
