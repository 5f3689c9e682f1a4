//! The library's events on stderr, as `PSHM_LOG` selects them.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

pub const VARIABLE: &str = "PSHM_LOG";
pub const DEFAULT: &str = "warn";

pub fn start() -> Result<(), String> {
    let has_colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    tracing_subscriber::fmt()
        .with_env_filter(filter()?)
        .with_writer(io::stderr)
        .with_ansi(has_colour)
        .log_internal_errors(false)
        .init();
    Ok(())
}

pub fn chosen() -> Option<OsString> {
    env::var_os(VARIABLE).filter(|filter| !filter.is_empty())
}

pub fn filter() -> Result<EnvFilter, String> {
    let text = chosen().unwrap_or(DEFAULT.into()).into_string().map_err(|_| "it is not UTF-8".to_owned());
    text.and_then(|text| EnvFilter::try_new(text).map_err(|cause| cause.to_string()))
        .map_err(|cause| format!("cannot read {VARIABLE}: {cause}; use a filter such as `debug` or `warn,pshm=trace`"))
}
