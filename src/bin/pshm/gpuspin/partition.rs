//! From the flags to a partition.

use pshm::Store;
use pshm::gpu::{CopyEngines, Devices, EngineOrder, Mode, Partition, PartitionOptions};

use super::error::{Error, Result, blame};
use super::options::Options;

/// Partition N has the GPUs from N × `-y` on. What the flags omit is adopted from its creator.
/// Also returns whether it has only one copy engine.
pub fn open(store: &Store, devices: &Devices, number: usize, options: &Options) -> Result<(Partition, bool)> {
    let name = format!("gpuspin {} {number}", if devices.is_simulated() { "simulated" } else { "cuda" });
    let create = |size: usize| {
        let gpus = devices.names().chunks_exact(size).nth(number).ok_or_else(|| {
            let count = devices.names().len();
            Error::Usage(format!(
                "-g is {number}, but {count} GPUs make {} partitions of {size} (-y); they count from 0",
                count / size
            ))
        })?;
        protocol(options).gpus(gpus).open(store, &name).map_err(explain)
    };
    let partition = match options.partition_size {
        Some(size) => create(size),
        None => match protocol(options).open(store, &name) {
            Err(pshm::Error::NotFound { .. }) => create(devices.names().len()),
            found => found.map_err(explain),
        },
    }?;
    let has_one_copy_engine = partition.copy_engines() == CopyEngines::One;
    Ok((partition, has_one_copy_engine))
}

fn protocol(options: &Options) -> PartitionOptions {
    let modes = [Mode::Ikglp, Mode::WorkConserving, Mode::KFmlp, Mode::Rgem];
    let (engines, orders) = ([CopyEngines::One, CopyEngines::InAndOut], [EngineOrder::Fifo, EngineOrder::Priority]);
    let mut asked = Partition::options();
    asked = set(asked, PartitionOptions::tokens_per_gpu, options.tokens_per_gpu);
    asked = set(asked, PartitionOptions::mode, options.mode.map(|mode| modes[mode]));
    asked = set(asked, PartitionOptions::cpus, options.cluster_size);
    asked = set(asked, PartitionOptions::affinity, options.affinity.then_some(true));
    asked = set(asked, PartitionOptions::relaxed, options.relaxed.then_some(true));
    asked = set(asked, PartitionOptions::copy_engines, options.copy_engines.map(|count| engines[count - 1]));
    asked = set(asked, PartitionOptions::engine_order, options.engine_order.map(|order| orders[order]));
    set(asked, PartitionOptions::group_locks, options.group_locks.then_some(true))
}

fn set<T>(
    asked: PartitionOptions,
    setter: fn(PartitionOptions, T) -> PartitionOptions,
    value: Option<T>,
) -> PartitionOptions {
    value.into_iter().fold(asked, setter)
}

fn explain(error: pshm::Error) -> Error {
    let flag = match error {
        pshm::Error::Conflict { what, .. } | pshm::Error::Setting { name: what, .. } => match what {
            "gpus" => "-y",
            "tokens_per_gpu" => "-r",
            "mode" => "-G",
            "cpus" => "-z",
            "affinity" => "-a",
            "relaxed" => "-F",
            "copy_engines" => "-C",
            "engine_order" => "-E",
            "group_locks" => "-d",
            _ => "-g",
        },
        _ => "-g",
    };
    blame(flag)(error)
}
