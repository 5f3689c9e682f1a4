//! What the seeded property tests share.

use proptest::test_runner::{Config, RngSeed};

use crate::os::file::MemoryFile;
use crate::os::memory::Region;

pub fn seeded() -> Config {
    Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn zeroed(len: usize) -> Region {
    MemoryFile::create(b"test", len, None).unwrap().map(0, len).unwrap()
}
