//! The loops of a strided copy. What touches memory is machine code, so a race only mixes bytes.
#![allow(unsafe_code)]

use crate::os::copy::{SHORT_COPY, racy_copy};

/// One loop: how often it runs, and how many bytes each side moves on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    pub count: usize,
    pub to: isize,
    pub from: isize,
}

/// Copies every element of `len` bytes, in any order.
///
/// # Safety
/// The product of `len` and the counts is 1 to `isize::MAX`, and every element is valid on both sides.
pub unsafe fn walk(mut to: *mut u8, mut from: *const u8, len: usize, steps: &mut [Step]) {
    // Writing upwards lets a dimension merge that is reversed on both sides.
    for step in steps.iter_mut().filter(|step| step.to < 0) {
        let last = step.count as isize - 1;
        (to, from) = (to.wrapping_offset(last * step.to), from.wrapping_offset(last * step.from));
        (step.to, step.from) = (step.to.wrapping_neg(), step.from.wrapping_neg());
    }
    let (len, steps) = merge(len, steps);
    // SAFETY: these are the same elements, and each length goes to code that copies just that many bytes.
    unsafe {
        match len {
            1 => nest(to, from, steps, |to, from| copy_1(to, from)),
            2 => nest(to, from, steps, |to, from| copy_2(to, from)),
            4 => nest(to, from, steps, |to, from| copy_4(to, from)),
            8 => nest(to, from, steps, |to, from| copy_8(to, from)),
            3 => nest(to, from, steps, |to, from| in_words(to, from, len, 2, copy_2)),
            5..8 => nest(to, from, steps, |to, from| in_words(to, from, len, 4, copy_4)),
            9..=SHORT_COPY => nest(to, from, steps, |to, from| in_words(to, from, len, 8, copy_8)),
            _ => nest(to, from, steps, |to, from| racy_copy(to, from, len)),
        }
    }
}

/// Returns the longest elements and the fewest steps that copy the same bytes, with the innermost step first.
fn merge(mut len: usize, steps: &mut [Step]) -> (usize, &[Step]) {
    steps.sort_unstable_by_key(|step| step.to);
    let mut kept = 0;
    for index in 0..steps.len() {
        let step = steps[index];
        let continues = |inner: &Step| {
            let past = |stride: isize| stride.checked_mul(inner.count as isize);
            (past(inner.to), past(inner.from)) == (Some(step.to), Some(step.from))
        };
        match steps[..kept].last_mut() {
            _ if step.count == 1 => {}
            None if step.to == len as isize && step.from == len as isize => len *= step.count,
            Some(inner) if continues(inner) => inner.count *= step.count,
            _ => {
                steps[kept] = step;
                kept += 1;
            }
        }
    }
    (len, &steps[..kept])
}

fn nest(to: *mut u8, from: *const u8, steps: &[Step], copy: impl Fn(*mut u8, *const u8) + Copy) {
    let Some((&step, inner)) = steps.split_last() else { return copy(to, from) };
    let places =
        (0..step.count as isize).map(|at| (to.wrapping_offset(at * step.to), from.wrapping_offset(at * step.from)));
    if inner.is_empty() {
        places.for_each(|(to, from)| copy(to, from));
    } else {
        places.for_each(|(to, from)| nest(to, from, inner, copy));
    }
}

/// Copies `len` bytes without a call. The last word may overlap the one before it.
///
/// # Safety
/// Both ranges are valid, and `copy` copies `word` bytes, which is at most `len`.
#[inline(always)]
unsafe fn in_words(to: *mut u8, from: *const u8, len: usize, word: usize, copy: unsafe fn(*mut u8, *const u8)) {
    for index in 0..len.div_ceil(word) {
        let at = (index * word).min(len - word);
        // SAFETY: the word lies inside the ranges.
        unsafe { copy(to.add(at), from.add(at)) };
    }
}

/// `$x86` and `$arm` are a load and a store of `$len` bytes.
macro_rules! copy_word {
    ($($name:ident: $len:literal, $x86:literal, $arm:literal;)*) => {$(
        /// # Safety
        /// Both pointers are valid for the word, which need not be aligned.
        #[inline(always)]
        unsafe fn $name(to: *mut u8, from: *const u8) {
            // SAFETY: by the caller's promise.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!($x86, out(reg) _, to = in(reg) to, from = in(reg) from, options(nostack, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!($arm, out(reg) _, to = in(reg) to, from = in(reg) from, options(nostack, preserves_flags));
                #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
                racy_copy(to, from, $len);
            }
        }
    )*};
}

copy_word! {
    copy_1: 1, "movzx {0:e}, byte ptr [{from}]; mov [{to}], {0:l}", "ldrb {0:w}, [{from}]; strb {0:w}, [{to}]";
    copy_2: 2, "movzx {0:e}, word ptr [{from}]; mov [{to}], {0:x}", "ldrh {0:w}, [{from}]; strh {0:w}, [{to}]";
    copy_4: 4, "mov {0:e}, [{from}]; mov [{to}], {0:e}", "ldr {0:w}, [{from}]; str {0:w}, [{to}]";
    copy_8: 8, "mov {0:r}, [{from}]; mov [{to}], {0:r}", "ldr {0:x}, [{from}]; str {0:x}, [{to}]";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contiguous_dimensions_merge_in_any_order() {
        let step = |count, to, from| Step { count, to, from };
        assert_eq!(merge(8, &mut [step(5, 32, 32), step(1, 3, 7), step(4, 8, 8)]), (160, &[][..]));
        assert_eq!(merge(8, &mut [step(4, 8, 8), step(3, 200, 64), step(2, 100, 32)]), (32, &[step(6, 100, 32)][..]));
        assert_eq!(merge(8, &mut [step(2, 16, 8), step(2, 8, 16)]), (8, &[step(2, 8, 16), step(2, 16, 8)][..]));
    }
}
