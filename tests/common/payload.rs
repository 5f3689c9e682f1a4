//! Payloads that follow from a key, such as `(sender, number)`, so that the receiver can check them.

use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};

pub fn payload(key: impl Hash, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fill(key, &mut bytes);
    bytes
}

pub fn fill(key: impl Hash, bytes: &mut [u8]) {
    let words = words(key, bytes.len());
    let (whole, rest) = bytes.as_chunks_mut();
    whole.iter_mut().enumerate().for_each(|(index, word)| *word = words(index));
    rest.copy_from_slice(&words(whole.len())[..rest.len()]);
}

/// Asserts that `bytes` is `payload(key, len)`, without allocating.
#[track_caller]
pub fn check(key: impl Hash + Debug, len: usize, bytes: &[u8]) {
    assert_eq!(bytes.len(), len, "payload {key:?} has the wrong length");
    let words = words(&key, len);
    let (whole, rest) = bytes.as_chunks();
    let wrong = whole.iter().enumerate().position(|(index, word)| *word != words(index));
    let wrong = wrong.or((!words(whole.len()).starts_with(rest)).then_some(whole.len()));
    assert_eq!(wrong, None, "payload {key:?} of {len} bytes differs in this word");
}

fn words(key: impl Hash, len: usize) -> impl Fn(usize) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    (key, len).hash(&mut hasher);
    let seed = hasher.finish();
    move |index| seed.wrapping_add(index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()
}
