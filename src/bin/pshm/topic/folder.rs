//! The numbered files that `pshm sub --into` writes.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::error::Error;

pub struct Folder {
    path: PathBuf,
    last: u128,
}

impl Folder {
    /// Creates it if need be. Its numbers go on from the highest that is there.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let writable = |()| Ok(access(path, AccessFlags::W_OK)?);
        let entries = fs::create_dir_all(path).and_then(writable).and_then(|()| fs::read_dir(path));
        let entries = entries.map_err(Error::of_file("write into", path))?.flatten();
        let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u64>().ok());
        Ok(Self { path: path.into(), last: numbers.max().unwrap_or(0).into() })
    }

    /// It replaces no file, and leaves none that it could not finish.
    pub fn add(&mut self, bytes: &[u8]) -> Result<PathBuf, Error> {
        loop {
            self.last += 1;
            let path = self.path.join(format!("{:08}", self.last));
            let written = match File::create_new(&path) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => continue,
                file => file.and_then(|mut file| file.write_all(bytes).inspect_err(|_| _ = fs::remove_file(&path))),
            };
            written.map_err(Error::of_file("write", &path))?;
            return Ok(path);
        }
    }
}
