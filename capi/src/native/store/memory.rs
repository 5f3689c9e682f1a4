//! Values without a lock: objects, arrays and unnamed blocks.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use pshm::SharedBytes;
use pshm::store::{Array, Block, BlockId, Object, OfType, Opaque, RwLock, Semaphore};

use super::naming::{Opening, initialize, pshm_initializer, pshm_type};
use super::pshm_store;
use crate::native::boundary::{boundary, create, deadline, given, release, report, slice_mut};

/// Keeps an object, an array, a block, a named semaphore or a named reader-writer lock in place.
pub struct pshm_memory(pub(super) Contents);

pub(super) enum Contents {
    Object(Object<Opaque>),
    Array(Array<Opaque>),
    Block(Block),
    Semaphore(Semaphore),
    RwLock(RwLock<Opaque>),
}

/// Names an unnamed block. It is plain data, to be stored or sent; its type's name is "pshm::BlockId".
#[derive(Clone, Copy)]
#[repr(C)]
pub struct pshm_block_id {
    pub words: [u64; 2],
}

impl pshm_block_id {
    fn new(id: BlockId) -> Self {
        Self { words: bytemuck::cast(id) }
    }

    fn get(self) -> BlockId {
        bytemuck::cast(self.words)
    }
}

/// Opens one named value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_object_open(
    store: Option<&pshm_store>,
    how: c_int,
    name: *const c_char,
    value_type: Option<&pshm_type>,
    initializer: pshm_initializer,
    context: *mut c_void,
    timeout: i64,
    memory: Option<&mut MaybeUninit<*mut pshm_memory>>,
) -> c_int {
    // SAFETY: the caller's promises about its strings and its initializer.
    let open = || unsafe {
        let opening = Opening::new(store, how, name, timeout)?;
        let typed = opening.of_type(Some(given(value_type, "value_type")?))?;
        opening.choose(typed, OfType::find_by, OfType::wait_for_by, |typed| {
            typed.object_by(opening.name, opening.deadline, |value| initialize(initializer, context, 0, value))
        })
    };
    boundary(|| create(memory, "memory", || open().map(Contents::Object).map(pshm_memory)))
}

/// Opens a named array of `len` values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_array_open(
    store: Option<&pshm_store>,
    how: c_int,
    name: *const c_char,
    value_type: Option<&pshm_type>,
    len: usize,
    initializer: pshm_initializer,
    context: *mut c_void,
    timeout: i64,
    memory: Option<&mut MaybeUninit<*mut pshm_memory>>,
) -> c_int {
    // SAFETY: the caller's promises about its strings and its initializer.
    let open = || unsafe {
        let (opening, value_type) = (Opening::new(store, how, name, timeout)?, given(value_type, "value_type")?);
        let fill = |all: &mut [u8]| {
            let mut values = all.chunks_exact_mut(value_type.size.max(1)).enumerate();
            initializer.map_or(Ok(()), |_| {
                values.try_for_each(|(index, value)| initialize(initializer, context, index, value))
            })
        };
        opening.choose(opening.of_type(Some(value_type))?, OfType::find_by, OfType::wait_for_by, |typed| {
            typed.array_by(opening.name, len, opening.deadline, fill)
        })
    };
    boundary(|| create(memory, "memory", || open().map(Contents::Array).map(pshm_memory)))
}

/// Allocates `size` zeroed bytes, aligned to a power of two of up to 4,096. They stay until pshm_block_destroy.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_block_allocate(
    store: Option<&pshm_store>,
    size: usize,
    alignment: usize,
    timeout: i64,
    id: Option<&mut MaybeUninit<pshm_block_id>>,
    memory: Option<&mut MaybeUninit<*mut pshm_memory>>,
) -> c_int {
    boundary(|| {
        create(memory, "memory", || {
            let id = given(id, "id")?;
            let block = given(store, "store")?.0.allocate_by(size, alignment, deadline(timeout)?)?;
            id.write(pshm_block_id::new(block.id()));
            Ok(pshm_memory(Contents::Block(block)))
        })
    })
}

/// Opens the block that an id names, or fails with PSHM_ERR_STALE.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_block_open(
    store: Option<&pshm_store>,
    id: pshm_block_id,
    timeout: i64,
    memory: Option<&mut MaybeUninit<*mut pshm_memory>>,
) -> c_int {
    boundary(|| {
        create(memory, "memory", || {
            Ok(pshm_memory(Contents::Block(given(store, "store")?.0.block_by(id.get(), deadline(timeout)?)?)))
        })
    })
}

/// Makes the id stale. The memory is reused once every living process has freed its handles.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_block_destroy(store: Option<&pshm_store>, id: pshm_block_id, timeout: i64) -> c_int {
    boundary(|| Ok(given(store, "store")?.0.free_by(id.get(), deadline(timeout)?)?))
}

/// Counts the blocks, those of dead processes included, and stores the ids of the first `capacity`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_block_list(
    store: Option<&pshm_store>,
    ids: *mut pshm_block_id,
    capacity: usize,
    timeout: i64,
    count: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        // SAFETY: the caller's promise.
        let (ids, count) = (unsafe { slice_mut(ids, capacity, "ids") }?, given(count, "count")?);
        let all = given(store, "store")?.0.blocks_by(deadline(timeout)?)?;
        count.write(all.len());
        ids.iter_mut().zip(all).for_each(|(place, id)| *place = pshm_block_id::new(id));
        Ok(())
    })
}

/// Its address, valid until the handle is freed, and its number of values or a block's bytes. `len` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_memory_data(
    memory: Option<&pshm_memory>,
    data: Option<&mut MaybeUninit<*mut c_void>>,
    len: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        // An empty copy fails in a forked child, whose handle keeps nothing in place.
        let start_of = |bytes: &SharedBytes| bytes.get(0, &mut []).map(|()| bytes.as_ptr());
        let (start, count) = match &given(memory, "memory")?.0 {
            Contents::Object(object) => (start_of(object.bytes())?, 1),
            Contents::Array(array) => (start_of(array.bytes())?, array.len()),
            Contents::Block(block) => (start_of(block)?, block.len()),
            Contents::Semaphore(semaphore) => (std::ptr::from_ref(&**semaphore).cast_mut().cast(), 1),
            Contents::RwLock(lock) => (lock.as_ptrs().1, 1),
        };
        given(data, "data")?.write(start.cast());
        report(len, count);
        Ok(())
    })
}

/// Frees the handle. What it names stays in the store.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_memory_free(memory: Option<Box<pshm_memory>>) {
    release(memory);
}
