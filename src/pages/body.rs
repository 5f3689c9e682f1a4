//! Payloads that outlive their place in a ring.

use std::ops::Deref;
use std::sync::Arc;

use super::buffer::SharedBuffer;
use super::lender::Lease;
use crate::os::copy::copy_bytes;
use crate::{Error, Result};

pub enum Body {
    Heap(Heap),
    Pages(Arc<Lease>),
    Buffer(SharedBuffer),
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(heap) => &bytemuck::cast_slice(&heap.words)[..heap.len],
            Self::Pages(lease) => lease,
            Self::Buffer(buffer) => buffer,
        }
    }
}

/// Private bytes, aligned to 8 like any payload.
pub struct Heap {
    words: Box<[u64]>,
    len: usize,
}

impl Heap {
    pub fn zeroed(len: usize) -> Result<Self> {
        let refused = |()| Error::NoMemory { needed: len as u64, free: 0, limit: "the heap" };
        Ok(Self { words: bytemuck::try_zeroed_slice_box(len.div_ceil(8)).map_err(refused)?, len })
    }

    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut heap = Self { words: vec![0; bytes.len().div_ceil(8)].into(), len: bytes.len() };
        copy_bytes(heap.bytes_mut(), bytes);
        heap
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }
}
