//! A partition's settings: what they may be, and how its table stores them.

use std::sync::atomic::Ordering::Relaxed;

use super::rules::Rules;
use super::table::{MAX_GPUS, MAX_TOKENS, Table, Text, pack_text, read_text, write_text};
use crate::{Error, Result};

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

pub struct Settings {
    pub gpus: Vec<String>,
    pub tokens_per_gpu: usize,
    pub mode: Mode,
    pub cpus: usize,
    pub affinity: bool,
    pub relaxed: bool,
    pub copy_engines: CopyEngines,
    pub engine_order: EngineOrder,
    pub group_locks: bool,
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

    pub fn check(&self) -> Result<()> {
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

    pub fn write(&self, table: &Table) {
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

    pub fn read(table: &Table) -> Option<Self> {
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
