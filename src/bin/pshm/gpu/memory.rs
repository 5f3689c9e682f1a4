//! How much memory the pool's GPUs have free. NVIDIA's management library tells that without a context on any.

use super::machine::Machine;

pub struct Gauge {
    driver: driver::Driver,
    /// Their indices in the pool, and their UUIDs.
    gpus: Vec<(usize, String)>,
}

struct Memory {
    free: u64,
    /// What is free when no program runs.
    most: u64,
}

impl Gauge {
    /// For those of the pool's GPUs that have a bit in `wanted`.
    pub fn new(pool: &[String], wanted: u64, machine: &Machine) -> Result<Self, String> {
        let (driver, wanted) =
            (driver::Driver::load()?, pool.iter().enumerate().filter(|(index, _)| wanted >> index & 1 != 0));
        let gpus = wanted.map(|(index, name)| Ok((index, machine.uuid(name)?))).collect::<Result<_, String>>()?;
        Ok(Self { driver, gpus })
    }

    pub fn with_free(&self, bytes: u64) -> pshm::Result<u64> {
        self.select(|memory| memory.free >= bytes)
    }

    pub fn with_in_all(&self, bytes: u64) -> pshm::Result<u64> {
        self.select(|memory| memory.most >= bytes)
    }

    /// A GPU that does not answer is passed over, unless none does.
    fn select(&self, suits: impl Fn(Memory) -> bool) -> pshm::Result<u64> {
        let ask = |(index, uuid): &(usize, String)| match self.driver.memory(uuid) {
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

#[cfg(feature = "cuda")]
mod driver {
    use super::Memory;

    pub struct Driver(nvml_wrapper::Nvml);

    impl Driver {
        pub fn load() -> Result<Self, String> {
            let advise = |cause| format!("{cause}; install the driver, or start the container with its GPUs");
            nvml_wrapper::Nvml::init().map(Self).map_err(advise)
        }

        pub(super) fn memory(&self, uuid: &str) -> Result<Memory, String> {
            let memory =
                self.0.device_by_uuid(uuid).and_then(|gpu| gpu.memory_info()).map_err(|cause| cause.to_string())?;
            Ok(Memory { free: memory.free, most: memory.total.saturating_sub(memory.reserved) })
        }
    }
}

#[cfg(not(feature = "cuda"))]
mod driver {
    use super::Memory;

    pub enum Driver {}

    impl Driver {
        pub fn load() -> Result<Self, String> {
            Err("pshm was built without CUDA; build it with `--features cuda`".into())
        }

        pub(super) fn memory(&self, _: &str) -> Result<Memory, String> {
            match *self {}
        }
    }
}
