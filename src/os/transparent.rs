//! Transparent huge pages for shared memory.

use std::fs;

use super::memory::Region;

/// Their size, if this process gets them by asking.
pub fn page_size() -> Option<usize> {
    let read = |name: &str| fs::read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{name}")).ok();
    let size: usize = read("hpage_pmd_size")?.trim().parse().ok()?;
    let of_size = read(&format!("hugepages-{}kB/shmem_enabled", size >> 10));
    let is_disabled_here = nix::sys::prctl::get_thp_disable().unwrap_or(false);
    (!is_disabled_here && allows(&read("shmem_enabled")?, of_size.as_deref())).then_some(size)
}

/// Asks for them in a whole mapping. `madvise` succeeds even where they are turned off.
pub fn ask_for(region: &Region) {
    // SAFETY: the pages belong to the mapping, and their contents stay as they are.
    unsafe { libc::madvise(region.pointer(0, 0).as_ptr().cast(), region.len(), libc::MADV_HUGEPAGE) };
}

/// Since Linux 6.11 each size has a setting of its own, which only `deny` overrides.
fn allows(general: &str, of_size: Option<&str>) -> bool {
    let setting = of_size.filter(|own| !own.contains("[inherit]") && !general.contains("[deny]")).unwrap_or(general);
    ["[always]", "[within_size]", "[advise]", "[force]"].iter().any(|choice| setting.contains(choice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sizes_own_setting_comes_first() {
        assert!(allows("[advise] never", None) && !allows("advise [never]", None));
        assert!(allows("[advise] never", Some("[inherit] never")) && !allows("[advise]", Some("inherit [never]")));
        assert!(allows("[never] deny", Some("[always]")) && !allows("never [deny]", Some("[always]")));
    }
}
