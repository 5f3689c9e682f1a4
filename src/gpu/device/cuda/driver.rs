//! The part of NVIDIA's driver API that pshm calls, as `cuda.h` declares it, loaded at run time.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;

use crate::gpu::device::backend::RawHandle;
use crate::{Error, Result};

const LIBRARY: &str = "libcuda.so.1";

/// `CUresult`.
pub type Status = c_uint;
pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const DEINITIALIZED: Status = 4;
pub const NOT_READY: Status = 600;
pub const PEER_ACCESS_ALREADY_ENABLED: Status = 704;
pub const TOO_MANY_PEERS: Status = 711;

pub const ATTRIBUTE_MULTIPROCESSOR_COUNT: c_uint = 16;
pub const ATTRIBUTE_L2_CACHE_SIZE: c_uint = 38;
pub const CAPTURE_MODE_RELAXED: c_uint = 2;
pub const EVENT_DEFAULT: c_uint = 0;
pub const EVENT_BLOCKING_SYNC: c_uint = 1;
pub const EVENT_DISABLE_TIMING: c_uint = 2;
pub const GRANULARITY_MINIMUM: c_uint = 0;
pub const HANDLE_POSIX_DESCRIPTOR: c_uint = 1;
pub const HOST_REGISTER_PORTABLE: c_uint = 1;
pub const IPC_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const STREAM_LEGACY: Handle = Handle(1);
/// The calling thread's own stream in the current context.
pub const STREAM_PER_THREAD: Handle = Handle(2);

/// `CUdeviceptr`.
pub type Address = u64;

/// The pointer that stands for a context, stream, event, module or function. Any thread may use it.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct Handle(pub usize);

/// `CUipcMemHandle`, which is passed by value.
#[repr(C)]
pub struct IpcMemHandle(pub RawHandle);

/// `CUmemLocation`.
#[repr(C)]
struct Location {
    kind: c_uint,
    device: c_int,
}

/// `CUmemAllocationProp`.
#[repr(C)]
pub struct Properties {
    kind: c_uint,
    handle_types: c_uint,
    location: Location,
    for_windows: usize,
    flags: [u8; 8],
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub struct Access {
    location: Location,
    flags: c_uint,
}

const ALLOCATION_PINNED: c_uint = 1;
const LOCATION_DEVICE: c_uint = 1;
const ACCESS_READ_WRITE: c_uint = 3;

impl Properties {
    pub fn on(device: c_int) -> Self {
        let location = Location { kind: LOCATION_DEVICE, device };
        Self { kind: ALLOCATION_PINNED, handle_types: HANDLE_POSIX_DESCRIPTOR, location, for_windows: 0, flags: [0; 8] }
    }
}

impl Access {
    pub fn for_all_use(device: c_int) -> Self {
        Self { location: Location { kind: LOCATION_DEVICE, device }, flags: ACCESS_READ_WRITE }
    }
}

macro_rules! driver_calls {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        pub struct Driver {
            $(pub $name: unsafe extern "C" fn($($argument: $type),*) -> Status,)*
            _library: Library,
        }

        impl Driver {
            fn find_calls(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: each type is the one that `cuda.h` declares, and the library is kept beside the pointers.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library }) }
            }
        }
    };
}

