//! Payloads that differ from message to message, and their check.
//!
//! Each is a slice of one fixed pattern, starting a cache line after the last. So a sender writes nothing:
//! a stamp stored just before the copy would defeat store forwarding and be measured too.

use std::ops::{Deref, DerefMut, Range};

use pshm::command::with_widest_vectors;

/// Payloads repeat after this many. A power of two, since a division would show in the figures.
const PERIOD: usize = 256;
const LINE: usize = 64;

pub struct Payloads {
    pattern: Vec<u8>,
    places: Box<[Place; PERIOD]>,
}

/// One payload.
struct Place {
    start: usize,
    len: usize,
    sum: u64,
}

impl Payloads {
    pub fn new(len: usize) -> Self {
        Self::with_lengths(len, |_| len)
    }

    /// Lengths from `longest` down to a 4,096th of it, in halves, shuffled.
    pub fn mixed(longest: usize) -> Self {
        Self::with_lengths(longest, |place| longest >> (place * 7 % 13))
    }

    fn with_lengths(len: usize, len_at: impl Fn(usize) -> usize) -> Self {
        let mut pattern = vec![0; (PERIOD + 1) * LINE + len];
        let start = pattern.as_ptr().addr().wrapping_neg() % LINE;
        let mut noise = 1u64;
        for (index, byte) in pattern[start..].iter_mut().enumerate() {
            noise = noise.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
            // Numbering the lines makes even payloads of one byte differ.
            *byte = if index % LINE == 0 { (index / LINE) as u8 } else { (noise >> 56) as u8 };
        }
        // Each whole payload's words are the last one's, less a line and plus a line.
        let (words_end, mut of_words) = (len - len % 8, sum(&pattern[start..][..len - len % 8]));
        let places = std::array::from_fn(|place| {
            let (start, place_len) = (start + place * LINE, len_at(place));
            let bytes = &pattern[start..];
            let sum_here = if place_len == len {
                of_words.wrapping_add(sum(&bytes[words_end..len]))
            } else {
                sum(&bytes[..place_len])
            };
            of_words = of_words.wrapping_sub(sum(&bytes[..LINE])).wrapping_add(sum(&bytes[words_end..][..LINE]));
            Place { start, len: place_len, sum: sum_here }
        });
        Self { pattern, places: Box::new(places) }
    }

    pub fn mean_len(&self) -> usize {
        self.places.iter().map(|place| place.len).sum::<usize>() / PERIOD
    }

    /// What rank `from` sends as its message `number` to any one rank.
    #[inline(always)]
    pub fn get(&self, from: usize, number: u64) -> &[u8] {
        &self.pattern[self.range(from, number)]
    }

    /// Reads every byte of `received`.
    #[inline(always)]
    pub fn matches(&self, from: usize, number: u64, received: &[u8]) -> bool {
        let place = self.place(from, number);
        received.len() == place.len && sum(received) == place.sum
    }

    /// As `matches`, but false for all but one whole word.
    #[inline(always)]
    pub fn is_short_match(&self, from: usize, number: u64, received: &[u8]) -> bool {
        let place = self.place(from, number);
        received.try_into().is_ok_and(|word| place.len == size_of::<u64>() && u64::from_ne_bytes(word) == place.sum)
    }

    #[inline(always)]
    fn range(&self, from: usize, number: u64) -> Range<usize> {
        let Place { start, len, .. } = *self.place(from, number);
        start..start + len
    }

    #[inline(always)]
    fn place(&self, from: usize, number: u64) -> &Place {
        &self.places[(from + number as usize) % PERIOD]
    }
}

/// Private bytes that start at a page, as the peers' programs have.
pub struct Aligned {
    bytes: Vec<u8>,
    start: usize,
}

impl Aligned {
    pub fn new(len: usize) -> Self {
        const PAGE: usize = 4096;
        let mut bytes = vec![1; len + PAGE];
        let start = bytes.as_ptr().addr().wrapping_neg() % PAGE;
        bytes.truncate(start + len);
        Self { bytes, start }
    }
}

impl Deref for Aligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}

/// The peers' programs are built for the processor, and a pass over the bytes must not cost more here.
#[inline(always)]
pub fn sum(bytes: &[u8]) -> u64 {
    with_widest_vectors(bytes.len(), || sum_words(bytes))
}

#[inline(always)]
fn sum_words(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let rest = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    words.iter().fold(rest, |sum, &word| sum.wrapping_add(u64::from_ne_bytes(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths() -> impl Iterator<Item = usize> {
        (1..=130).chain([1024, 1 << 16, (1 << 16) + 1])
    }

    #[test]
    fn any_flipped_byte_is_caught() {
        for len in lengths() {
            let payloads = Payloads::new(len);
            let mut received = payloads.get(2, 7).to_vec();
            assert!(payloads.matches(2, 7, &received));
            for index in (0..len).rev().step_by(1 + len / 2048) {
                for flip in [0x01, 0x80, 0xff] {
                    received[index] ^= flip;
                    assert!(!payloads.matches(2, 7, &received), "byte {index} of {len}");
                    received[index] ^= flip;
                }
            }
        }
    }

    #[test]
    fn a_repeated_or_misattributed_message_is_caught() {
        for len in lengths() {
            let payloads = Payloads::new(len);
            for number in 0..2 * PERIOD as u64 {
                let received = payloads.get(0, number);
                assert_eq!(payloads.is_short_match(0, number, received), len == 8);
                assert!(!payloads.is_short_match(0, number + 1, received));
                assert!(payloads.matches(0, number, received));
                assert!(!payloads.matches(0, number + 1, received), "message {number} of {len} bytes");
                assert!(!payloads.matches(1, number, received), "message {number} of {len} bytes");
            }
        }
    }

    #[test]
    fn a_wrong_length_is_caught() {
        let empty = Payloads::new(0);
        assert!(empty.matches(0, 0, empty.get(0, 0)));
        assert!(!empty.matches(0, 0, &[0]));
        assert!(!Payloads::new(1).matches(0, 0, &[]));
    }
}
