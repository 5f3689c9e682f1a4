//! A task, its token and its engine locks.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use pshm::Error;
use pshm::gpu::{Engine, EngineGuard, Priority, Task, Token};

use super::{PSHM_NO_INDEX, gpu_index, pshm_partition};
use crate::native::boundary::{boundary, create, deadline, given, release, slice_mut, text};
use crate::native::error::{Failure, Result};

/// An engine to lock: for a kernel.
pub const PSHM_ENGINE_EXECUTE: c_int = 0;
/// For a copy to the GPU.
pub const PSHM_ENGINE_COPY_IN: c_int = 1;
/// For a copy from the GPU.
pub const PSHM_ENGINE_COPY_OUT: c_int = 2;

/// Has one token, or several that it acquired together, and under them at most one engine lock.
/// One thread uses it at a time.
pub struct pshm_task {
    // Each of the first three borrows the next, and so is dropped before it.
    engine: Option<EngineGuard<'static>>,
    tokens: Lender<Vec<Token<'static>>>,
    task: Lender<Task>,
    /// For the next request, since a token borrows the task.
    priority: Option<Priority>,
}

/// A token, as it was granted.
#[repr(C)]
pub struct pshm_gpu_grant {
    pub gpu: c_int,
    /// Which of the partition's tokens it is.
    pub token: c_int,
    /// The GPU of the task's last token if that was another, or PSHM_NO_INDEX.
    pub moved_from: c_int,
    /// The last holder died with it, and may have left the GPU in use.
    pub last_holder_died: bool,
    /// Zeros, for a later release.
    pub reserved: [u64; 4],
}

/// A box whose contents may stay borrowed while its owner is used.
struct Lender<T>(NonNull<T>);

impl<T> Lender<T> {
    fn new(value: T) -> Self {
        Self(Box::leak(Box::new(value)).into())
    }

    /// # Safety
    /// Earlier loans have ended, and this one ends before the lender does.
    unsafe fn lend<'a>(&mut self) -> &'a mut T {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Lender<T> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and every loan has ended.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

const NO_TOKEN: Error = Error::Misuse("the task has no token; acquire one first");

impl pshm_task {
    /// Uses its token on that GPU, or else its first.
    fn lock(
        &mut self,
        gpu: Option<usize>,
        lock: impl FnOnce(&'static mut Token<'static>) -> Result<EngineGuard<'static>>,
    ) -> Result<()> {
        if self.engine.is_some() {
            return Err(Error::Misuse("the task has an engine lock already; unlock it first").into());
        }
        // SAFETY: only an engine lock borrows a token for long, and there is none.
        let token = unsafe { self.tokens.lend() }.iter_mut().find(|token| gpu.is_none_or(|gpu| gpu == token.gpu()));
        let elsewhere = Error::Misuse("the task has no token on that GPU; name one that it was granted");
        self.engine = Some(lock(token.ok_or(if gpu.is_some() { elsewhere } else { NO_TOKEN })?)?);
        Ok(())
    }

    /// The place for its tokens, and the task that acquires them.
    fn prepare(&mut self) -> Result<(&'static mut Vec<Token<'static>>, &'static mut Task)> {
        // SAFETY: without an engine lock, nothing borrows a token.
        let tokens = self.engine.is_none().then(|| unsafe { self.tokens.lend() }).filter(|tokens| tokens.is_empty());
        let tokens = tokens.ok_or(Error::Misuse("the task has a token already; release it first"))?;
        // SAFETY: only a token borrows the task, and there is none.
        let task = unsafe { self.task.lend() };
        if let Some(priority) = self.priority.take() {
            task.set_priority(priority);
        }
        Ok((tokens, task))
    }
}

impl pshm_gpu_grant {
    fn of(token: &Token<'_>) -> Self {
        Self {
            gpu: token.gpu() as c_int,
            token: token.index() as c_int,
            moved_from: token.moved_from().map_or(PSHM_NO_INDEX, |gpu| gpu as c_int),
            last_holder_died: token.last_holder_died(),
            reserved: [0; 4],
        }
    }
}

/// A new task of level 0. The first 64 bytes of its label show in the partition's requests.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_task_new(
    partition: Option<&pshm_partition>,
    label: *const c_char,
    task: Option<&mut MaybeUninit<*mut pshm_task>>,
) -> c_int {
    boundary(|| {
        create(task, "task", || {
            // SAFETY: the caller's promise.
            let task = given(partition, "partition")?.partition.task(unsafe { text(label, "label") }?);
            Ok(pshm_task { engine: None, tokens: Lender::new(Vec::new()), task: Lender::new(task), priority: None })
        })
    })
}

/// Gives up its engine lock and its tokens, if it has them.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_free(task: Option<Box<pshm_task>>) {
    release(task);
}

