//! How much memory the pool's GPUs have free. NVIDIA's management library tells that without a context on any.

use nvml_wrapper::Nvml;
use nvml_wrapper::struct_wrappers::device::MemoryInfo;

use super::machine::Machine;

pub struct Gauge {
    driver: Nvml,
    /// Their indices in the pool, and their UUIDs.
    gpus: Vec<(usize, String)>,
}

impl Gauge {
    /// For those of the pool's GPUs that have a bit in `wanted`.
    pub fn new(pool: &[String], wanted: u64, machine: &Machine) -> Result<Self, String> {
        let advise = |cause| format!("{cause}; install the driver, or start the container with its GPUs");
        let driver = Nvml::init().map_err(advise)?;
        let wanted = pool.iter().enumerate().filter(|(index, _)| wanted >> index & 1 != 0);
        let gpus = wanted.map(|(index, name)| Ok((index, machine.uuid(name)?))).collect::<Result<_, String>>()?;
        Ok(Self { driver, gpus })
    }

    pub fn with_free(&self, bytes: u64) -> pshm::Result<u64> {
        self.select(|memory| memory.free >= bytes)
    }

    pub fn with_in_all(&self, bytes: u64) -> pshm::Result<u64> {
        self.select(|memory| memory.total.saturating_sub(memory.reserved) >= bytes)
    }

    /// A GPU that does not answer is passed over, unless none does.
    fn select(&self, suits: impl Fn(MemoryInfo) -> bool) -> pshm::Result<u64> {
        let ask = |(index, uuid): &(usize, String)| match self
            .driver
            .device_by_uuid(uuid.as_str())
            .and_then(|gpu| gpu.memory_info())
        {
            Ok(memory) => Ok(u64::from(suits(memory)) << index),
            Err(cause) => Err(pshm::Error::Gpu(format!("{uuid}: {cause}").into())),
        };
        let join = |one: pshm::Result<u64>, other: pshm::Result<u64>| match (one, other) {
            (Ok(one), Ok(other)) => Ok(one | other),
            (one, other) => one.or(other),
        };
        self.gpus.iter().map(ask).reduce(join).unwrap_or(Ok(0))
    }
}
