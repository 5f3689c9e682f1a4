//! The command line.

use std::ffi::OsString;

use clap::builder::NonEmptyStringValueParser;

const MAX_RANKS: usize = 1024;

/// What to start, and how.
#[derive(Debug, Default, clap::Args)]
pub struct Options {
    /// The number of ranks, 1 to 1024 (also -np N)
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks, allow_negative_numbers = true)]
    pub ranks: usize,

    /// The job's name or path [default: a new name for each launch]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub job: Option<String>,

    /// Pin rank r to the r-th allowed CPU, wrapping around
    #[arg(long)]
    pub pin: bool,

    /// Start each line of output with "[rank] "
    #[arg(long)]
    pub tag: bool,

    /// Let the other ranks run when one fails
    #[arg(long)]
    pub keep_going: bool,

    /// Start a failed rank again, up to N times in all, and count its restarts in PSHM_RESTART
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = parse_restarts, allow_negative_numbers = true)]
    pub restart: u32,

    /// The program and its arguments, passed on as they are
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

pub fn parse_ranks(text: &str) -> Result<usize, String> {
    match text.parse() {
        Ok(ranks @ 1..=MAX_RANKS) => Ok(ranks),
        _ => Err(format!("the number of ranks must be 1 to {MAX_RANKS}")),
    }
}

fn parse_restarts(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| format!("the number of restarts must be 0 to {}", u32::MAX))
}

/// Rewrites mpirun's `-np` among the options of `pshm run`, which clap would read as `-n p`.
pub fn accept_np(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if arguments.get(1).is_some_and(|subcommand| subcommand == "run") {
        let mut rest = arguments.iter_mut().skip(2);
        while let Some(argument) = rest.next() {
            if argument == "-np" {
                *argument = "-n".into();
            }
            match argument.as_encoded_bytes() {
                b"-n" | b"--ranks" | b"--job" | b"--restart" => _ = rest.next(),
                b"--" => break,
                [b'-', ..] => {}
                _ => break,
            }
        }
    }
    arguments
}
