//! The GPUs that a test can have.

use std::io::Write;

use pshm::Error;
use pshm::gpu::Devices;

/// Unlike `skip`, this lets CI pass, which has no GPU.
pub fn cuda_with(gpus: usize) -> Option<Devices> {
    let reason = match Devices::cuda() {
        Ok(devices) if devices.names().len() >= gpus => return Some(devices),
        Ok(_) => format!("it needs {gpus} GPUs"),
        Err(error @ Error::NoGpu(_)) => error.to_string(),
        Err(error) => panic!("{error}"),
    };
    _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", std::thread::current().name().unwrap());
    None
}

/// The folder with `tests/mock_driver` as NVIDIA's libraries. Without one, the test is skipped.
pub fn mock_driver() -> Option<std::ffi::OsString> {
    std::env::var_os("TEST_MOCK_DRIVER").or_else(|| {
        super::skip("TEST_MOCK_DRIVER does not name a folder with the mock driver");
        None
    })
}
