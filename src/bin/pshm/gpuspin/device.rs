//! One GPU's set-up and teardown, which tasks do one at a time.

use std::sync::Arc;
use std::time::Duration;

use pshm::Store;
use pshm::gpu::{Device, DeviceBuffer, Devices};
use pshm::store::Mutex;

use super::data::Data;
use super::error::{Error, Result, blame};
use super::options::Options;
use super::start::despite_death;

pub struct Gpu {
    pub name: Arc<str>,
    pub device: Device,
    pub buffer: DeviceBuffer,
    set_up_lock: Mutex<()>,
}

impl Gpu {
    pub fn open(store: &Store, devices: &Devices, name: &str, options: &Options) -> Result<Self> {
        let set_up_lock = store.mutex(&format!("gpuspin set-up of {name}"), || ())?;
        let _held = despite_death(set_up_lock.lock())?;
        let device = devices.open(name).map_err(blame("-g"))?;
        device.set_spinning(options.spinning);
        // A GPU's first kernel is slow to start.
        device.run_kernel(Duration::ZERO)?;
        Ok(Self { name: name.into(), buffer: device.allocate(0)?, device, set_up_lock: set_up_lock.clone() })
    }

    pub fn load(&mut self, data: &Data) -> Result<()> {
        let _held = despite_death(self.set_up_lock.lock())?;
        self.buffer = self.device.allocate(data.image().len()).map_err(blame(data.size_flag))?;
        self.buffer.write(0, data.image())?;
        // A state that does not fit should fail before the first job.
        self.device.allocate(data.state.len()).map(drop).map_err(blame("-T"))
    }

    /// Reads back the start of one of its buffers, and returns the number of bytes compared.
    pub fn check(&self, what: &'static str, buffer: &DeviceBuffer, expected: &[u8]) -> Result<u64> {
        const PIECE: usize = 1 << 20;
        let _held = despite_death(self.set_up_lock.lock())?;
        let mut found = vec![0; PIECE];
        for (index, piece) in expected.chunks(PIECE).enumerate() {
            buffer.read(index * PIECE, &mut found[..piece.len()])?;
            if !found.starts_with(piece) {
                return Err(Error::WrongData(what));
            }
        }
        Ok(expected.len() as u64)
    }

    pub fn close(self) -> Result<()> {
        let _held = despite_death(self.set_up_lock.lock())?;
        drop((self.buffer, self.device));
        Ok(())
    }
}
