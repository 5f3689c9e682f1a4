//! `pshm rm`: removes stores.

use std::ffi::OsString;
use std::process::ExitCode;

use pshm::Store;

use crate::fail;
use crate::values::parse_group;

/// What to remove.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// A store's name, or its path
    #[arg(required = true, value_name = "NAME")]
    names: Vec<OsString>,

    /// Succeed where there is no such store
    #[arg(short, long)]
    force: bool,

    /// Also remove other users' stores of this group, by its name or id
    #[arg(long, value_parser = parse_group)]
    group: Option<u32>,
}

pub fn run(options: &Options) -> ExitCode {
    let stores = options.group.map_or_else(Store::options, |group| Store::options().group(group));
    let mut status = ExitCode::SUCCESS;
    for name in &options.names {
        match stores.remove(name) {
            Ok(existed) if existed || options.force => {}
            Ok(_) => status = fail(format_args!("pshm rm: there is no store {name:?}; a job needs no removing"), 1),
            Err(error) => status = fail(format_args!("pshm rm: {name:?}: {error}"), 1),
        }
    }
    status
}
