//! `PSHM_LOG`, for programs that cannot install a tracing subscriber.

use tracing_subscriber::EnvFilter;

/// Sends the events that `PSHM_LOG` selects to standard error. Without it, nothing is printed. Later calls do nothing.
pub(crate) fn init() {
    if let Some(filter) = std::env::var("PSHM_LOG").ok().filter(|filter| !filter.is_empty()) {
        let logger = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter));
        _ = logger.with_writer(std::io::stderr).with_ansi(false).try_init();
    }
}
