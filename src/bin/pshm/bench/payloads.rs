//! Payloads that differ from message to message, and their check.
//!
//! Each is a slice of one fixed pattern, starting a cache line after the last. So a sender writes nothing:
//! a stamp stored just before the copy would defeat store forwarding and be measured too.

use std::ops::Range;

/// Payloads repeat after this many. A power of two, since a division would show in the figures.
const PERIOD: usize = 256;
const LINE: usize = 64;
/// Past this length, summing every payload in advance would take too long, and bytes are compared instead.
const LONGEST_SUMMED: usize = 64 << 10;

pub struct Payloads {
    pattern: Vec<u8>,
    /// Where the pattern's first cache line starts.
    start: usize,
    len: usize,
    sums: Option<[u64; PERIOD]>,
}

impl Payloads {
    pub fn new(len: usize) -> Self {
        let mut pattern = vec![0; (PERIOD + 1) * LINE + len];
        let start = pattern.as_ptr().addr().wrapping_neg() % LINE;
        let mut noise = 1u64;
        for (index, byte) in pattern[start..].iter_mut().enumerate() {
            noise = noise.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
            // Numbering the lines makes even payloads of one byte differ.
            *byte = if index % LINE == 0 { (index / LINE) as u8 } else { (noise >> 56) as u8 };
        }
        let sum_at = |place: usize| sum(&pattern[start + place * LINE..][..len]);
        let sums = (len <= LONGEST_SUMMED).then(|| std::array::from_fn(sum_at));
        Self { pattern, start, len, sums }
    }

    /// What rank `from` sends as its message `number` to any one rank.
    #[inline(always)]
    pub fn get(&self, from: usize, number: u64) -> &[u8] {
        &self.pattern[self.range(from, number)]
    }

    /// The same, for a call that takes one buffer to send or to receive.
    pub fn get_mut(&mut self, from: usize, number: u64) -> &mut [u8] {
        let range = self.range(from, number);
        &mut self.pattern[range]
    }

    /// Reads every byte of `received`.
    #[inline(always)]
    pub fn matches(&self, from: usize, number: u64, received: &[u8]) -> bool {
        match &self.sums {
            Some(sums) => received.len() == self.len && sum(received) == sums[place(from, number)],
            None => received == self.get(from, number),
        }
    }

    #[inline(always)]
    fn range(&self, from: usize, number: u64) -> Range<usize> {
        let start = self.start + place(from, number) * LINE;
        start..start + self.len
    }
}

#[inline(always)]
fn place(from: usize, number: u64) -> usize {
    (from + number as usize) % PERIOD
}

#[inline(always)]
fn sum(bytes: &[u8]) -> u64 {
    if let Ok(word) = bytes.try_into() {
        return u64::from_ne_bytes(word);
    }
    let (words, rest) = bytes.as_chunks();
    let rest = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    words.iter().fold(rest, |sum, &word| sum.wrapping_add(u64::from_ne_bytes(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths() -> impl Iterator<Item = usize> {
        (1..=130).chain([1024, LONGEST_SUMMED, LONGEST_SUMMED + 1])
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
