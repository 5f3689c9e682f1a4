//! `pshm.h` is what cbindgen makes of the code. With `UPDATE_HEADER=1`, this test rewrites it.

use std::fs;
use std::path::Path;

#[test]
fn every_name_in_the_header_has_the_prefix() {
    for line in include_str!("../include/pshm.h").lines() {
        if let Some(name) = ["#define ", "typedef struct "].iter().find_map(|start| line.strip_prefix(start)) {
            assert!(name.to_lowercase().starts_with("pshm_"), "{line}");
        }
    }
}

#[test]
fn the_header_matches_the_code() {
    let capi = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(capi.join("cbindgen.toml")).unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src(capi.join("src/native/mod.rs")).generate();
    let (header, mut expected) = (capi.join("include/pshm.h"), Vec::new());
    bindings.unwrap().write(&mut expected);
    if std::env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&header, &expected).unwrap();
    }
    let is_current = fs::read(header).unwrap() == expected;
    assert!(is_current, "pshm.h is out of date; run `UPDATE_HEADER=1 cargo test --workspace --test header`");
}
