//! A GPU made of host memory and waiting. Each allocation is a memfd, so that it can be lent.

mod queue;

use std::any::Any;
use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::fstat;
use nix::sys::uio::{pread, pwrite};
use nix::unistd::ftruncate;

use super::backend::{Gpu, MIXED, Memory, Queue, RawHandle, Wait, check_pinnable};
use crate::os::Context;
use crate::os::descriptor::{Descriptor, InChild};
use crate::os::fork::PerProcess;
use crate::os::limits::{check_file_size, check_memory};
use crate::{Error, Result};

/// About what PCIe 3.0 x8 carries.
const BYTES_PER_NANOSECOND: usize = 8;
const LARGEST_BUFFER: usize = 4 << 30;
/// As on an H100.
const POOL_STEP: usize = 2 << 20;
/// A copy between two buffers passes through this much of the heap.
const STAGE: usize = 256 << 10;

/// Pinning locks no page here, but is refused where CUDA would refuse it.
static PINNED: PerProcess<Vec<Range<usize>>> = PerProcess::new();

pub struct Simulated {
    pub ordinal: usize,
}

impl Gpu for Simulated {
    fn alloc(&self, len: usize, _: Wait) -> Result<Box<dyn Memory>> {
        Ok(Box::new(Allocation(create_file(len, InChild::Kept)?.into())))
    }

    fn import(&self, handle: &RawHandle, len: usize) -> Result<Box<dyn Memory>> {
        let [process, descriptor, device, inode, ..]: [u64; 8] = bytemuck::cast(*handle);
        // The descriptor may have been reused, before or while it is opened.
        let is_lent = |found: fs::Metadata| (found.dev(), found.ino(), found.len()) == (device, inode, len as u64);
        // A main thread that has ended shows no descriptors.
        let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
        let mut paths = threads.map(|thread| thread.path().join(format!("fd/{descriptor}")));
        if let Some(path) = paths.find(|path| fs::metadata(path).is_ok_and(is_lent)) {
            let open = || File::options().read(true).write(true).open(path).map(File::into);
            let file = Descriptor::new(InChild::Kept, open).to("import a simulated buffer")?;
            if fstat(file.get()?).is_ok_and(|found| (found.st_dev, found.st_ino) == (device, inode)) {
                return Ok(Box::new(Allocation(file.into())));
            }
        }
        Err(Error::Gpu("the handle names no simulated buffer; its owner must keep it, and be this user's".into()))
    }

    fn create_pool(&self, len: usize) -> Result<(Descriptor, Box<dyn Memory>)> {
        let pool = create_file(len.next_multiple_of(POOL_STEP), InChild::Closed)?;
        self.import_pool(&pool, len).map(|memory| (pool, memory))
    }

    fn import_pool(&self, pool: &Descriptor, _: usize) -> Result<Box<dyn Memory>> {
        let pool = pool.get()?;
        let file = Descriptor::new(InChild::Closed, || pool.try_clone_to_owned()).to("import a simulated pool")?;
        Ok(Box::new(Allocation(file.into())))
    }

    fn queue(&self, raw: Option<usize>) -> Result<Box<dyn Queue>> {
        match raw {
            Some(_) => Err(Error::Misuse("a simulated GPU has no CUDA streams; let pshm make the stream")),
            None => Ok(Box::new(queue::Thread::start()?)),
        }
    }

    fn enable_peer_access(&self, peer: &dyn Gpu) -> Result<bool> {
        Ok((peer as &dyn Any).downcast_ref::<Self>().is_some_and(|peer| peer.ordinal / 2 == self.ordinal / 2))
    }

    fn pin(&self, start: *mut u8, len: usize) -> Result<()> {
        check_pinnable(start, len)?;
        let (mut pinned, start) = (PINNED.lock(), start.addr());
        if pinned.iter().any(|range| range.start < start + len && start < range.end) {
            return Err(Error::Gpu("a part of the region is pinned already for a simulated GPU; pin it once".into()));
        }
        pinned.push(start..start + len);
        Ok(())
    }

