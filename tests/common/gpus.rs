//! The GPUs that a test can have.
//!
//! Names choose these tests. One that needs a driver has `cuda` in its name, and also `two_gpus` if it needs two
//! GPUs, or `mock` if it works only on the mock of the driver or on NVIDIA's stub.

use std::path::PathBuf;

use pshm::gpu::Devices;

#[track_caller]
pub fn cuda(gpus: usize) -> Devices {
    let devices = Devices::cuda().unwrap_or_else(|error| panic!("this test needs a GPU: {error}"));
    assert!(devices.names().len() >= gpus, "this test needs {gpus} GPUs, but there are only {:?}", devices.names());
    devices
}

/// The folder with `tests/mock_driver` as NVIDIA's libraries.
#[track_caller]
pub fn mock_driver() -> PathBuf {
    driver_in("TEST_MOCK_DRIVER", "a folder with the mock driver")
}

/// The library that NVIDIA gives for linking.
#[track_caller]
pub fn stub() -> PathBuf {
    driver_in("TEST_CUDA_STUB", "the toolkit's stubs/libcuda.so")
}

#[track_caller]
fn driver_in(variable: &str, what: &str) -> PathBuf {
    if !cfg!(feature = "cuda") {
        panic!("this test needs `--features cuda`");
    }
    super::needs::path_in(variable, what)
}

/// Makes a test that gives one or two real GPUs to a closure.
#[macro_export]
macro_rules! on_cuda {
    (1, $body:expr) => {
        #[test]
        #[ignore = "needs a GPU"]
        fn cuda() {
            $body(&$crate::common::gpus::cuda(1));
        }
    };
    (2, $body:expr) => {
        #[test]
        #[ignore = "needs two GPUs"]
        fn cuda_two_gpus() {
            $body(&$crate::common::gpus::cuda(2));
        }
    };
}