/// Sets the priority of its later requests, and of their engine locks. Larger is more urgent.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_set_level(task: Option<&mut pshm_task>, level: i32) -> c_int {
    boundary(|| given(task, "task").map(|task| task.priority = Some(Priority::Level(level))))
}

/// As pshm_task_set_level, with a deadline that lies `nanoseconds` ahead, or has passed if that is negative.
/// Earlier is more urgent, and any deadline is more urgent than any level. It ends no wait.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_set_deadline(task: Option<&mut pshm_task>, nanoseconds: i64) -> c_int {
    boundary(|| {
        let (now, span) = (Instant::now(), Duration::from_nanos(nanoseconds.unsigned_abs()));
        given(task, "task")?.priority = Some(Priority::Deadline(if nanoseconds < 0 { now - span } else { now + span }));
        Ok(())
    })
}

/// Waits for a token. A request that times out leaves the queues.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_acquire(
    task: Option<&mut pshm_task>,
    timeout: i64,
    grant: Option<&mut MaybeUninit<pshm_gpu_grant>>,
) -> c_int {
    boundary(|| {
        let (handle, grant, deadline) = (given(task, "task")?, given(grant, "grant")?, deadline(timeout)?);
        let (tokens, task) = handle.prepare()?;
        tokens.push(task.acquire_by(deadline)?);
        grant.write(pshm_gpu_grant::of(&tokens[0]));
        Ok(())
    })
}

/// Waits for a token on each of `count` different GPUs, all at once, and fills `count` grants in the order of their GPUs.
/// Requests that are behind it by priority and arrival wait for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_task_acquire_several(
    task: Option<&mut pshm_task>,
    count: usize,
    timeout: i64,
    grants: *mut pshm_gpu_grant,
) -> c_int {
    boundary(|| {
        // SAFETY: the header asks for a valid pointer.
        let grants = unsafe { slice_mut(grants.cast::<MaybeUninit<pshm_gpu_grant>>(), count, "grants") }?;
        let ((tokens, task), deadline) = (given(task, "task")?.prepare()?, deadline(timeout)?);
        *tokens = task.acquire_several_by(count, deadline)?;
        grants.iter_mut().zip(tokens).for_each(|(grant, token)| _ = grant.write(pshm_gpu_grant::of(token)));
        Ok(())
    })
}

/// Hands its tokens to the next requests, and gives up its engine lock if it has one.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_release(task: Option<&mut pshm_task>) -> c_int {
    boundary(|| {
        let task = given(task, "task")?;
        task.engine = None;
        // SAFETY: the engine lock, which borrowed a token, has gone.
        let tokens = Some(unsafe { task.tokens.lend() }).filter(|tokens| !tokens.is_empty());
        Ok(tokens.map(Vec::clear).ok_or(NO_TOKEN)?)
    })
}

/// Waits for one of PSHM_ENGINE_* on its token's GPU, or on the first of several. Hold it until the GPU has finished.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_lock(task: Option<&mut pshm_task>, engine: c_int, timeout: i64) -> c_int {
    boundary(|| lock_engine(task, None, engine, timeout))
}

/// As `pshm_task_lock`, on one of the GPUs that it has acquired together.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_lock_on(task: Option<&mut pshm_task>, gpu: c_int, engine: c_int, timeout: i64) -> c_int {
    boundary(|| lock_engine(task, Some(gpu_index(gpu, "gpu")?), engine, timeout))
}

fn lock_engine(task: Option<&mut pshm_task>, gpu: Option<usize>, engine: c_int, timeout: i64) -> Result<()> {
    let engine = match engine {
        PSHM_ENGINE_EXECUTE => Engine::Execute,
        PSHM_ENGINE_COPY_IN => Engine::CopyIn,
        PSHM_ENGINE_COPY_OUT => Engine::CopyOut,
        _ => return Err(Failure::Argument { name: "engine", expected: "one of PSHM_ENGINE_*" }),
    };
    given(task, "task")?.lock(gpu, |token| Ok(token.lock_by(engine, deadline(timeout)?)?))
}

/// Waits for the copy engines that a copy from another GPU to its token's needs on both.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_lock_migration(task: Option<&mut pshm_task>, from_gpu: c_int, timeout: i64) -> c_int {
    boundary(|| {
        let (from_gpu, deadline) = (gpu_index(from_gpu, "from_gpu")?, deadline(timeout)?);
        given(task, "task")?.lock(None, |token| Ok(token.lock_migration_by(from_gpu, deadline)?))
    })
}

/// Gives up its engine lock, or a migration's two.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_unlock(task: Option<&mut pshm_task>) -> c_int {
    let unlocked = Error::Misuse("the task has no engine lock; lock one first");
    boundary(|| Ok(given(task, "task")?.engine.take().map(drop).ok_or(unlocked)?))
}
