//! A pool: a temporary store with one partition.

use std::collections::BTreeSet;

use clap::builder::NonEmptyStringValueParser;
use nix::unistd::{Gid, getegid, geteuid, getgroups};
use pshm::gpu::{Devices, Mode, Partition};
use pshm::{Deadline, Store};

use super::error::Error;
use crate::output::harmless;
use crate::values::parse_group;

const DEFAULT: &str = "default";
const SIZE: usize = 1 << 20;
const PARTITION: &str = "gpu run";

#[derive(Debug, clap::Args)]
pub struct Pool {
    /// The pool's name, or its path
    #[arg(long = "pool", value_name = "NAME", default_value = DEFAULT, value_parser = NonEmptyStringValueParser::new())]
    pub name: String,

    /// Share the pool among the users of this Unix group, by its name or id
    #[arg(long, value_parser = parse_group)]
    pub group: Option<u32>,
}

impl Pool {
    pub fn open_or_create(&self, deadline: Deadline) -> pshm::Result<Store> {
        self.stores().temporary(true).open_or_create_by(self.store_name(), SIZE, deadline)
    }

    /// `None` if nobody uses the pool.
    pub fn find(&self, deadline: Deadline) -> pshm::Result<Option<Partition>> {
        let store = self.stores().open_by(self.store_name(), deadline);
        if_found(store.and_then(|store| open_partition(&store, deadline)))
    }

    pub fn check_group(&self) -> Result<(), Error> {
        let is_member =
            |group: Gid| geteuid().is_root() || getegid() == group || getgroups().is_ok_and(|all| all.contains(&group));
        self.group.filter(|&group| !is_member(group.into())).map_or(Ok(()), |group| Err(Error::NotInGroup(group)))
    }

    /// The flags that name it.
    pub fn flags(&self) -> impl Iterator<Item = String> {
        let name = (self.name != DEFAULT).then(|| format!("--pool={}", self.name));
        name.into_iter().chain(self.group.map(|group| format!("--group={group}")))
    }

    /// What a person types to see its queue.
    pub fn status_command(&self) -> String {
        harmless(&self.flags().fold("pshm gpu status".to_owned(), |command, flag| command + " " + &flag))
    }

    /// A pool whose last user could not remove its file starts afresh all the same.
    fn stores(&self) -> pshm::store::Options {
        self.group.map_or_else(Store::options, |group| Store::options().group(group).empty_leftover())
    }

    fn store_name(&self) -> String {
        match self.group {
            _ if self.name.contains('/') => self.name.clone(),
            Some(group) => format!("gpu.g{group}.{}", self.name),
            None => format!("gpu.{}.{}", geteuid(), self.name),
        }
    }
}

/// Finds or creates the pool's partition, and checks the flags that were given against it.
pub fn join(
    store: &Store,
    gpus: Option<&[String]>,
    tokens: Option<usize>,
    deadline: Deadline,
) -> Result<Partition, Error> {
    let partition = match if_found(open_partition(store, deadline))? {
        Some(partition) => partition,
        None => create_partition(store, gpus, tokens.unwrap_or(1), deadline)?,
    };
    if let Some(gpus) = gpus.filter(|&gpus| BTreeSet::from_iter(gpus) != BTreeSet::from_iter(partition.gpus())) {
        return Err(Error::Differs { flag: "--gpus", ours: gpus.join(","), theirs: partition.gpus().join(",") });
    }
    if let Some(tokens) = tokens.filter(|&tokens| tokens != partition.tokens_per_gpu()) {
        let (ours, theirs) = (tokens.to_string(), partition.tokens_per_gpu().to_string());
        return Err(Error::Differs { flag: "--tokens", ours, theirs });
    }
    Ok(partition)
}

fn open_partition(store: &Store, deadline: Deadline) -> pshm::Result<Partition> {
    Partition::options().open_by(store, PARTITION, deadline)
}

fn create_partition(
    store: &Store,
    gpus: Option<&[String]>,
    tokens: usize,
    deadline: Deadline,
) -> Result<Partition, Error> {
    let gpus = match gpus {
        Some(gpus) => gpus.to_vec(),
        None => Devices::cuda().map_err(Error::NoGpus)?.names().to_vec(),
    };
    match Partition::options().gpus(gpus).tokens_per_gpu(tokens).mode(Mode::Rgem).open_by(store, PARTITION, deadline) {
        // Another wrapper was first, and its values replace the defaults.
        Err(pshm::Error::Conflict { .. }) => Ok(open_partition(store, deadline)?),
        Err(cause @ pshm::Error::Setting { name, .. }) => {
            Err(Error::Refused { flag: if name == "gpus" { "--gpus" } else { "--tokens" }, cause })
        }
        other => Ok(other?),
    }
}

fn if_found<T>(result: pshm::Result<T>) -> pshm::Result<Option<T>> {
    match result {
        Err(pshm::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}
