//! Channels on a GPU. Most tests run on the simulated GPU, and again on CUDA.

#[path = "../common/mod.rs"]
mod common;

use std::time::Duration;

use common::kills::{await_that, variable};
use common::{Job, Process, check, hear, payload, say};
use pshm::channel::{GpuBytes, Sender};
use pshm::gpu::{Device, Devices, Stream};
use pshm::{Channel, Deadline, Error};

/// Makes two tests of a body, which is given at least this many GPUs.
macro_rules! on_each_kind {
    ($(fn $name:ident(gpus: $gpus:tt) $body:expr;)*) => {$(
        mod $name {
            use super::*;

            const BODY: fn(&Devices) = $body;

            #[test]
            fn simulated() {
                BODY(&Devices::simulated(3).unwrap());
            }

            on_cuda!($gpus, BODY);
        }
    )*};
}

mod deaths;
mod opening;
mod order;
mod pinning;

const NOW: Deadline = Deadline::NOW;
/// For what must come about.
const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough that work which did not wait for it would show.
const KERNEL: Duration = Duration::from_millis(30);
const FRAME: usize = 1 << 20;

/// In a rank: the channel that has its job's name and a suffix.
fn named(suffix: &str) -> Channel {
    Channel::named(variable::<String>("PSHM_JOB").unwrap() + suffix)
}

/// Runs `body` in a process of its own, with a channel on the first GPU that has room for one frame.
#[track_caller]
fn alone(devices: &Devices, body: impl FnOnce(Channel, &Device, &Stream)) {
    Job::new(1).run_unjoined(|| {
        let device = devices.open("0").unwrap();
        body(named("").on_gpu(&device).memory(FRAME), &device, &device.stream().unwrap());
    });
}

fn contents(bytes: &GpuBytes<'_>, len: usize) -> Vec<u8> {
    let mut all = vec![0xee; len];
    bytes.read(0, &mut all).unwrap();
    all
}

fn is_filled(bytes: &GpuBytes<'_>, len: usize, value: u8) -> bool {
    contents(bytes, len) == vec![value; len]
}

/// Its header is its value, which a kernel writes only after `delay`.
fn send_frame(sender: &Sender<u64>, stream: &Stream, len: usize, value: u8, delay: Duration) {
    let mut frame = sender.loan_gpu(len).wait_by(PATIENCE).unwrap();
    *frame = value.into();
    stream.start_kernel(delay).unwrap();
    frame.gpu(stream).unwrap().fill(value).unwrap();
    sender.publish(frame).unwrap();
}
