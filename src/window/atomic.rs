//! Atomic operations on a window's words.
//!
//! In Rust, atomics of different sizes that race on the same bytes are undefined behaviour, so safe
//! code must not get `&AtomicU32` and `&AtomicU64`. As with a window's copies, each operation is
//! called through a pointer that the compiler cannot see through: what races is machine code.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

#[inline(always)]
fn opaquely<W, A, R>(word: &W, operands: A, operation: fn(&W, A) -> R) -> R {
    // SAFETY: it reads a local variable.
    unsafe { (&raw const operation).read_volatile()(word, operands) }
}

macro_rules! atomic {
    ($name:ident, $word:ty, $value:ty) => {
        #[doc = concat!("A `", stringify!($value), "` in [`SharedBytes`](crate::SharedBytes).")]
        ///
        /// Every operation is sequentially consistent. A put, or an atomic of the other size, may race with
        /// it on the same bytes: that leaves a value that is unspecified, but nothing worse.
        #[derive(Clone, Copy)]
        pub struct $name<'a>(pub(crate) &'a $word);

        impl $name<'_> {
            /// Reads the value.
            #[inline]
            pub fn load(self) -> $value {
                opaquely(self.0, (), |word, ()| word.load(SeqCst))
            }

            /// Writes `value`.
            #[inline]
            pub fn store(self, value: $value) {
                self.swap(value);
            }

            /// Writes `new` if it finds `expected`. Returns what it found, as `Ok` if it wrote.
            #[inline]
            pub fn compare_exchange(self, expected: $value, new: $value) -> Result<$value, $value> {
                opaquely(self.0, (expected, new), |word, (old, new)| word.compare_exchange(old, new, SeqCst, SeqCst))
            }

            atomic!(@update $value:
                swap "Writes `value`",
                fetch_add "Adds `value`, wrapping around",
                fetch_sub "Subtracts `value`, wrapping around",
                fetch_and "Keeps only the bits of `value`",
                fetch_or "Sets the bits of `value`",
                fetch_xor "Flips the bits of `value`",
                fetch_min "Lowers it to at most `value`",
                fetch_max "Raises it to at least `value`"
            );
        }

        impl std::fmt::Debug for $name<'_> {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.load().fmt(formatter)
            }
        }
    };
    (@update $value:ty: $($operation:ident $what:literal),*) => {$(
        #[doc = concat!($what, ", and returns the old value.")]
        #[inline]
        pub fn $operation(self, value: $value) -> $value {
            opaquely(self.0, value, |word, value| word.$operation(value, SeqCst))
        }
    )*};
}

atomic!(Atomic32, AtomicU32, u32);
atomic!(Atomic64, AtomicU64, u64);
