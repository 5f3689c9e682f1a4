//! The machine code of a window's atomics. Each is sequentially consistent, and the other operations are built on them.
#![allow(unsafe_code)]

/// `$x86` and `$arm` are the names of the registers' widths.
macro_rules! operations {
    ($module:ident, $word:ty, $value:ty, $x86:literal, $arm:literal) => {
        #[cfg(target_arch = "x86_64")]
        pub mod $module {
            use std::arch::asm;

            #[inline(always)]
            pub fn load(word: &$word) -> $value {
                let found;
                // SAFETY: the word is valid and aligned, as in all below.
                unsafe { asm!(concat!("mov {:", $x86, "}, [{}]"), lateout(reg) found, in(reg) word.as_ptr(), options(nostack)) };
                found
            }

            #[inline(always)]
            pub fn swap(word: &$word, mut value: $value) -> $value {
                // SAFETY: as above.
                unsafe { asm!(concat!("xchg [{}], {:", $x86, "}"), in(reg) word.as_ptr(), inout(reg) value, options(nostack)) };
                value
            }

            #[inline(always)]
            pub fn fetch_add(word: &$word, mut value: $value) -> $value {
                // SAFETY: as above.
                unsafe { asm!(concat!("lock xadd [{}], {:", $x86, "}"), in(reg) word.as_ptr(), inout(reg) value, options(nostack)) };
                value
            }

            /// Returns what it found.
            #[inline(always)]
            pub fn compare_and_swap(word: &$word, mut expected: $value, new: $value) -> $value {
                // SAFETY: as above.
                unsafe {
                    asm!(concat!("lock cmpxchg [{}], {:", $x86, "}"), in(reg) word.as_ptr(), in(reg) new,
                        inout("rax") expected, options(nostack));
                }
                expected
            }
        }

        #[cfg(target_arch = "aarch64")]
        pub mod $module {
            use std::arch::asm;

            #[inline(always)]
            pub fn load(word: &$word) -> $value {
                let found;
                // SAFETY: the word is valid and aligned, as below.
                unsafe { asm!(concat!("ldar {:", $arm, "}, [{}]"), lateout(reg) found, in(reg) word.as_ptr(), options(nostack)) };
                found
            }

            /// Returns what it found.
            #[inline(always)]
            pub fn compare_and_swap(word: &$word, expected: $value, new: $value) -> $value {
                let found;
                // SAFETY: as above.
                unsafe {
                    asm!(
                        concat!("2: ldaxr {found:", $arm, "}, [{word}]"),
                        concat!("cmp {found:", $arm, "}, {expected:", $arm, "}"),
                        "b.ne 3f",
                        concat!("stlxr {failed:w}, {new:", $arm, "}, [{word}]"),
                        "cbnz {failed:w}, 2b",
                        "3: clrex",
                        word = in(reg) word.as_ptr(), expected = in(reg) expected, new = in(reg) new,
                        found = out(reg) found, failed = out(reg) _, options(nostack),
                    );
                }
                found
            }

            operations!(@by_loops $word, $value);
        }

        /// Here the claim rests on the compiler, which cannot see what the pointers lead to.
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        pub mod $module {
            use std::hint::black_box;
            use std::sync::atomic::Ordering::SeqCst;

            pub fn load(word: &$word) -> $value {
                black_box(word).load(SeqCst)
            }

            pub fn compare_and_swap(word: &$word, expected: $value, new: $value) -> $value {
                black_box(word).compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|found| found)
            }

            operations!(@by_loops $word, $value);
        }
    };
    (@by_loops $word:ty, $value:ty) => {
        #[inline(always)]
        pub fn swap(word: &$word, value: $value) -> $value {
            super::update(load(word), |old| compare_and_swap(word, old, value))
        }

        #[inline(always)]
        pub fn fetch_add(word: &$word, value: $value) -> $value {
            super::update(load(word), |old| compare_and_swap(word, old, old.wrapping_add(value)))
        }
    };
}

operations!(of_32, std::sync::atomic::AtomicU32, u32, "e", "w");
operations!(of_64, std::sync::atomic::AtomicU64, u64, "r", "x");

/// Repeats a compare-and-swap until it finds what it expects, and returns that.
#[inline(always)]
pub fn update<T: Copy + PartialEq>(mut expected: T, attempt: impl Fn(T) -> T) -> T {
    loop {
        let found = attempt(expected);
        if std::mem::replace(&mut expected, found) == found {
            return found;
        }
    }
}
