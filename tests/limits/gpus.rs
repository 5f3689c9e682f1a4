//! The limits of a partition, of the simulated GPU, and of a channel on a GPU.

use std::collections::BTreeSet;

use pshm::Error;
use pshm::gpu::{Devices, Mode, Partition, PartitionOptions};

use crate::channels::channel;
use crate::{NOW, alone, assert_fails, assert_refused, scratch_store};

fn gpus(count: usize) -> PartitionOptions {
    Partition::options().gpus((0..count).map(|gpu| gpu.to_string()))
}

#[test]
fn a_partition_has_64_gpus_and_a_task_can_have_them_all() {
    alone(|| {
        let store = scratch_store();
        assert_refused(gpus(65).open(&store, "all"), "1 to 64 different names");
        let mut task = gpus(64).open(&store, "all").unwrap().task("");
        assert_refused(task.acquire_several_by(65, NOW), "is 65, but at most 64");
        assert!(task.acquire_several_by(64, NOW).unwrap().iter().map(|token| token.gpu()).eq(0..64));
    });
}

#[test]
fn a_gpus_name_and_a_tasks_label_have_64_bytes() {
    alone(|| {
        let (store, longest, too_long) = (scratch_store(), "x".repeat(64), "x".repeat(65));
        assert_refused(Partition::options().gpus([&too_long]).open(&store, "all"), "1 to 64 bytes");
        Partition::options().gpus([&longest]).open(&store, "all").unwrap();
        let partition = Partition::options().open(&store, "all").unwrap();
        assert_eq!(partition.gpus(), [longest.as_str()]);
        for label in [&longest, &too_long] {
            let mut task = partition.task(label);
            let _token = task.acquire_by(NOW).unwrap();
            assert_eq!(partition.requests().unwrap()[0].label, longest);
        }
    });
}

#[test]
fn a_partition_has_256_tokens() {
    alone(|| {
        for (count, each) in [(1, 256), (64, 4)] {
            let (store, options) = (scratch_store(), gpus(count).mode(Mode::KFmlp));
            assert_refused(options.clone().tokens_per_gpu(each + 1).open(&store, "all"), "at most 256");
            let partition = options.tokens_per_gpu(each).open(&store, "all").unwrap();
            let mut tasks = [(); 256].map(|()| partition.task(""));
            let mut tokens = Vec::from_iter(tasks.iter_mut().map(|task| task.acquire_by(NOW).unwrap()));
            assert_eq!(BTreeSet::from_iter(tokens.iter().map(|token| (token.gpu(), token.index()))).len(), 256);
            let mut late = partition.task("");
            assert_fails!(late.acquire_by(NOW), Error::WouldBlock);
            let freed = tokens.pop().map(|token| token.gpu());
            assert_eq!(late.acquire_by(NOW).map(|token| token.gpu()).ok(), freed);
        }
    });
}

#[test]
fn a_partition_has_1024_requests_and_leases() {
    const FULL: &str = "is 1025, but at most 1024";
    alone(|| {
        let partition = gpus(2).open(&scratch_store(), "all").unwrap();
        let mut leases = Vec::from_iter((0..1023).map(|_| partition.lease(0).unwrap()));
        let [mut last, mut late] = [(); 2].map(|()| partition.task(""));
        // Each of several tokens counts.
        assert_refused(last.acquire_several_by(2, NOW), FULL);
        let _token = last.acquire_by(NOW).unwrap();
        assert_refused(late.acquire(), FULL);
        assert_refused(partition.lease(0), FULL);
        assert_eq!(partition.requests().unwrap().len(), 1024);
        leases.truncate(1021);
        assert_eq!(late.acquire_several_by(2, NOW).unwrap().len(), 2);
    });
}

#[test]
fn a_partition_counts_fewer_than_2_to_the_32_processors() {
    alone(|| {
        let store = scratch_store();
        assert_refused(gpus(1).cpus(1 << 32).open(&store, "all"), "below 2^32");
        let partition = gpus(1).cpus(u32::MAX as usize).open(&store, "all").unwrap();
        assert_eq!(partition.task("").acquire_by(NOW).unwrap().gpu(), 0);
    });
}

#[test]
fn there_are_64_simulated_gpus() {
    alone(|| {
        assert_refused(Devices::simulated(65), "1 to 64");
        assert_eq!(Devices::simulated(64).unwrap().open("63").unwrap().name(), "simulated-63");
    });
}

#[test]
#[ignore = "needs 5 GiB of free memory"]
fn a_simulated_buffer_has_4_gib() {
    const MOST: usize = 4 << 30;
    alone(|| {
        let device = Devices::simulated(1).unwrap().open("0").unwrap();
        assert_refused(device.allocate(MOST + 1), "a simulated GPU");
        let (mut buffer, mut end) = (device.allocate(MOST).unwrap(), [0; 4]);
        buffer.write(MOST - 3, b"end").unwrap();
        buffer.read(MOST - 4, &mut end).unwrap();
        assert_eq!(&end, b"\0end");
    });
}

#[test]
fn a_header_has_256_bytes() {
    alone(|| {
        let frames = channel().on_gpu(&Devices::simulated(1).unwrap().open("0").unwrap()).memory(1 << 20);
        assert_refused(frames.producer::<[[u8; 10]; 26]>(), "is 260, but at most 256");
        let (producer, worker) = (frames.producer::<[u8]>().unwrap(), frames.worker::<[u8]>().unwrap());
        assert_refused(producer.send(&[0; 257]).wait(), "is 257, but at most 256");
        [[1; 256], [2; 256]].iter().for_each(|header| producer.send(header).wait_by(NOW).unwrap());
        [1, 2].into_iter().for_each(|value| assert_eq!(*worker.recv().wait_by(NOW).unwrap(), [value; 256]));
    });
}
