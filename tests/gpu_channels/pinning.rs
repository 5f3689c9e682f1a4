//! Pinning a channel on the host.

use std::os::unix::fs::MetadataExt;

use crate::*;

fn channel_memory() -> usize {
    let links = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let mut ours =
        links.filter(|link| link.read_link().is_ok_and(|file| file.to_string_lossy().contains("pshm-channel")));
    ours.next().unwrap().metadata().unwrap().blocks() as usize * 512
}

on_each_kind! {
    fn a_pinned_channel_keeps_its_pages_until_it_is_unpinned(gpus: 1) |devices| {
        alone(devices, |_, device, _| {
            let frames = named("").memory(16 * FRAME);
            let (producer, worker) = (frames.producer::<[u8]>().unwrap(), frames.worker::<[u8]>().unwrap());
            let pinned = device.pin(&worker).unwrap();
            assert_fails!(device.pin(&producer), Error::Gpu(why) if why.contains("pinned already"));
            producer.send(&payload("frame", 6 * FRAME)).wait().unwrap();
            let (mut buffer, mut back) = (device.allocate(6 * FRAME).unwrap(), vec![0; 6 * FRAME]);
            buffer.write(0, &pinned.recv().wait().unwrap()).unwrap();
            buffer.read(0, &mut back).unwrap();
            check("frame", 6 * FRAME, &back);
            // Idle pages would have gone by then.
            std::thread::sleep(Duration::from_secs(7));
            assert!(channel_memory() >= 16 * FRAME);
            drop(pinned);
            await_that("the pages go back", || channel_memory() < 4 * FRAME);
        });
    };

    fn pages_go_back_after_a_short_pin_of_an_idle_channel(gpus: 1) |devices| {
        alone(devices, |_, device, _| {
            let worker = named("").memory(16 * FRAME).worker::<[u8]>().unwrap();
            drop(device.pin(&worker).unwrap());
            await_that("the pages go back", || channel_memory() < 4 * FRAME);
        });
    };
}
