//! The bytes that a task copies, and what must come back.

use pshm::gpu::{Device, DeviceBuffer, HostBuffer, Pinned};

use super::error::{Error, Result, blame};
use super::options::Options;

/// Each GPU has one buffer. Jobs copy in over its start, and copy out from its start.
pub struct Data {
    /// What the buffer holds after this job's copy in.
    image: Pinned<HostBuffer<'static>>,
    input_len: usize,
    /// The GPU that has been given this job's input.
    pub input_on: Option<usize>,
    pub output: Pinned<HostBuffer<'static>>,
    /// What the state holds, wherever it is.
    pub state: HostBuffer<'static>,
    /// The flag that decides the buffer's size.
    pub size_flag: &'static str,
    pub verified: u64,
}

impl Data {
    pub fn new(options: &Options, device: &Device) -> Result<Self> {
        let size_flag = if options.bytes_in >= options.bytes_out { "-S" } else { "-R" };
        let pinned = |len, flag| device.pin(patterned(len, flag)?).map_err(blame(flag));
        Ok(Self {
            image: pinned(options.bytes_in.max(options.bytes_out), size_flag)?,
            input_len: options.bytes_in,
            input_on: None,
            output: pinned(options.bytes_out, "-R")?,
            state: patterned(options.state_bytes, "-T")?,
            size_flag,
            verified: 0,
        })
    }

    pub fn image(&self) -> &[u8] {
        &self.image
    }

    pub fn input(&self) -> &[u8] {
        &self.image[..self.input_len]
    }

    /// New input, and cleared output, so that a copy that did nothing is noticed.
    pub fn prepare(&mut self, job: u64) {
        fill(&mut self.image.bytes_mut()[..self.input_len], job);
        self.output.bytes_mut().fill(0);
        self.input_on = None;
    }

    pub fn check_output(&mut self) -> Result<()> {
        self.verified += self.output.len() as u64;
        if self.image.starts_with(&self.output) { Ok(()) } else { Err(Error::WrongData("a job's output")) }
    }

    /// Changes one word of the state, so that a migration that left an old copy in place is noticed.
    pub fn stamp_state(&mut self, job: u64, buffer: &mut DeviceBuffer) -> Result<()> {
        let offset = job as usize * 8 % self.state.len();
        self.state[offset..][..8].copy_from_slice(&job.to_le_bytes());
        Ok(buffer.write(offset, &job.to_le_bytes())?)
    }
}

fn patterned(len: usize, flag: &str) -> Result<HostBuffer<'static>> {
    let mut bytes = HostBuffer::options().zeroed(len).map_err(blame(flag))?;
    fill(&mut bytes, u64::MAX);
    Ok(bytes)
}

/// Every word depends on the process, the key and its place. Sizes are whole KiB, so no byte is left over.
fn fill(bytes: &mut [u8], key: u64) {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let seed = (key ^ u64::from(std::process::id()) << 40).wrapping_mul(ODD);
    for (index, word) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
        *word = seed.wrapping_add(index as u64).wrapping_mul(ODD).to_le_bytes();
    }
}
