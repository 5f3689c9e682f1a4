//! Devices, buffers, copies and migration. Most tests run on the simulated GPU, and again on CUDA.

#[path = "../common/mod.rs"]
mod common;

use common::*;
use pshm::gpu::*;
use pshm::{Endpoint, Error, Store};

/// Makes two tests of a body, which runs in each rank of a job and needs this many GPUs.
macro_rules! on_each_kind {
    ($(fn $name:ident(ranks: $ranks:literal, gpus: $gpus:tt) $body:expr;)*) => {$(
        mod $name {
            use super::*;

            const BODY: fn(&Endpoint, &[Device]) = $body;

            #[test]
            fn simulated() {
                run($ranks, &Devices::simulated(3).unwrap(), BODY);
            }

            on_cuda!($gpus, |devices| run($ranks, devices, BODY));
        }
    )*};
}

mod buffers;
mod copies;
mod opening;

fn run(ranks: usize, devices: &Devices, body: fn(&Endpoint, &[Device])) {
    Job::new(ranks).run(|endpoint| {
        body(endpoint, &Vec::from_iter(devices.names().iter().take(3).map(|name| devices.open(name).unwrap())));
    });
}

/// Its file is gone already.
fn scratch_store() -> Store {
    Store::create(tempfile::tempdir().unwrap().path().join("store"), 1 << 20).unwrap()
}

fn contents(buffer: &DeviceBuffer) -> Vec<u8> {
    let mut bytes = vec![0xff; buffer.len()];
    buffer.read(0, &mut bytes).unwrap();
    bytes
}

fn holding(device: &Device, bytes: &[u8]) -> DeviceBuffer {
    let mut buffer = device.allocate(bytes.len()).unwrap();
    buffer.write(0, bytes).unwrap();
    buffer
}
