//! Choosing the GPU, and what is refused.

use common::inspect::{descriptors, thread_named};

use crate::*;

on_each_kind! {
    fn a_member_finds_the_channels_gpu_or_is_told_which_it_is(gpus: 2) |devices| {
        Job::new(1).run_unjoined(|| {
            let [first, second] = ["0", "1"].map(|name| devices.open(name).unwrap());
            let producer = named("").on_gpu(&second).memory(FRAME).producer::<u64>().unwrap();
            assert_eq!(named("").on_any_gpu(devices).worker::<u64>().unwrap().device(), Some(&second));
            let shows_both = |why: &str| why.contains(first.name()) && why.contains(second.name());
            assert_fails!(named("").on_gpu(&first).worker::<u64>(), Error::NoGpu(why) if shows_both(&why));
            let blind = named("").on_any_gpu(&Devices::simulated(1).unwrap());
            assert_fails!(blind.worker::<u64>(), Error::NoGpu(why) if why.contains(second.name()) && why.contains("sees only"));
            assert_fails!(named("").worker::<u64>(), Error::WrongType(why) if why.contains(second.name()));
            let mut loan = producer.loan_gpu(1).wait().unwrap();
            assert_fails!(loan.gpu(&first.stream().unwrap()), Error::Misuse(why) if why.contains("another GPU"));
        });
    };

    fn what_cannot_work_is_refused_at_once(gpus: 1) |devices| {
        alone(devices, |frames, device, stream| {
            assert_fails!(frames.clone().memory(1 << 40).producer::<u64>(), Error::NoMemory { limit, .. } if limit.contains("GPU"));
            assert_fails!(frames.producer::<[u64; 64]>(), Error::TooLarge { limit: 256, .. });
            let folder = tempfile::tempdir().unwrap();
            let store = pshm::Store::create(folder.path().join("store"), 4 << 20).unwrap();
            assert_fails!(Channel::in_store(&store, "frames").on_gpu(device).producer::<u64>(), Error::Misuse(_));

            let producer = frames.producer::<[u8]>().unwrap();
            assert_fails!(producer.loan_gpu(FRAME + 1).wait(), Error::TooLarge { limit: FRAME, .. });
            assert_fails!(producer.loan_gpu(usize::MAX).wait(), Error::TooLarge { .. });
            assert_fails!(producer.send(&[0; 257]).wait(), error @ Error::TooLarge { .. } if error.to_string().contains("header"));
            let [mut short, mut long] = [10, 11].map(|len| producer.loan_gpu(len).wait().unwrap());
            assert_eq!(short.len(), 256);
            let mut bytes = short.gpu(stream).unwrap();
            assert_fails!(bytes.write(9, b"ab"), Error::OutOfRange { size: 10, .. });
            assert_fails!(bytes.read(usize::MAX, &mut [0; 2]), Error::OutOfRange { .. });
            assert_fails!(bytes.copy_from(&long.gpu(stream).unwrap()), Error::OutOfRange { .. });
            assert_fails!(long.gpu(&device.stream().unwrap()).unwrap().copy_from(&bytes), Error::Misuse(_));
            assert_fails!(device.pin(&producer), Error::Misuse(_));

            let host = named("host").producer::<u64>().unwrap();
            assert_fails!(named("host").on_gpu(device).worker::<u64>(), Error::WrongType(why) if why.contains("host"));
            assert_fails!(host.loan_gpu(1).wait(), Error::Misuse(_));
            assert_fails!(host.loan().wait().unwrap().gpu(stream), Error::Misuse(_));
            assert_eq!((host.device(), host.loan().wait().unwrap().gpu_len()), (None, 0));
        });
    };

    fn the_pool_and_the_thread_go_with_the_last_end(gpus: 1) |devices| {
        alone(devices, |frames, _, stream| {
            let use_once = || {
                let producer = frames.producer().unwrap();
                send_frame(&producer, stream, FRAME, 1, Duration::ZERO);
                assert_eq!(*frames.worker::<u64>().unwrap().recv().wait().unwrap(), 1);
            };
            use_once();
            let before = descriptors("self").len();
            (0..20).for_each(|_| use_once());
            assert_eq!(descriptors("self").len(), before);
            await_that("the thread has gone", || thread_named("self", "pshm-gpu").is_none());
        });
    };
}

#[test]
#[ignore = "needs two GPUs"]
fn members_may_see_the_gpus_in_any_order_cuda_two_gpus() {
    let devices = common::gpus::cuda(2);
    let job = Job::new(2);
    let producer = job.clone().program(|| {
        let device = devices.open("0").unwrap();
        let producer = named("").on_gpu(&device).memory(FRAME).producer().unwrap();
        send_frame(&producer, &device.stream().unwrap(), FRAME, 7, KERNEL);
        say("sent");
        hear();
    });
    let worker = job.program(|| {
        let worker = named("").on_any_gpu(&devices).worker::<u64>().unwrap();
        let device = worker.device().unwrap();
        assert_eq!(device.ordinal(), devices.names().len() - 1);
        assert!(is_filled(&worker.recv().wait().unwrap().gpu(&device.stream().unwrap()).unwrap(), FRAME, 7));
    });
    let mut producer = producer.rank(0).spawn();
    producer.expect_line("sent");
    let reversed = Vec::from_iter(devices.names().iter().rev().cloned()).join(",");
    worker.rank(1).env("CUDA_VISIBLE_DEVICES", reversed).spawn().expect_exit(0);
}

#[cfg(feature = "cli")]
#[test]
fn inspect_names_the_gpu() {
    alone(&Devices::simulated(1).unwrap(), |frames, _, _| {
        let producer = frames.producer::<u64>().unwrap();
        let _loan = producer.loan_gpu(FRAME).wait().unwrap();
        let mut inspect = std::process::Command::new(env!("CARGO_BIN_EXE_pshm"));
        let output = inspect.args(["inspect", "--json", &variable::<String>("PSHM_JOB").unwrap()]).output().unwrap();
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(report["gpu"] == "simulated-0" && report["live_bytes"] == FRAME, "{report}");
    });
}
