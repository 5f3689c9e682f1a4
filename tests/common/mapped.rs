//! Words that a test's processes share through a file, which pshm knows nothing of and which outlasts each of them.
#![allow(unsafe_code)]

use std::fs::File;
use std::marker::PhantomData;
use std::path::Path;

use memmap2::MmapRaw;

pub struct Mapped<T>(MmapRaw, PhantomData<T>);

impl<T> Mapped<T> {
    /// # Safety
    /// `T` consists of atomics for which zero is valid, and the file is only ever opened as a `T`.
    pub unsafe fn open(path: &Path) -> Self {
        let file = File::options().read(true).append(true).create(true).open(path).unwrap();
        file.set_len(size_of::<T>() as u64).unwrap();
        Self(MmapRaw::map_raw(&file).unwrap(), PhantomData)
    }
}

impl<T> std::ops::Deref for Mapped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is aligned and long enough, starts as zeros, and is only written through these atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
