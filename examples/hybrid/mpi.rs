//! The few MPI calls that the example needs, from Open MPI or MPICH. The library is loaded at run
//! time, so building needs none. A real runtime would link it, or use the `mpi` crate.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
/// A pointer in Open MPI and an `int` in MPICH. Either travels in one register.
type Handle = usize;
/// Room for either's `MPI_Status`.
type Status = [u64; 4];
pub type Message = [u32; 3];

const MESSAGE_LEN: c_int = size_of::<Message>() as c_int;
const TAG: c_int = 0;
const SEND_BUFFER: usize = 1 << 20;

pub struct Mpi {
    /// MPI's threads and exit handlers outlive `MPI_Finalize`, so it stays loaded.
    library: ManuallyDrop<Library>,
    world: Handle,
    byte: Handle,
}

/// Calls a function whose C signature the arguments' types spell out.
macro_rules! call {
    ($mpi:expr, $name:ident($($value:expr => $type:ty),*)) => {
        match $mpi.library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes())?($($value),*) {
            0 => Result::Ok(()),
            code => Err(format!("{} returned {code}", stringify!($name)).into()),
        }
    };
}

impl Mpi {
    pub fn start(path: &str) -> Result<Self> {
        // SAFETY: the user names an MPI library, whose initialisers are sound to run.
        let library = ManuallyDrop::new(unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) }?);
        // SAFETY: only the symbol's address is used.
        let address = |name: &[u8]| unsafe { library.get::<*mut c_void>(name) }.map(|found| found.into_raw() as Handle);
        let (world, byte) = match address(b"ompi_mpi_comm_world") {
            Ok(world) => (world, address(b"ompi_mpi_byte")?),
            Err(_) => (0x4400_0000, 0x4c00_010d),
        };
        let mpi = Self { library, world, byte };
        let buffer = vec![0u8; SEND_BUFFER].leak();
        // SAFETY: MPI_Init accepts null, and the buffer is MPI's for ever.
        unsafe {
            call!(mpi, MPI_Init(null_mut() => *mut c_int, null_mut() => *mut c_void))?;
            call!(mpi, MPI_Buffer_attach(buffer.as_mut_ptr() => *mut u8, SEND_BUFFER as c_int => c_int))?;
        }
        Ok(mpi)
    }

    pub fn all_gather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let (len, mut size) = (c_int::try_from(mine.len())?, 0);
        // SAFETY: it writes one int.
        unsafe { call!(self, MPI_Comm_size(self.world => Handle, &mut size => *mut c_int)) }?;
        let mut all = vec![0; mine.len() * size as usize];
        // SAFETY: `all` has room for `len` bytes from each rank.
        unsafe {
            call!(self, MPI_Allgather(mine.as_ptr() => *const u8, len => c_int, self.byte => Handle,
                all.as_mut_ptr() => *mut u8, len => c_int, self.byte => Handle, self.world => Handle))
        }?;
        Ok(all)
    }

    /// Buffered, so that it never waits for the receiver.
    pub fn send(&self, to: usize, message: Message) -> Result<()> {
        // SAFETY: it copies the message before it returns.
        unsafe {
            call!(self, MPI_Bsend(&message => *const Message, MESSAGE_LEN => c_int, self.byte => Handle,
                to as c_int => c_int, TAG => c_int, self.world => Handle))
        }
    }

    pub fn try_receive(&self, from: usize) -> Result<Option<Message>> {
        let (mut has_arrived, mut message, mut status) = (0, Message::default(), Status::default());
        // SAFETY: each pointer is to a local that is large enough for what the call writes.
        unsafe {
            call!(self, MPI_Iprobe(from as c_int => c_int, TAG => c_int, self.world => Handle,
                &mut has_arrived => *mut c_int, &mut status => *mut Status))?;
            if has_arrived == 0 {
                return Ok(None);
            }
            call!(self, MPI_Recv(&mut message => *mut Message, MESSAGE_LEN => c_int, self.byte => Handle,
                from as c_int => c_int, TAG => c_int, self.world => Handle, &mut status => *mut Status))?;
        }
        Ok(Some(message))
    }

    pub fn finish(self) -> Result<()> {
        // SAFETY: no call can follow, since this consumes `self`.
        unsafe {
            call!(self, MPI_Barrier(self.world => Handle))?;
            call!(self, MPI_Finalize())
        }
    }
}
