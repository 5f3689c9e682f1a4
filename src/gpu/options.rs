//! A partition's settings: choosing them, storing them, and comparing them with its creator's.

use std::fmt::Debug;
use std::sync::atomic::Ordering::Relaxed;

use super::partition::{Partition, TableHandle};
use super::rules::Rules;
use super::table::{MAX_GPUS, MAX_TOKENS, Table, Text, pack_text, read_text, write_text};
use crate::{Deadline, Error, Result, Store};

/// How many requests may wait in the tokens' FIFOs, with k tokens and m CPUs. The rest wait by priority.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// At most m in all FIFOs together, and ⌈m/k⌉ in one.
    Ikglp,
    /// As `Ikglp`, but at least k in all, so that no token idles.
    WorkConserving,
    /// Any number, so requests are served by arrival.
    KFmlp,
    /// Only the holders, so requests are served by priority.
    Rgem,
}

/// How copies share a GPU's copy engines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CopyEngines {
    /// One serves every copy.
    One,
    /// One serves copies in, and the other copies out.
    InAndOut,
    /// One serves copies in and out, and the other migration.
    OneForMigration,
}

/// The order in which engine locks are granted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum EngineOrder {
    /// By arrival.
    Fifo,
    /// By priority, and then by arrival.
    Priority,
}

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

pub struct Settings {
    pub gpus: Vec<String>,
    pub tokens_per_gpu: usize,
    pub mode: Mode,
    cpus: usize,
    affinity: bool,
    relaxed: bool,
    pub copy_engines: CopyEngines,
    pub engine_order: EngineOrder,
    pub group_locks: bool,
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
        fn same<T: PartialEq + Debug>(what: &'static str, ours: &Option<T>, theirs: &T) -> Result<()> {
            let conflict = |ours: &T| Error::Conflict {
                what,
                ours: format!("{ours:?}").into(),
                theirs: format!("{theirs:?}").into(),
            };
            ours.as_ref().filter(|&ours| ours != theirs).map_or(Ok(()), |ours| Err(conflict(ours)))
        }
        same("gpus", &self.gpus, &theirs.gpus)?;
        same("tokens_per_gpu", &self.tokens_per_gpu, &theirs.tokens_per_gpu)?;
        same("mode", &self.mode, &theirs.mode)?;
        same("cpus", &self.cpus, &theirs.cpus)?;
        same("affinity", &self.affinity, &theirs.affinity)?;
        same("relaxed", &self.relaxed, &theirs.relaxed)?;
        same("copy_engines", &self.copy_engines, &theirs.copy_engines)?;
        same("engine_order", &self.engine_order, &theirs.engine_order)?;
        same("group_locks", &self.group_locks, &theirs.group_locks)
    }
}

impl Settings {
    pub fn rules(&self) -> Rules {
        let (gpus, tokens) = (self.gpus.len(), self.gpus.len() * self.tokens_per_gpu);
        let most_in_all = match self.mode {
            Mode::Ikglp => self.cpus,
            Mode::WorkConserving => self.cpus.max(tokens),
            Mode::KFmlp => usize::MAX,
            Mode::Rgem => tokens,
        };
        let most_in_one = if self.relaxed { usize::MAX } else { most_in_all.div_ceil(tokens) };
        Rules { gpus, tokens, most_in_all, most_in_one, affinity: self.affinity }
    }

    fn check(&self) -> Result<()> {
        let is_fit = |(index, name): (usize, &String)| {
            (1..=size_of::<Text>()).contains(&name.len()) && !name.contains('\0') && !self.gpus[..index].contains(name)
        };
        if !(1..=MAX_GPUS).contains(&self.gpus.len()) || !self.gpus.iter().enumerate().all(is_fit) {
            return Err(Error::setting("gpus", &self.gpus, "1 to 64 different names, each of 1 to 64 bytes"));
        }
        if !(1..=MAX_TOKENS / self.gpus.len()).contains(&self.tokens_per_gpu) {
            return Err(Error::setting(
                "tokens_per_gpu",
                self.tokens_per_gpu,
                "at least 1, and at most 256 over all GPUs",
            ));
        }
        if !(1..=u32::MAX as usize).contains(&self.cpus) {
            return Err(Error::setting("cpus", self.cpus, "1 or more, below 2^32"));
        }
        Ok(())
    }

    fn write(&self, table: &Table) {
        let numbers = [self.gpus.len(), self.tokens_per_gpu, self.cpus].map(|number| number as u32);
        let choices = [self.mode as u32, self.copy_engines as u32, self.engine_order as u32];
        let switches = [self.affinity, self.relaxed, self.group_locks].map(u32::from);
        table
            .settings
            .iter()
            .zip([numbers, choices, switches].concat())
            .for_each(|(word, value)| word.store(value, Relaxed));
        table.gpu_names.iter().zip(&self.gpus).for_each(|(place, name)| write_text(place, &pack_text(name)));
    }

    fn read(table: &Table) -> Option<Self> {
        let [gpus, tokens_per_gpu, cpus, mode, engines, order, affinity, relaxed, group_locks, ..] =
            table.settings.each_ref().map(|word| word.load(Relaxed) as usize);
        let settings = Self {
            gpus: table.gpu_names.get(..gpus)?.iter().map(read_text).collect(),
            tokens_per_gpu,
            cpus,
            mode: *[Mode::Ikglp, Mode::WorkConserving, Mode::KFmlp, Mode::Rgem].get(mode)?,
            copy_engines: *[CopyEngines::One, CopyEngines::InAndOut, CopyEngines::OneForMigration].get(engines)?,
            engine_order: *[EngineOrder::Fifo, EngineOrder::Priority].get(order)?,
            affinity: affinity != 0,
            relaxed: relaxed != 0,
            group_locks: group_locks != 0,
        };
        settings.check().ok().map(|()| settings)
    }
}
