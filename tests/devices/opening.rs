//! Finding GPUs, or saying why there are none; and the kernel.

use std::time::{Duration, Instant};

use crate::*;

on_each_kind! {
    fn a_kernel_takes_its_time(ranks: 1, gpus: 1) |_, gpus| {
        for spins in [false, true] {
            gpus[0].set_spinning(spins);
            let start = Instant::now();
            // A GPU's timer may tick in whole microseconds.
            let took = gpus[0].run_kernel(Duration::from_millis(21)).unwrap();
            assert!(took.min(start.elapsed()) >= Duration::from_millis(20), "{took:?}");
        }
        assert_fails!(gpus[0].run_kernel(Duration::MAX), Error::Setting { .. });
    };
}

#[test]
fn simulated_gpus_say_so_and_open_by_name_or_ordinal() {
    let devices = Devices::simulated(3).unwrap();
    assert!(devices.is_simulated());
    assert_eq!(devices.names(), ["simulated-0", "simulated-1", "simulated-2"]);
    let [first, second, third] = ["simulated-0", "1", "simulated-2"].map(|name| devices.open(name).unwrap());
    assert_eq!((second.name(), third.ordinal()), ("simulated-1", 2));
    assert_eq!((first.enable_peer_access(&second), first.enable_peer_access(&third)), (Ok(true), Ok(false)));
    for name in ["3", "simulated-3", "", "-1"] {
        assert_fails!(devices.open(name), Error::NoGpu(why) if why.contains("simulated-2"));
    }
    for count in [0, 65] {
        assert_fails!(Devices::simulated(count), Error::Setting { .. });
    }
}

#[test]
fn no_gpu_is_an_error_that_says_why() {
    Job::new(1).env("CUDA_VISIBLE_DEVICES", "-1").run(|_| {
        let cause = if cfg!(feature = "cuda") { "NVIDIA's driver" } else { "--features cuda" };
        assert_fails!(Devices::cuda(), Error::NoGpu(why) if why.contains(cause));
    });
}

/// The stub that NVIDIA gives for linking has every symbol of the driver, and answers each call with error 34.
#[test]
#[ignore = "needs NVIDIA's stub library in TEST_CUDA_STUB"]
fn every_call_is_found_in_nvidias_stub_cuda_mock() {
    let stub = gpus::stub();
    let program = Job::new(1).program(|| assert_fails!(Devices::cuda(), Error::NoGpu(why) if why.contains("error 34")));
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(stub, folder.path().join("libcuda.so.1")).unwrap();
    program.rank(0).env("LD_LIBRARY_PATH", folder.path()).spawn().expect_exit(0);
}
