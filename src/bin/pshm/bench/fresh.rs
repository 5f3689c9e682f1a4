//! Payloads that their sender writes before each send, and their check.
//!
//! A source that never changes stays in its reader's cache, which would flatter a single copy.

use pshm::command::with_widest_vectors;

use super::payloads::sum;

/// Fills `bytes` with words that count up from `first`.
#[inline(always)]
pub fn write(bytes: &mut [u8], first: u64) {
    let (words, rest) = bytes.as_chunks_mut();
    rest.fill(first as u8);
    with_widest_vectors(size_of_val(words), || {
        (first..).zip(words).for_each(|(count, word)| *word = count.to_ne_bytes());
    });
}

/// Reads every byte, and compares their sum with that of what `write` writes.
#[inline(always)]
pub fn has_sum_of(received: &[u8], first: u64) -> bool {
    let (words, rest) = received.as_chunks::<8>();
    let count = words.len() as u128;
    let expected = (count * u128::from(first) + count * count.saturating_sub(1) / 2) as u64;
    sum(words.as_flattened()) == expected && rest.iter().all(|&byte| byte == first as u8)
}

/// Compares every byte with what `write` writes.
pub fn is_exactly(received: &[u8], first: u64) -> bool {
    let (words, rest) = received.as_chunks();
    (first..).zip(words).all(|(count, word)| *word == count.to_ne_bytes()) && has_sum_of(rest, first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flipped_byte_or_an_old_payload_is_caught() {
        for len in (1..=130).chain([1001]) {
            let mut bytes = vec![0; len];
            write(&mut bytes, 7);
            assert!(has_sum_of(&bytes, 7) && is_exactly(&bytes, 7));
            assert!(!has_sum_of(&bytes, 8) && !is_exactly(&bytes, 8));
            for index in 0..len {
                bytes[index] ^= 0x80;
                assert!(!has_sum_of(&bytes, 7) && !is_exactly(&bytes, 7), "byte {index} of {len}");
                bytes[index] ^= 0x80;
            }
        }
    }
}
