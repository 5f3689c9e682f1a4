//! What the job costs in memory.

use pshm::Endpoint;

use super::error::Result;
use super::usage;

/// In bytes.
pub struct Memory {
    pub segment: u64,
    pub page_tables: u64,
}

/// A collective. `None` if `/proc` does not tell.
pub fn of_job(endpoint: &Endpoint) -> Result<Option<Memory>> {
    const UNKNOWN: u64 = u64::MAX;
    let page_tables = endpoint.exchange(&usage::page_table_bytes().unwrap_or(UNKNOWN))?;
    let page_tables = (!page_tables.contains(&UNKNOWN)).then(|| page_tables.iter().sum());
    Ok(usage::segment_bytes().zip(page_tables).map(|(segment, page_tables)| Memory { segment, page_tables }))
}
