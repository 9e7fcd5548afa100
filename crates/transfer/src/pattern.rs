//! The data that is copied.
//!
//! No byte is zero, since zeros can take short cuts. Every word depends on its place and on the
//! copy that it is for, so data that is shifted, or left from an earlier copy, does not pass.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy)]
pub(crate) struct Pattern(u64);

impl Pattern {
    /// One that this process has not used before.
    pub fn fresh() -> Self {
        static USED: AtomicU64 = AtomicU64::new(0);
        Self(scramble(USED.fetch_add(1, Ordering::Relaxed)))
    }

    /// Writes the part that begins `offset` bytes into the pattern, a multiple of eight.
    pub fn write(self, offset: usize, bytes: &mut [u8]) {
        let (words, rest) = bytes.as_chunks_mut();
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.word(offset / 8 + index);
        }
        rest.copy_from_slice(&self.word(offset / 8 + words.len())[..rest.len()]);
    }

    /// The place in the pattern of the first byte that is not as [`Self::write`] leaves it.
    pub fn first_difference(self, offset: usize, bytes: &[u8]) -> Option<usize> {
        let mut words = bytes.as_chunks().0.iter().zip(offset / 8..);
        let wrong_word = words.position(|(word, index)| *word != self.word(index));
        let suspects = 8 * wrong_word.unwrap_or(bytes.len() / 8)..bytes.len();
        (suspects.map(|index| offset + index))
            .find(|place| bytes[place - offset] != self.word(place / 8)[place % 8])
    }

    fn word(self, index: usize) -> [u8; 8] {
        (scramble(self.0.wrapping_add(index as u64)) | 0x8080_8080_8080_8080).to_le_bytes()
    }
}

fn scramble(number: u64) -> u64 {
    let product = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_damaged_byte_is_found_and_none_is_zero() {
        let mut random = fastrand::Rng::with_seed(2);
        for length in 1..100 {
            let (pattern, offset) = (Pattern::fresh(), 8 * random.usize(..1000));
            let mut bytes = vec![0; length];
            pattern.write(offset, &mut bytes);
            assert!(!bytes.contains(&0));
            assert_eq!(pattern.first_difference(offset, &bytes), None);
            let place = random.usize(..length);
            bytes[place] ^= 1 << random.u32(..8);
            let found = pattern.first_difference(offset, &bytes);
            assert_eq!(found, Some(offset + place));
        }
    }

    #[test]
    fn stale_and_shifted_data_does_not_pass() {
        let (pattern, mut bytes) = (Pattern::fresh(), [0; 64]);
        pattern.write(0, &mut bytes);
        assert!(Pattern::fresh().first_difference(0, &bytes).is_some());
        assert!(pattern.first_difference(4096, &bytes).is_some());
    }
}
