//! A task, its token and its engine locks.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use pshm::Error;
use pshm::gpu::{Engine, EngineGuard, Priority, Task, Token};

use super::{PSHM_NO_INDEX, gpu_index, pshm_partition};
use crate::native::boundary::{boundary, create, deadline, given, release, text};
use crate::native::error::{Failure, Result};

/// An engine to lock: for a kernel.
pub const PSHM_ENGINE_EXECUTE: c_int = 0;
/// For a copy to the GPU.
pub const PSHM_ENGINE_COPY_IN: c_int = 1;
/// For a copy from the GPU.
pub const PSHM_ENGINE_COPY_OUT: c_int = 2;

/// Has at most one token, and under it at most one engine lock. One thread uses it at a time.
pub struct pshm_task {
    // Each of the first three borrows the next, and so is dropped before it.
    engine: Option<EngineGuard<'static>>,
    token: Lender<Option<Token<'static>>>,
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
    fn lock(&mut self, lock: impl FnOnce(&'static mut Token<'static>) -> Result<EngineGuard<'static>>) -> Result<()> {
        if self.engine.is_some() {
            return Err(Error::Misuse("the task has an engine lock already; unlock it first").into());
        }
        // SAFETY: only an engine lock borrows the token for long, and there is none.
        self.engine = Some(lock(unsafe { self.token.lend() }.as_mut().ok_or(NO_TOKEN)?)?);
        Ok(())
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
            Ok(pshm_task { engine: None, token: Lender::new(None), task: Lender::new(task), priority: None })
        })
    })
}

/// Gives up its engine lock and its token, if it has them.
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
        // SAFETY: without an engine lock, nothing borrows the token.
        let vacancy = handle.engine.is_none().then(|| unsafe { handle.token.lend() }).filter(|token| token.is_none());
        let vacancy = vacancy.ok_or(Error::Misuse("the task has a token already; release it first"))?;
        // SAFETY: only a token borrows the task, and there is none.
        let task = unsafe { handle.task.lend() };
        if let Some(priority) = handle.priority.take() {
            task.set_priority(priority);
        }
        let token = vacancy.insert(task.acquire_by(deadline)?);
        grant.write(pshm_gpu_grant {
            gpu: token.gpu() as c_int,
            token: token.index() as c_int,
            moved_from: token.moved_from().map_or(PSHM_NO_INDEX, |gpu| gpu as c_int),
            last_holder_died: token.last_holder_died(),
            reserved: [0; 4],
        });
        Ok(())
    })
}

/// Hands its token to the next request, and gives up its engine lock if it has one.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_release(task: Option<&mut pshm_task>) -> c_int {
    boundary(|| {
        let task = given(task, "task")?;
        task.engine = None;
        // SAFETY: the engine lock, which borrowed the token, has gone.
        Ok(unsafe { task.token.lend() }.take().map(drop).ok_or(NO_TOKEN)?)
    })
}

/// Waits for one of PSHM_ENGINE_* on its token's GPU. Hold it until the GPU has finished.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_lock(task: Option<&mut pshm_task>, engine: c_int, timeout: i64) -> c_int {
    boundary(|| {
        let engine = match engine {
            PSHM_ENGINE_EXECUTE => Engine::Execute,
            PSHM_ENGINE_COPY_IN => Engine::CopyIn,
            PSHM_ENGINE_COPY_OUT => Engine::CopyOut,
            _ => return Err(Failure::Argument { name: "engine", expected: "one of PSHM_ENGINE_*" }),
        };
        given(task, "task")?.lock(|token| Ok(token.lock_by(engine, deadline(timeout)?)?))
    })
}

/// Waits for the copy engines that a copy from another GPU to its token's needs on both.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_lock_migration(task: Option<&mut pshm_task>, from_gpu: c_int, timeout: i64) -> c_int {
    boundary(|| {
        let (from_gpu, deadline) = (gpu_index(from_gpu, "from_gpu")?, deadline(timeout)?);
        given(task, "task")?.lock(|token| Ok(token.lock_migration_by(from_gpu, deadline)?))
    })
}

/// Gives up its engine lock, or a migration's two.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_task_unlock(task: Option<&mut pshm_task>) -> c_int {
    let unlocked = Error::Misuse("the task has no engine lock; lock one first");
    boundary(|| Ok(given(task, "task")?.engine.take().map(drop).ok_or(unlocked)?))
}
