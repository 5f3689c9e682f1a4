//! The command lines, and the topic that they describe.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use pshm::channel::MAX_MEMBERS;
use pshm::{Channel, Store};

use super::error::Error;
use super::stop::patiently;
use crate::values::{parse_group, parse_timeout};

/// One try at opening. A busy member may need far longer to answer than a wait for a sample lasts.
const OPENING_TURN: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub struct Pub {
    /// The topic's name, or its socket's path
    pub name: OsString,

    /// Send each as one sample; `-` is all of stdin [default: each line of stdin]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// Wait for this many subscribers first
    #[arg(long, value_name = "N", value_parser = parse_subscribers, default_value = "1", allow_negative_numbers = true)]
    pub subscribers: usize,

    /// Give up a wait for subscribers or room after this long, such as 30, 500ms or 2min
    #[arg(long, value_name = "T", value_parser = parse_timeout, default_value = "never", allow_negative_numbers = true)]
    pub timeout: Duration,

    #[command(flatten)]
    pub topic: Topic,
}

#[derive(Debug, clap::Args)]
pub struct Sub {
    /// The topic's name, or its socket's path
    pub name: OsString,

    /// End after this many samples [default: never]
    #[arg(long, value_name = "N", value_parser = parse_count, allow_negative_numbers = true)]
    pub count: Option<usize>,

    /// Write no newline after a sample
    #[arg(long)]
    pub raw: bool,

    /// Write each sample to a new numbered file in this folder, and print its path
    #[arg(long, value_name = "DIR", conflicts_with = "raw")]
    pub into: Option<PathBuf>,

    /// Give up after this long without a sample, such as 30, 500ms or 2min
    #[arg(long, value_name = "T", value_parser = parse_timeout, default_value = "never", allow_negative_numbers = true)]
    pub timeout: Duration,

    #[command(flatten)]
    pub topic: Topic,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The topic")]
pub struct Topic {
    /// How many samples may wait for a subscriber [default: the topic's, or else 1024]
    #[arg(long, value_name = "N", value_parser = parse_count, allow_negative_numbers = true)]
    capacity: Option<usize>,

    /// The most that its samples take together, such as 64M or "2 GiB" [default: the topic's, or else 256M]
    #[arg(long, value_name = "B", value_parser = parse_memory, allow_hyphen_values = true)]
    memory: Option<usize>,

    /// How many earlier samples a new subscriber gets [default: the topic's, or else 0]
    #[arg(long, value_name = "N", value_parser = parse_count, allow_negative_numbers = true)]
    history: Option<usize>,

    /// Have a slow subscriber lose its oldest samples, instead of making publishers wait
    #[arg(long)]
    drop_oldest: bool,

    /// Share it with this group, by its name or id. Every member gives it
    #[arg(long, value_parser = parse_group)]
    group: Option<u32>,

    /// The existing store that keeps it, by its name or path
    #[arg(long)]
    store: Option<OsString>,
}

impl Topic {
    /// Creates the topic if need be. `end` opens one of its ends.
    pub fn open<End>(
        &self,
        name: &OsString,
        timeout: Duration,
        end: impl Fn(Channel) -> pshm::Result<End>,
    ) -> Result<End, Error> {
        let mut channel = match (&self.store, self.group) {
            (None, None) => Channel::named(name),
            (None, Some(group)) => Channel::named(name).group(group),
            (Some(store), group) => {
                let stores = group.map_or_else(Store::options, |group| Store::options().group(group));
                Channel::in_store(&stores.open(store)?, &name.to_string_lossy())
            }
        };
        channel = self.capacity.into_iter().fold(channel, Channel::capacity);
        channel = self.memory.into_iter().fold(channel, Channel::memory);
        channel = self.history.into_iter().fold(channel, Channel::history);
        channel = self.drop_oldest.then_some(true).into_iter().fold(channel, Channel::drop_oldest);
        let open = |_| Ok(end(channel.clone().open_timeout(OPENING_TURN))?);
        patiently(timeout, "any of the topic's members, which may be stopped", open).map_err(Error::of_opening)
    }
}

fn parse_count(text: &str) -> Result<usize, &'static str> {
    let count = pshm::command::unless_negative(text).and_then(pshm::command::parse_count);
    count.ok_or("give a whole number of 0 or more, such as 1000 or 1e6")
}

fn parse_subscribers(text: &str) -> Result<usize, String> {
    let count = parse_count(text).ok().filter(|&count| count < MAX_MEMBERS);
    count.ok_or_else(|| format!("give a whole number from 0 to {}", MAX_MEMBERS - 1))
}

fn parse_memory(text: &str) -> Result<usize, &'static str> {
    crate::values::parse_size(text).filter(|&bytes| bytes != 0).ok_or("give a size such as 64M or \"2 GiB\"")
}
