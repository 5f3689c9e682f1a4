//! Reading settings from variables.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use crate::{Error, Result};

/// Looks a variable up. One that is set to nothing counts as not set.
pub struct Environment<F>(pub F);

impl<F: Fn(&str) -> Option<OsString>> Environment<F> {
    pub fn text(&self, name: &str) -> Option<OsString> {
        self.0(name).filter(|value| !value.as_bytes().trim_ascii().is_empty())
    }

    /// What has been chosen already, or else the variable.
    pub fn read<T>(
        &self,
        chosen: Option<T>,
        name: &'static str,
        expected: &'static str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.text(name).filter(|_| chosen.is_none()) else { return Ok(chosen) };
        value.to_str().and_then(parse).map(Some).ok_or_else(|| Error::setting(name, value, expected))
    }

    pub fn index(&self, chosen: Option<usize>, name: &'static str) -> Result<Option<usize>> {
        self.read(chosen, name, "a whole number, 0 or more", |text| text.trim().parse().ok())
    }
}
