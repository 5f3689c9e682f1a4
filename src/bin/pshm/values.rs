//! The parsers of values that several subcommands take.

use std::time::Duration;

use nix::unistd::Group;

pub fn parse_group(text: &str) -> Result<u32, &'static str> {
    let by_name = || Group::from_name(text).ok().flatten().map(|group| group.gid.as_raw());
    text.parse().ok().or_else(by_name).ok_or("give a group's name or id")
}

pub fn parse_size(text: &str) -> Option<usize> {
    pshm::command::parse_bytes(pshm::command::unless_negative(text)?, 1)
}

pub fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    pshm::command::parse_duration(text).ok_or("give a time of 0 or more, such as 30, 500ms or 2min")
}
