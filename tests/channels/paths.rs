//! Names that are paths, and containers.

use std::os::unix::fs::FileTypeExt;

use crate::common::needs;
use crate::*;

#[test]
fn the_next_opener_clears_away_the_socket_of_the_killed() {
    let (member, site) = (puppet(channel), Site::at("channel"));
    site.start(&member, "producer").kill();
    assert!(fs::metadata(&site.name).unwrap().file_type().is_socket());
    site.start(&member, "publisher, leave");
    assert_eq!(site.files(), 0);
}

#[test]
fn a_path_may_be_long_or_a_folder() {
    let (member, deep) = (puppet(channel), ["long"; 100].join("/"));
    for path in [format!("{deep}/{}", "n".repeat(80)), format!("{deep}/"), deep.clone()] {
        let site = Site::at(&path);
        let folder = site.folder.path().join(&deep);
        fs::create_dir_all(&folder).unwrap();
        let (mut producer, mut worker) = (site.start(&member, "producer, send 7"), site.start(&member, "worker"));
        assert_eq!(worker.ask("try"), "7");
        producer.must("leave");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        worker.must("leave");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}

#[test]
fn a_relative_path_stays_what_it_was_at_opening() {
    alone(|| {
        std::env::set_current_dir(folder()).unwrap();
        let producer = Channel::named("./queue").producer::<u64>().unwrap();
        std::env::set_current_dir("/").unwrap();
        producer.send(&7).now();
        assert_eq!(*Channel::named(folder().join("queue")).worker::<u64>().unwrap().recv().now(), 7);
        drop(producer);
        assert_eq!(fs::read_dir(folder()).unwrap().count(), 0);
    });
}

#[test]
fn a_file_at_the_path_is_left_alone_and_a_folder_is_not_made() {
    alone(|| {
        let path = folder().join("file");
        fs::write(&path, "mine").unwrap();
        assert_says(Channel::named(&path).publisher::<u8>(), &["a file is there"]);
        assert_eq!(fs::read(&path).unwrap(), b"mine");
        let nowhere = Channel::named(folder().join("missing/channel"));
        assert_fails!(nowhere.publisher::<u8>(), Error::Os { errno: libc::ENOENT, .. });
        let too_long = Channel::named(folder().join("n".repeat(200)));
        assert_fails!(too_long.publisher::<u8>(), Error::Os { errno: libc::ENAMETOOLONG, .. });
    });
}

#[test]
fn members_of_a_removed_socket_leave_its_successor_alone() {
    let (member, site) = (puppet(channel), Site::at("channel"));
    let mut old = site.start(&member, "publisher");
    fs::remove_file(&site.name).unwrap();
    let _new = site.start(&member, "producer, send 7");
    old.must("leave");
    assert_eq!(site.start(&member, "worker").ask("try"), "7");
}

#[test]
#[ignore = "needs root, for namespaces"]
fn members_that_are_all_pid_1_without_dev_shm_share_only_a_folder() {
    let member = puppet(|| {
        assert!(std::process::id() == 1 && !fs::exists("/dev/shm").unwrap());
        channel()
    });
    // Their clocks are days apart, too.
    let apart = |offset| {
        let namespaces = ["unshare", "--pid", "--ipc", "--net", "--mount-proc", "--time", "--monotonic", offset];
        [&namespaces[..], &["--kill-child", "sh", "-c", "mount -t tmpfs none /dev && exec \"$@\"", "sh"]].concat()
    };
    needs::prefix(&apart("0"));
    let site = Site::at("channel");
    let start = |offset, orders| site.launch(&member).prefix(apart(offset)).spawn().after(orders);
    let mut victim = start("0", "worker");
    let mut producer = start("900000", "producer, send 7");
    victim.must("hold 0");
    let mut heir = start("300000", "worker");
    assert_eq!([heir.ask("try"), producer.ask("receivers")], ["none", "2"]);
    victim.kill();
    heir.must("hold 1");
    producer.must("leave");
    heir.must("leave");
    assert_eq!(site.files(), 0);
}

#[test]
#[ignore = "needs root, for namespaces"]
fn without_proc_opening_says_so() {
    let member = program(|| assert_says(channel().publisher::<u8>(), &["/proc"]));
    let prefix = ["unshare", "--mount", "sh", "-c", "mount -t tmpfs none /proc && exec \"$@\"", "sh"];
    needs::prefix(&prefix);
    for site in Site::both() {
        site.launch(&member).prefix(prefix).spawn().expect_exit(0);
        assert_eq!(site.files(), 0);
    }
}