    fn unpin(&self, start: *mut u8) -> Result<()> {
        PINNED.lock().retain(|range| range.start != start.addr());
        Ok(())
    }

    fn run_kernel(&self, time: Duration, wait: Wait) -> Result<Duration> {
        let start = Instant::now();
        pass(start, time, wait);
        Ok(start.elapsed())
    }
}

fn create_file(len: usize, in_child: InChild) -> Result<Descriptor> {
    if len > LARGEST_BUFFER {
        return Err(Error::NoMemory { needed: len as u64, free: LARGEST_BUFFER as u64, limit: "a simulated GPU" });
    }
    check_file_size(len).and(check_memory(len))?;
    let file = Descriptor::new(in_child, || memfd_create("pshm-simulated-gpu", MFdFlags::MFD_CLOEXEC));
    let file = file.to("make a simulated buffer")?;
    ftruncate(file.get()?, len as libc::off_t).to("size a simulated buffer").map(|()| file)
}

#[derive(Clone)]
struct Allocation(Arc<Descriptor>);

impl Allocation {
    fn of(memory: &dyn Memory) -> Result<&Self> {
        (memory as &dyn Any).downcast_ref().ok_or(MIXED)
    }

    fn take_from(&self, to: usize, source: &Self, range: Range<usize>) -> Result<()> {
        let mut stage = vec![0; range.len().min(STAGE)];
        range.clone().step_by(STAGE).try_for_each(|offset| {
            let stage = &mut stage[..STAGE.min(range.end - offset)];
            source.get(offset, stage)?;
            self.put(to + (offset - range.start), stage)
        })
    }

    /// Repeats `step`, which is given how far it has got, until `len` bytes have passed.
    fn pass_all(&self, len: usize, mut step: impl FnMut(BorrowedFd<'_>, usize) -> nix::Result<usize>) -> Result<()> {
        let (file, mut done) = (self.0.get()?, 0);
        while done < len {
            done += match step(file, done) {
                Err(Errno::EINTR) => 0,
                Ok(0) => Err(Errno::EIO).to("copy on a simulated GPU")?,
                result => result.to("copy on a simulated GPU")?,
            };
        }
        Ok(())
    }

    fn put(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.pass_all(bytes.len(), |file, done| pwrite(file, &bytes[done..], (offset + done) as libc::off_t))
    }

    fn get(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.pass_all(bytes.len(), |file, done| pread(file, &mut bytes[done..], (offset + done) as libc::off_t))
    }
}

impl Memory for Allocation {
    fn write(&self, offset: usize, bytes: &[u8], wait: Wait) -> Result<()> {
        transfer(bytes.len(), wait, || self.put(offset, bytes))
    }

    fn read(&self, offset: usize, bytes: &mut [u8], wait: Wait) -> Result<()> {
        transfer(bytes.len(), wait, || self.get(offset, bytes))
    }

    fn copy_from(&self, source: &dyn Memory, range: Range<usize>, wait: Wait) -> Result<()> {
        transfer(range.len(), wait, || self.take_from(range.start, Self::of(source)?, range))
    }

    fn address(&self) -> Option<u64> {
        None
    }

    fn export(&self) -> Result<RawHandle> {
        let (number, file) = (self.0.get()?.as_raw_fd(), fstat(self.0.get()?).to("export a simulated buffer")?);
        Ok(bytemuck::cast([std::process::id().into(), number as u64, file.st_dev, file.st_ino, 0, 0, 0, 0]))
    }
}

/// Copies, no faster than the simulated bus.
fn transfer(len: usize, wait: Wait, copy: impl FnOnce() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    copy()?;
    pass(start, Duration::from_nanos((len / BYTES_PER_NANOSECOND) as u64), wait);
    Ok(())
}

fn pass(start: Instant, time: Duration, wait: Wait) {
    while let Some(left) = time.checked_sub(start.elapsed()) {
        match wait {
            Wait::Sleep => std::thread::sleep(left),
            Wait::Spin => std::hint::spin_loop(),
        }
    }
}
