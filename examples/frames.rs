//! Rank 0 sends frames to GPU workers. Each lands in a worker's pinned window, from which the GPU copies it.
//!
//! `cargo build --examples --features cuda && cargo run -- run -n 3 target/debug/examples/frames`
//!
//! Without a GPU, add `--simulate 2`.
#![allow(unsafe_code)]

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel, Ordering::Acquire};
use std::time::Duration;

use pshm::gpu::{Device, DeviceBuffer, Devices, HostBuffer, Pinned};
use pshm::{Endpoint, Window};

const FRAME_LANDED: u16 = 1;
const FRAME_DONE: u16 = 2;
const FRAME_BYTES: usize = 640 * 480;
const ROUNDS: usize = 8;

static LANDED: AtomicUsize = AtomicUsize::new(0);
static DONE: AtomicUsize = AtomicUsize::new(0);

fn frame(round: usize, worker: usize) -> Vec<u8> {
    (0..FRAME_BYTES).map(|pixel| ((pixel + 7 * round + 31 * worker) % 251) as u8).collect()
}

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let result = match &arguments[..] {
        [] => Devices::cuda().map_err(|error| format!("{error}. To do without, pass --simulate 2")),
        [flag, count] if flag == "--simulate" => {
            Devices::simulated(count.parse().unwrap_or(0)).map_err(|error| format!("--simulate {count}: {error}"))
        }
        _ => Err("usage: frames [--simulate GPUS]".into()),
    };
    let result = result.and_then(|devices| run(&devices).map_err(|error| error.to_string()));
    result.inspect_err(|error| eprintln!("frames: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(devices: &Devices) -> pshm::Result<()> {
    let endpoint = Endpoint::builder()
        .on_request(FRAME_LANDED, |_| _ = LANDED.fetch_add(1, AcqRel))
        .on_request(FRAME_DONE, |_| _ = DONE.fetch_add(1, AcqRel))
        .join()?;
    let window = endpoint.create_window(FRAME_BYTES)?;
    endpoint.barrier()?;

    // Alone, rank 0 is its own worker.
    let (rank, workers) = (endpoint.rank(), 1.min(endpoint.size() - 1)..endpoint.size());
    let gpu = &devices.names()[rank % devices.names().len()];
    let mut worker = workers.contains(&rank).then(|| Worker::new(devices.open(gpu)?, window)).transpose()?;
    for round in 0..ROUNDS {
        if rank == 0 {
            endpoint.wait_until(|| DONE.load(Acquire) == round * workers.len())?;
            for to in workers.clone() {
                endpoint.request(to, FRAME_LANDED).long(0, &frame(round, to)).send()?;
            }
        }
        if let Some(worker) = &mut worker {
            worker.process(&endpoint, round)?;
        }
    }
    if worker.is_some() {
        println!("rank {rank} passed {ROUNDS} frames through {gpu}");
    }
    endpoint.barrier()
}

struct Worker<'a> {
    inbox: Pinned<&'a Window>,
    on_gpu: DeviceBuffer,
    result: Pinned<HostBuffer<'a>>,
}

impl<'a> Worker<'a> {
    fn new(device: Device, window: &'a Window) -> pshm::Result<Self> {
        let result = device.pin(HostBuffer::options().zeroed(FRAME_BYTES)?)?;
        Ok(Self { inbox: device.pin(window)?, on_gpu: device.allocate(FRAME_BYTES)?, result })
    }

    fn process(&mut self, endpoint: &Endpoint, round: usize) -> pshm::Result<()> {
        endpoint.wait_until(|| LANDED.load(Acquire) > round)?;
        // SAFETY: rank 0 writes the next frame only after FRAME_DONE.
        self.on_gpu.write(0, unsafe { self.inbox.slice(0, FRAME_BYTES) }?)?;
        endpoint.request(0, FRAME_DONE).send()?;

        self.on_gpu.device().run_kernel(Duration::from_millis(1))?;
        self.on_gpu.read(0, self.result.bytes_mut())?;
        assert!(self.result[..] == frame(round, endpoint.rank()), "frame {round} was damaged");
        Ok(())
    }
}
