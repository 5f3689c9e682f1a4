//! The sizes of the processor's caches, as the kernel reports them.

use std::fs;
use std::path::Path;

/// Sizes in bytes. Virtual machines and some Arm boards report none.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Caches {
    pub level_2: Option<usize>,
    pub level_3: Option<usize>,
}

impl Caches {
    /// Those of the processor that this thread runs on.
    pub fn here() -> Self {
        Self::read(format!("/sys/devices/system/cpu/cpu{}/cache", super::thread::current_cpu()).as_ref())
    }

    fn read(folder: &Path) -> Self {
        let field = |index: usize, name: &str| fs::read_to_string(folder.join(format!("index{index}/{name}"))).ok();
        let levels: Vec<_> = (0..).map_while(|index| field(index, "level")).collect();
        let size_at = |level: &str| {
            let holds_data = |index: usize| field(index, "type").is_some_and(|kind| kind.trim() != "Instruction");
            let index = (0..levels.len()).find(|&index| levels[index].trim() == level && holds_data(index))?;
            let kib: u32 = field(index, "size")?.trim().strip_suffix('K')?.parse().ok()?;
            (kib != 0).then_some((kib as usize) << 10)
        };
        Self { level_2: size_at("2"), level_3: size_at("3") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instruction_caches_and_missing_sizes_are_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(Caches::read(folder.path()), Caches::default());
        let caches =
            [["1", "Data", "48K"], ["2", "Instruction", "64K"], ["2", "Unified", "1280K"], ["3", "Unified", ""]];
        for (index, fields) in caches.into_iter().enumerate() {
            let cache = folder.path().join(format!("index{index}"));
            fs::create_dir(&cache).unwrap();
            for (name, text) in ["level", "type", "size"].into_iter().zip(fields) {
                fs::write(cache.join(name), format!("{text}\n")).unwrap();
            }
        }
        assert_eq!(Caches::read(folder.path()), Caches { level_2: Some(1280 << 10), level_3: None });
    }
}
