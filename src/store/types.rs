//! What can be stored, and how objects are told apart.

use std::alloc::Layout;
use std::fmt;

use bytemuck::Pod;

use super::format::{MAX_ALIGN, MAX_NAME};
use crate::{Error, Result};

/// A type that a store can hold: valid for every bit pattern, and with a name that other programs
/// can declare too. Its identity is that name, its size and its alignment.
///
/// ```
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Point {
///     x: f32,
///     y: f32,
/// }
///
/// impl pshm::store::Stored for Point {
///     const NAME: &str = "Point";
/// }
/// ```
///
/// A type with invalid bit patterns does not compile:
///
/// ```compile_fail,E0277
/// # fn flag(store: &pshm::Store) {
/// store.object("flag", || true);
/// # }
/// ```
pub trait Stored: Pod + Send + Sync {
    /// The type's name, of at most 255 bytes. An array has its element's.
    const NAME: &str;
}

macro_rules! stored {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            const NAME: &str = stringify!($type);
        }
    )*};
}

stored!((), u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, f32, f64);

impl Stored for usize {
    const NAME: &str = u64::NAME;
}

impl Stored for isize {
    const NAME: &str = i64::NAME;
}

impl<T: Stored, const N: usize> Stored for [T; N] {
    const NAME: &str = T::NAME;
}

/// Stands in a handle for a type that is known only at run time. Its values are reached as bytes or by pointer.
#[derive(Debug)]
pub struct Opaque(());

/// The identity of a [`Stored`] type.
#[derive(Debug, Clone, Copy)]
pub struct Type<'a> {
    name: &'a str,
    pub layout: Layout,
}

impl<'a> Type<'a> {
    pub fn new(name: &'a str, size: usize, align: usize) -> Result<Self> {
        Error::at_most("the length of a type's name", name.len(), MAX_NAME)?;
        Error::at_most("the alignment", align, MAX_ALIGN)?;
        let layout = Layout::from_size_align(size, align).ok().filter(|_| size.is_multiple_of(align));
        let expected = "a size that fits in memory, and a power of two that divides it";
        let layout = layout.ok_or_else(|| Error::setting("the type's size and alignment", (size, align), expected))?;
        Ok(Self { name, layout })
    }

    pub fn of<T: Stored>() -> Self {
        Self { name: T::NAME, layout: Layout::new::<T>() }
    }

    /// The same, unless no type of this alignment can have that size.
    pub fn with_size(self, size: usize) -> Self {
        Self::new(self.name, size, self.layout.align()).unwrap_or(self)
    }

    pub fn identity(self, kind: Kind) -> Identity<'a> {
        Identity { kind, type_name: self.name.as_bytes(), size: self.layout.size(), align: self.layout.align() }
    }
}

/// What a name stands for. The numbers are those in the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the handle of that name")]
pub enum Kind {
    /// One that a later release has added.
    Unknown = 0,
    Block = 1,
    Object = 2,
    Array = 3,
    Mutex = 4,
    Mutexes = 5,
    Condvar = 6,
    Barrier = 7,
    Queue = 8,
    Partition = 9,
    Channel = 10,
    Semaphore = 11,
    RwLock = 12,
    MessageQueue = 13,
}

impl Kind {
    pub(crate) fn from_number(number: u32) -> Self {
        use Kind::*;
        [
            Block,
            Object,
            Array,
            Mutex,
            Mutexes,
            Condvar,
            Barrier,
            Queue,
            Partition,
            Channel,
            Semaphore,
            RwLock,
            MessageQueue,
        ]
        .into_iter()
        .find(|&kind| kind as u32 == number)
        .unwrap_or(Unknown)
    }
}

/// What a caller expects under a name, apart from its length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity<'a> {
    pub kind: Kind,
    pub type_name: &'a [u8],
    pub size: usize,
    pub align: usize,
}

/// An identity with its length, for people.
pub struct Described<'a>(pub Identity<'a>, pub Option<usize>);

impl fmt::Display for Described<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(Identity { kind, type_name, size, align }, len) = *self;
        write!(formatter, "{kind:?}")?;
        if kind == Kind::MessageQueue {
            write!(formatter, " (messages of up to {size} bytes)")?;
        } else if !matches!(kind, Kind::Condvar | Kind::Barrier | Kind::Partition | Kind::Channel | Kind::Semaphore) {
            write!(
                formatter,
                "<{}> (size {size}, alignment {align})",
                String::from_utf8_lossy(type_name).escape_debug()
            )?;
        }
        match (kind, len) {
            (Kind::Array | Kind::Mutexes | Kind::Queue | Kind::MessageQueue, Some(len)) => {
                write!(formatter, " of length {len}")
            }
            (Kind::Barrier, Some(len)) => write!(formatter, " for {len} parties"),
            _ => Ok(()),
        }
    }
}

/// A named object, as [`Store::list`](crate::Store::list) gives it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// Its name, in which bytes that are not UTF-8 are replaced.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// The [`Stored::NAME`] of its values.
    pub type_name: String,
    /// Its elements, mutexes, parties or places in a queue; otherwise 1.
    pub len: usize,
    /// The size of its data, in bytes.
    pub bytes: usize,
}
