//! Opening a partition: choosing its settings, and comparing them with its creator's.

use super::partition::{Partition, TableHandle};
use super::settings::{CopyEngines, EngineOrder, Mode, Settings};
use crate::{Deadline, Error, Result, Store};

/// How to create a [`Partition`]. One that joins adopts the settings that it omits.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct PartitionOptions {
    gpus: Option<Vec<String>>,
    tokens_per_gpu: Option<usize>,
    mode: Option<Mode>,
    cpus: Option<usize>,
    affinity: Option<bool>,
    relaxed: Option<bool>,
    copy_engines: Option<CopyEngines>,
    engine_order: Option<EngineOrder>,
    group_locks: Option<bool>,
}

impl Partition {
    /// Starts choosing a partition's settings.
    pub fn options() -> PartitionOptions {
        PartitionOptions::default()
    }
}

impl PartitionOptions {
    /// Its 1 to 64 GPUs, by names of up to 64 bytes. UUIDs are best, since ordinals differ between processes.
    pub fn gpus(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { gpus: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// How many tasks may use one GPU at a time. Default: 2. A partition has at most 256 tokens.
    pub fn tokens_per_gpu(self, tokens: usize) -> Self {
        Self { tokens_per_gpu: Some(tokens), ..self }
    }

    /// How its requests wait for tokens. Default: [`Mode::Ikglp`].
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode: Some(mode), ..self }
    }

    /// The m of [`Mode`]. Default: the CPUs that are online.
    pub fn cpus(self, cpus: usize) -> Self {
        Self { cpus: Some(cpus), ..self }
    }

    /// Whether a request joins the FIFO in which it would finish first, and not the shortest. Default: no.
    pub fn affinity(self, affinity: bool) -> Self {
        Self { affinity: Some(affinity), ..self }
    }

    /// Whether one FIFO may hold any number of requests. Default: no.
    pub fn relaxed(self, relaxed: bool) -> Self {
        Self { relaxed: Some(relaxed), ..self }
    }

    /// Which copies wait for each other. Default: [`CopyEngines::InAndOut`].
    pub fn copy_engines(self, engines: CopyEngines) -> Self {
        Self { copy_engines: Some(engines), ..self }
    }

    /// Who gets an engine lock next. Default: [`EngineOrder::Fifo`].
    pub fn engine_order(self, order: EngineOrder) -> Self {
        Self { engine_order: Some(order), ..self }
    }

    /// Whether a migration joins both GPUs' queues in one step, and not one after the other. Default: no.
    pub fn group_locks(self, group_locks: bool) -> Self {
        Self { group_locks: Some(group_locks), ..self }
    }

    /// Finds the partition of this name, or creates it if its GPUs are given.
    pub fn open(&self, store: &Store, name: &str) -> Result<Partition> {
        self.open_by(store, name, Deadline::NEVER)
    }

    /// As [`open`](Self::open), with a deadline.
    pub fn open_by(&self, store: &Store, name: &str, deadline: impl Into<Deadline>) -> Result<Partition> {
        let store = store.by(deadline);
        let handle = match (store.find::<TableHandle>(name)?, &self.gpus) {
            (Some(handle), _) => handle,
            (None, None) => return Err(Error::NotFound { name: name.into() }),
            (None, Some(gpus)) => {
                let settings = self.with_defaults(gpus.clone());
                settings.check()?;
                store.construct(name, 1, |hold| settings.write(&hold.data.view(0)))?
            }
        };
        let settings = Settings::read(&handle.table).ok_or(Error::Damaged("a partition has impossible settings"))?;
        self.compare(&settings).map(|()| Partition::new(handle, settings))
    }

    fn with_defaults(&self, gpus: Vec<String>) -> Settings {
        Settings {
            gpus,
            tokens_per_gpu: self.tokens_per_gpu.unwrap_or(2),
            mode: self.mode.unwrap_or(Mode::Ikglp),
            cpus: self.cpus.unwrap_or_else(crate::os::thread::online_cpus),
            affinity: self.affinity.unwrap_or(false),
            relaxed: self.relaxed.unwrap_or(false),
            copy_engines: self.copy_engines.unwrap_or(CopyEngines::InAndOut),
            engine_order: self.engine_order.unwrap_or(EngineOrder::Fifo),
            group_locks: self.group_locks.unwrap_or(false),
        }
    }

    fn compare(&self, theirs: &Settings) -> Result<()> {
        Error::same("gpus", &self.gpus, &theirs.gpus)?;
        Error::same("tokens_per_gpu", &self.tokens_per_gpu, &theirs.tokens_per_gpu)?;
        Error::same("mode", &self.mode, &theirs.mode)?;
        Error::same("cpus", &self.cpus, &theirs.cpus)?;
        Error::same("affinity", &self.affinity, &theirs.affinity)?;
        Error::same("relaxed", &self.relaxed, &theirs.relaxed)?;
        Error::same("copy_engines", &self.copy_engines, &theirs.copy_engines)?;
        Error::same("engine_order", &self.engine_order, &theirs.engine_order)?;
        Error::same("group_locks", &self.group_locks, &theirs.group_locks)
    }
}
