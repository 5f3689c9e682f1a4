//! `pshm rm`.

#![cfg(feature = "cli")]

use std::path::Path;
use std::process::Command;

use pshm::Store;

fn rm(flags: &[&str], paths: &[&Path]) -> (Option<i32>, String) {
    let output = Command::new("timeout")
        .args(["60", env!("CARGO_BIN_EXE_pshm"), "rm"])
        .args(flags)
        .args(paths)
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn it_removes_stores_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let [path, notes] = ["a store", "notes"].map(|name| folder.path().join(name));
    let value = Store::create(&path, 100).unwrap().object("value", || 7u8).unwrap();
    std::fs::write(&notes, "not a store at all").unwrap();

    let (status, errors) = rm(&[], &[&notes, &path]);
    assert!(status == Some(1) && errors.contains("not a store"), "{errors}");
    assert!(notes.exists() && !path.exists());
    assert_eq!(value.get(), Ok(7));

    let (status, errors) = rm(&[], &[&path]);
    assert!(status == Some(1) && errors.contains("there is no store"), "{errors}");
    assert_eq!(rm(&["-f"], &[&path]), (Some(0), String::new()));
}