// Where `cuda.h` renames a call to `_v2`, the plain symbol is an older call, often with 32-bit sizes.
driver_calls! {
    fn cuInit(flags: c_uint);
    fn cuGetErrorString(error: Status, text: *mut *const c_char);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut c_int, ordinal: c_int);
    fn cuDeviceGetUuid(uuid: *mut [u8; 16], device: c_int);
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: c_int);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
    fn cuDeviceCanAccessPeer(can: *mut c_int, device: c_int, peer: c_int);
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    fn cuDevicePrimaryCtxRelease_v2(device: c_int);
    fn cuCtxPushCurrent_v2(context: Handle);
    fn cuCtxPopCurrent_v2(context: *mut Handle);
    fn cuCtxEnablePeerAccess(peer: Handle, flags: c_uint);
    fn cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
    fn cuStreamCreate(stream: *mut Handle, flags: c_uint);
    fn cuStreamGetCtx(stream: Handle, context: *mut Handle);
    fn cuStreamSynchronize(stream: Handle);
    fn cuStreamDestroy_v2(stream: Handle);
    fn cuEventCreate(event: *mut Handle, flags: c_uint);
    fn cuEventRecord(event: Handle, stream: Handle);
    fn cuEventQuery(event: Handle);
    fn cuEventSynchronize(event: Handle);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
    fn cuEventDestroy_v2(event: Handle);
    fn cuMemAlloc_v2(address: *mut Address, len: usize);
    fn cuMemFree_v2(address: Address);
    fn cuMemGetAddressRange_v2(base: *mut Address, len: *mut usize, address: Address);
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemGetAllocationGranularity(granularity: *mut usize, properties: *const Properties, option: c_uint);
    fn cuMemCreate(handle: *mut u64, len: usize, properties: *const Properties, flags: u64);
    fn cuMemRelease(handle: u64);
    fn cuMemExportToShareableHandle(exported: *mut c_void, handle: u64, kind: c_uint, flags: u64);
    fn cuMemImportFromShareableHandle(handle: *mut u64, exported: *mut c_void, kind: c_uint);
    fn cuMemAddressReserve(address: *mut Address, len: usize, align: usize, wanted: Address, flags: u64);
    fn cuMemAddressFree(address: Address, len: usize);
    fn cuMemMap(address: Address, len: usize, offset: usize, handle: u64, flags: u64);
    fn cuMemUnmap(address: Address, len: usize);
    fn cuMemSetAccess(address: Address, len: usize, access: *const Access, count: usize);
    fn cuMemsetD8Async(to: Address, value: u8, len: usize, stream: Handle);
    fn cuMemcpyHtoDAsync_v2(to: Address, from: *const c_void, len: usize, stream: Handle);
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: Address, len: usize, stream: Handle);
    fn cuMemcpyDtoDAsync_v2(to: Address, from: Address, len: usize, stream: Handle);
    fn cuMemcpyPeerAsync(to: Address, owner: Handle, from: Address, peer: Handle, len: usize, stream: Handle);
    fn cuMemHostRegister_v2(start: *mut c_void, len: usize, flags: c_uint);
    fn cuMemHostUnregister(start: *mut c_void);
    fn cuIpcGetMemHandle(handle: *mut IpcMemHandle, address: Address);
    fn cuIpcOpenMemHandle_v2(address: *mut Address, handle: IpcMemHandle, flags: c_uint);
    fn cuIpcCloseMemHandle(address: Address);
    fn cuModuleLoadData(module: *mut Handle, image: *const c_void);
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    fn cuModuleUnload(module: Handle);
    fn cuLaunchKernel(
        function: Handle,
        grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared_bytes: c_uint, stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
}

impl Driver {
    /// Loads and starts it once. It is never unloaded, since it runs threads of its own.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
        DRIVER.get_or_init(Self::load).as_ref().map_err(|why| Error::NoGpu(why.as_str().into()))
    }

    fn load() -> Result<Self, String> {
        if cfg!(all(target_env = "musl", target_feature = "crt-static")) {
            return Err("a static musl program cannot load NVIDIA's driver; build pshm for a target with glibc".into());
        }
        // SAFETY: NVIDIA's library is made to be loaded at run time.
        let library = unsafe { Library::new(LIBRARY) }.map_err(|error| {
            format!("NVIDIA's driver cannot be loaded ({error}); install it, or start the container with its GPUs")
        })?;
        let driver = Self::find_calls(library)
            .map_err(|error| format!("NVIDIA's driver is too old ({error}); install one for CUDA 11.4 or later"))?;
        // SAFETY: it takes no pointer.
        let status = unsafe { (driver.cuInit)(0) };
        if status != SUCCESS {
            let cause = driver.describe(status);
            std::mem::forget(driver);
            return Err(format!("NVIDIA's driver did not start: {cause}; check nvidia-smi and CUDA_VISIBLE_DEVICES"));
        }
        Ok(driver)
    }

    pub fn check(&self, call: &str, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        Err(Error::Gpu(format!("{call} failed: {}; {}", self.describe(status), remedy(status)).into()))
    }

    fn describe(&self, status: Status) -> String {
        let mut text = ptr::null();
        // SAFETY: the driver leaves null in `text`, or a string that lives as long as it does.
        let text = unsafe {
            (self.cuGetErrorString)(status, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        format!("{} (CUDA error {status})", text.to_string_lossy())
    }
}

/// By the numbers of `CUresult`.
fn remedy(status: Status) -> &'static str {
    match status {
        INVALID_VALUE => "the driver refuses this memory or handle, so check where it came from",
        OUT_OF_MEMORY => "ask for less, or free some of the GPU's memory",
        46 => "another process has the GPU in exclusive mode, so wait for it or choose another",
        201 | 709 => "the program has reset the device, so open it again",
        218 | 221 | 222 => "the driver cannot compile pshm's kernel, so install all of it, or a later one",
        400 => "the handle or stream is not valid here, so its owner must keep it, on this GPU",
        700 | 702 | 710 | 714..=719 => {
            "an earlier kernel has failed, so find it with compute-sanitizer, and restart the process"
        }
        712 => "a part of the region is pinned already, so pin it once",
        800 | 801 => "this GPU, driver or container does not allow that",
        900..=908 => "the stream is being captured into a graph, so hand samples over outside the capture",
        _ => "see what nvidia-smi says of the GPU",
    }
}

/// Calls the driver, and turns its status into a result that names the call.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.check(stringify!($name), ($driver.$name)($($argument),*))
    };
}
pub(super) use call;
