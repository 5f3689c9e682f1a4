//! What a witness holds after each round of kills, and whether that grows.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use nix::unistd::Pid;

use crate::common::inspect::{descriptors, field, threads};
use crate::ledger::Ledger;

/// Each with how far it may rise. None may rise with the number of kills, so a longer soak finds a smaller leak.
const RESOURCES: [(&str, usize); 8] = [
    ("heap bytes", 32 << 10),
    ("private KiB", 2048),
    ("shared KiB", 4096),
    ("mappings", 16),
    // The rank that holds a job's name has a socket, a thread and perhaps a visitor.
    ("descriptors", 3),
    ("threads", 1),
    ("files", 1),
    // Bytes of a store, or requests in a partition.
    ("taken", 4096),
];

#[derive(Default)]
pub struct History(Vec<[usize; RESOURCES.len()]>);

impl History {
    pub fn record(&mut self, witness: Pid, folder: &Path, ledger: &Ledger) {
        let process = Path::new("/proc").join(witness.to_string());
        let descriptors = descriptors(witness);
        let shared = descriptors.iter().filter(|(_, target)| target.contains("memfd:"));
        let shared = shared.filter_map(|(path, _)| fs::metadata(path).ok()).map(|file| (file.ino(), file.blocks() / 2));
        self.0.push([
            ledger.heap.load(Relaxed),
            field(&process, "RssAnon").trim_end_matches(" kB").parse().unwrap(),
            HashMap::<_, _>::from_iter(shared).values().sum::<u64>() as usize,
            fs::read_to_string(process.join("maps")).unwrap().lines().count(),
            descriptors.len(),
            threads(witness).len(),
            fs::read_dir(folder).unwrap().count(),
            ledger.taken.load(Relaxed),
        ]);
    }

    /// The readings of the second fifth of the rounds and those of the last, each in rising order.
    fn early_and_late(&self, resource: usize) -> [Vec<usize>; 2] {
        let fifth = self.0.len().div_ceil(5);
        [self.0.len() / 5, self.0.len() - fifth].map(|first| {
            let mut readings = Vec::from_iter(self.0[first..][..fifth].iter().map(|all| all[resource]));
            readings.sort();
            readings
        })
    }

    /// Work in progress comes and goes, whereas a leak lifts even the least reading above what was usual.
    pub fn growth(&self, group: &str) -> Vec<String> {
        let growth = |(resource, &(name, slack)): (usize, &(&str, usize))| {
            let [early, late] = self.early_and_late(resource);
            let (usual, least) = (early[early.len() / 2], late[0]);
            (least > usual + slack).then(|| format!("{group}: {name} grew from {usual} to at least {least}"))
        };
        RESOURCES.iter().enumerate().filter_map(growth).collect()
    }

    /// The medians.
    pub fn row(&self) -> String {
        let cell = |resource| {
            let [early, late] = self.early_and_late(resource).map(|readings| readings[readings.len() / 2]);
            format!("{:>14}", format!("{early} {late}"))
        };
        (0..RESOURCES.len()).map(cell).collect()
    }
}

pub fn heading() -> String {
    RESOURCES.map(|(name, _)| format!("{name:>14}")).concat()
}
