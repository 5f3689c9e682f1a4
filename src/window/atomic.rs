//! Atomic operations on a window's words.
//!
//! In Rust, atomics of different sizes that race on the same bytes are undefined behaviour, so safe
//! code must not get `&AtomicU32` and `&AtomicU64`. Each operation is inline
//! assembly instead: what races is machine code.

use std::sync::atomic::{AtomicU32, AtomicU64};

use super::atomic_code::{of_32, of_64, update};

macro_rules! atomic {
    ($name:ident, $word:ty, $value:ty, $code:ident, $float:ident, $add_float:ident) => {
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
                $code::load(self.0)
            }

            /// Writes `value`.
            #[inline]
            pub fn store(self, value: $value) {
                self.swap(value);
            }

            /// Writes `new` if it finds `expected`. Returns what it found, as `Ok` if it wrote.
            #[inline]
            pub fn compare_exchange(self, expected: $value, new: $value) -> Result<$value, $value> {
                let found = $code::compare_and_swap(self.0, expected, new);
                if found == expected { Ok(found) } else { Err(found) }
            }

            /// Writes `value`, and returns the old value.
            #[inline]
            pub fn swap(self, value: $value) -> $value {
                $code::swap(self.0, value)
            }

            /// Adds `value`, wrapping around, and returns the old value.
            #[inline]
            pub fn fetch_add(self, value: $value) -> $value {
                $code::fetch_add(self.0, value)
            }

            /// Subtracts `value`, wrapping around, and returns the old value.
            #[inline]
            pub fn fetch_sub(self, value: $value) -> $value {
                self.fetch_add(value.wrapping_neg())
            }

            #[doc = concat!("Takes the bits as an `", stringify!($float), "`, adds `value`, and returns the old value.")]
            #[inline]
            pub fn $add_float(self, value: $float) -> $float {
                // `update` compares bits, so a NaN equals itself.
                let sum = |old| ($float::from_bits(old) + value).to_bits();
                $float::from_bits(update(self.load(), |old| $code::compare_and_swap(self.0, old, sum(old))))
            }

            atomic!(@update $value, $code:
                fetch_and std::ops::BitAnd::bitand, "Keeps only the bits of `value`",
                fetch_or std::ops::BitOr::bitor, "Sets the bits of `value`",
                fetch_xor std::ops::BitXor::bitxor, "Flips the bits of `value`",
                fetch_min Ord::min, "Lowers it to at most `value`",
                fetch_max Ord::max, "Raises it to at least `value`"
            );
        }

        impl std::fmt::Debug for $name<'_> {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.load().fmt(formatter)
            }
        }
    };
    (@update $value:ty, $code:ident: $($operation:ident $combine:path, $what:literal),*) => {$(
        #[doc = concat!($what, ", and returns the old value.")]
        #[inline]
        pub fn $operation(self, value: $value) -> $value {
            update(self.load(), |old| $code::compare_and_swap(self.0, old, $combine(old, value)))
        }
    )*};
}

atomic!(Atomic32, AtomicU32, u32, of_32, f32, fetch_add_f32);
atomic!(Atomic64, AtomicU64, u64, of_64, f64, fetch_add_f64);
