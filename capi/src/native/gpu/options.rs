//! A partition's settings.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use pshm::gpu::{CopyEngines, EngineOrder, Mode, PartitionOptions};

use crate::native::boundary::{boundary, create, given, release, slice, text};
use crate::native::error::{Failure, Result};

/// How to create a partition.
pub struct pshm_partition_options(pub(super) PartitionOptions);

/// A setting: how many tasks may use one GPU at a time. Default: 2.
pub const PSHM_PARTITION_TOKENS_PER_GPU: c_int = 1;
/// One of PSHM_MODE_*. Default: PSHM_MODE_IKGLP.
pub const PSHM_PARTITION_MODE: c_int = 2;
/// The m of the modes. Default: the CPUs that are online.
pub const PSHM_PARTITION_CPUS: c_int = 3;
/// 1 if a request joins the FIFO in which it would finish first, and not the shortest. Default: 0.
pub const PSHM_PARTITION_AFFINITY: c_int = 4;
/// 1 if one FIFO may hold any number of requests. Default: 0.
pub const PSHM_PARTITION_RELAXED: c_int = 5;
/// One of PSHM_COPY_*. Default: PSHM_COPY_IN_AND_OUT.
pub const PSHM_PARTITION_COPY_ENGINES: c_int = 6;
/// The order of engine locks: one of PSHM_ORDER_*. Default: PSHM_ORDER_FIFO.
pub const PSHM_PARTITION_ENGINE_ORDER: c_int = 7;
/// 1 if a migration joins both GPUs' queues in one step. Default: 0.
pub const PSHM_PARTITION_GROUP_LOCKS: c_int = 8;

/// With k tokens and m CPUs, the tokens' FIFOs hold m requests in all.
pub const PSHM_MODE_IKGLP: c_int = 0;
/// At least k in all, so that no token idles.
pub const PSHM_MODE_WORK_CONSERVING: c_int = 1;
/// Any number.
pub const PSHM_MODE_KFMLP: c_int = 2;
/// Only the holders.
pub const PSHM_MODE_RGEM: c_int = 3;

/// One engine serves every copy.
pub const PSHM_COPY_ONE: c_int = 0;
/// One serves copies in, and the other copies out.
pub const PSHM_COPY_IN_AND_OUT: c_int = 1;
/// One serves copies in and out, and the other migration.
pub const PSHM_COPY_ONE_FOR_MIGRATION: c_int = 2;

pub const PSHM_ORDER_FIFO: c_int = 0;
pub const PSHM_ORDER_PRIORITY: c_int = 1;

#[unsafe(no_mangle)]
pub extern "C" fn pshm_partition_options_new(options: Option<&mut MaybeUninit<*mut pshm_partition_options>>) -> c_int {
    boundary(|| create(options, "options", || Ok(pshm_partition_options(PartitionOptions::default()))))
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_partition_options_free(options: Option<Box<pshm_partition_options>>) {
    release(options);
}

/// Its 1 to 64 GPUs, by names of up to 64 bytes. UUIDs are best, since ordinals differ between processes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_partition_options_set_gpus(
    options: Option<&mut pshm_partition_options>,
    names: *const *const c_char,
    count: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    let read = || unsafe { slice(names, count, "names")?.iter().map(|&name| text(name, "a GPU's name")).collect() };
    boundary(|| {
        let (options, names): (_, Result<Vec<_>>) = (given(options, "options")?, read());
        options.0 = options.0.clone().gpus(names?);
        Ok(())
    })
}

/// Gives one of PSHM_PARTITION_* a value.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_partition_options_set(
    options: Option<&mut pshm_partition_options>,
    setting: c_int,
    value: i64,
) -> c_int {
    const MODES: [(c_int, Mode); 4] = [
        (PSHM_MODE_IKGLP, Mode::Ikglp),
        (PSHM_MODE_WORK_CONSERVING, Mode::WorkConserving),
        (PSHM_MODE_KFMLP, Mode::KFmlp),
        (PSHM_MODE_RGEM, Mode::Rgem),
    ];
    const ENGINES: [(c_int, CopyEngines); 3] = [
        (PSHM_COPY_ONE, CopyEngines::One),
        (PSHM_COPY_IN_AND_OUT, CopyEngines::InAndOut),
        (PSHM_COPY_ONE_FOR_MIGRATION, CopyEngines::OneForMigration),
    ];
    const ORDERS: [(c_int, EngineOrder); 2] =
        [(PSHM_ORDER_FIFO, EngineOrder::Fifo), (PSHM_ORDER_PRIORITY, EngineOrder::Priority)];
    let count = || usize::try_from(value).or(Err(Failure::Argument { name: "value", expected: "1 or more" }));
    let switch = || pick(&[(0, false), (1, true)], value, "0 or 1");
    boundary(|| {
        let options = given(options, "options")?;
        let old = options.0.clone();
        options.0 = match setting {
            PSHM_PARTITION_TOKENS_PER_GPU => old.tokens_per_gpu(count()?),
            PSHM_PARTITION_MODE => old.mode(pick(&MODES, value, "one of PSHM_MODE_*")?),
            PSHM_PARTITION_CPUS => old.cpus(count()?),
            PSHM_PARTITION_AFFINITY => old.affinity(switch()?),
            PSHM_PARTITION_RELAXED => old.relaxed(switch()?),
            PSHM_PARTITION_COPY_ENGINES => old.copy_engines(pick(&ENGINES, value, "one of PSHM_COPY_*")?),
            PSHM_PARTITION_ENGINE_ORDER => old.engine_order(pick(&ORDERS, value, "one of PSHM_ORDER_*")?),
            PSHM_PARTITION_GROUP_LOCKS => old.group_locks(switch()?),
            _ => return Err(Failure::Argument { name: "setting", expected: "one of PSHM_PARTITION_*" }),
        };
        Ok(())
    })
}

fn pick<T: Copy>(choices: &[(c_int, T)], value: i64, expected: &'static str) -> Result<T> {
    let found = choices.iter().find(|(number, _)| i64::from(*number) == value);
    found.map(|&(_, choice)| choice).ok_or(Failure::Argument { name: "value", expected })
}
