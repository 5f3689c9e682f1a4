//! Copying payloads.

/// As `copy_from_slice`, for payloads.
#[inline]
pub fn copy_bytes(to: &mut [u8], from: &[u8]) {
    assert_eq!(to.len(), from.len());
    // SAFETY: both are valid for that length.
    unsafe { racy_copy(to.as_mut_ptr(), from.as_ptr(), from.len()) }
}

/// The longest slice that `copy_short` takes.
pub const SHORT_COPY: usize = 64;

/// Copies to the start of `to`, without a call if the slice is short.
#[inline(always)]
pub fn copy_bytes_inline(to: &mut [u8], from: &[u8]) {
    if from.len() <= SHORT_COPY { copy_short(to, from) } else { copy_bytes(&mut to[..from.len()], from) }
}

/// Calling `memcpy` would cost a fifth of a small send, so this copies two overlapping halves of a fixed size.
#[inline(always)]
pub fn copy_short(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn halves<Word: bytemuck::Pod>(to: &mut [u8], from: &[u8]) {
        for at in [0, from.len() - size_of::<Word>()] {
            let word: Word = bytemuck::pod_read_unaligned(&from[at..][..size_of::<Word>()]);
            // SAFETY: the slice is as long as the word.
            unsafe { to[at..][..size_of::<Word>()].as_mut_ptr().cast::<Word>().write_unaligned(word) };
        }
    }
    debug_assert!(from.len() <= SHORT_COPY);
    let to = &mut to[..from.len()];
    match from.len() {
        8..=16 => halves::<u64>(to, from),
        33.. => halves::<[u128; 2]>(to, from),
        17..=32 => halves::<u128>(to, from),
        4..8 => halves::<u32>(to, from),
        2..4 => halves::<u16>(to, from),
        1 => to[0] = from[0],
        0 => {}
    }
}

/// The C library copies this much without `rep movsb`.
const PIECE: usize = 2048;

/// A copy that may race. Rust has no atomic `memcpy`, so this calls the C library's through a
/// pointer that the compiler cannot see through: what runs is machine code, for which a race only
/// mixes bytes.
///
/// # Safety
/// Both ranges are valid for `len` bytes.
#[inline]
pub unsafe fn racy_copy(to: *mut u8, from: *const u8, len: usize) {
    type Copy = unsafe extern "C" fn(*mut libc::c_void, *const libc::c_void, usize) -> *mut libc::c_void;
    static COPY: Copy = libc::memmove;
    // On Zen 3, `rep movsb` takes 20 times as long if the target is up to 31 bytes further into its page than the
    // source. That is just where `malloc` puts a large buffer.
    let distance = to.addr().wrapping_sub(from.addr());
    if len > PIECE && (1..32).contains(&(distance % 4096)) && distance >= len {
        // SAFETY: by the caller's promise, and the target does not start inside the source.
        return unsafe { copy_in_pieces(to, from, len) };
    }
    // SAFETY: the static is always valid; the caller vouches for the ranges.
    unsafe { (&raw const COPY).read_volatile()(to.cast(), from.cast(), len) };
}

/// # Safety
/// As for `racy_copy`, and the target does not start inside the source.
#[inline(never)]
unsafe fn copy_in_pieces(to: *mut u8, from: *const u8, len: usize) {
    for at in (0..len).step_by(PIECE) {
        // SAFETY: a part of the ranges that the caller vouches for.
        unsafe { racy_copy(to.add(at), from.add(at), PIECE.min(len - at)) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_right_at_every_distance_and_overlap() {
        let original: Vec<u8> = (0..40_000_u32).map(|index| (index % 251) as u8).collect();
        for len in [PIECE, PIECE + 1, 3 * PIECE + 5] {
            for to in [0, 4096, 16_384, 20_480, 24_576].into_iter().flat_map(|page| page..page + 34) {
                let (mut copied, mut expected) = (original.clone(), original.clone());
                expected.copy_within(16_384..16_384 + len, to);
                let start = copied.as_mut_ptr();
                // SAFETY: both ranges are inside the vector.
                unsafe { racy_copy(start.add(to), start.add(16_384), len) };
                assert!(copied == expected, "{len} bytes to {to}");
            }
        }
    }
}
