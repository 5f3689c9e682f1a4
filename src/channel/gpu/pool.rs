//! Choosing a channel's GPU, and mapping its pool.

use crate::channel::settings::{Plan, Settings};
use crate::gpu::device::backend::Memory;
use crate::gpu::{Device, Devices};
use crate::os::descriptor::Descriptor;
use crate::{Error, Result};

/// Where a member wants the samples to be.
#[derive(Debug, Clone)]
pub enum GpuChoice {
    Host,
    This(Device),
    Any(Devices),
}

/// This process's share in a channel's pool.
pub struct GpuPool {
    pub memory: Box<dyn Memory>,
    /// Newcomers get this very descriptor, since the driver refuses one that was opened anew.
    pub descriptor: Descriptor,
    pub device: Device,
}

impl GpuChoice {
    /// For a new channel.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Host => None,
            Self::This(device) => Some(device.name()),
            Self::Any(devices) => devices.names().first().map(String::as_str),
        }
    }

    /// The GPU that a channel's settings name. `known` spares opening it again, which would wait for its running kernels.
    pub fn open(&self, channel: &str, settings: &Settings, known: Option<Device>) -> Result<Option<Device>> {
        match (self, settings.gpu.as_deref()) {
            (Self::Host, None) => Ok(None),
            (Self::This(device), Some(name)) if device.name() == name => Ok(Some(device.clone())),
            (Self::Any(devices), Some(name)) if devices.names().iter().any(|seen| seen == name) => {
                known.map_or_else(|| devices.open(name), Ok).map(Some)
            }
            (Self::Any(devices), Some(name)) => {
                let (name, seen) = (name.escape_debug(), devices.names().join(", "));
                let cause = format!("the channel {channel:?} is on {name}, and this process sees only {seen}");
                Err(Error::NoGpu(format!("{cause}; check CUDA_VISIBLE_DEVICES, and the container's GPUs").into()))
            }
            (Self::This(device), Some(name)) => {
                let cause = format!("the channel {channel:?} is on {}, not on {}", name.escape_debug(), device.name());
                Err(Error::NoGpu(format!("{cause}; open it on that GPU or on any, if this process can see it").into()))
            }
            (_, theirs) => {
                let describe =
                    |gpu: Option<&str>| gpu.map_or("the host".into(), |name| format!("GPU {}", name.escape_debug()));
                let cause =
                    format!("{channel:?} keeps its samples on {}, not on {}", describe(theirs), describe(self.name()));
                Err(Error::WrongType(cause.into()))
            }
        }
    }
}

impl GpuPool {
    pub fn create(device: Device, settings: &Settings) -> Result<Self> {
        let (descriptor, memory) = device.backend().create_pool(len(settings))?;
        Ok(Self { memory, descriptor, device })
    }

    pub fn import(device: Device, descriptor: Descriptor, settings: &Settings) -> Result<Self> {
        Ok(Self { memory: device.backend().import_pool(&descriptor, len(settings))?, descriptor, device })
    }
}

fn len(settings: &Settings) -> usize {
    Plan::new(settings).arena_len() * settings.kind.pools()
}
