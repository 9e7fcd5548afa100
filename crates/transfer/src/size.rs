//! Sizes as people write them: `1024`, `64KiB`, `1.5GB`, and lists and ranges such as `4KiB..1GiB`.
//!
//! A bare number counts MiB, as in fast-interconnects. A range doubles, and includes both ends.

use std::iter::successors;

use crate::{Error, Result};

/// Far above any memory, and low enough that rounding up to pages cannot overflow.
pub(crate) const LARGEST: usize = 1 << 50;

/// The sizes in bytes that a comma-separated list of sizes and ranges stands for.
pub fn parse_sizes(list: &str) -> Result<Vec<usize>> {
    let mut sizes = Vec::new();
    for item in list.split(',') {
        let (first, last) = item.split_once("..").unwrap_or((item, item));
        let refuse = || Error::BadSize(item.into());
        let first = parse_size(first).ok_or_else(refuse)?;
        let last = parse_size(last).filter(|&last| last >= first);
        let last = last.ok_or_else(refuse)?;
        sizes
            .extend(successors(Some(first), |size| Some(2 * size)).take_while(|&size| size < last));
        sizes.push(last);
    }
    Ok(sizes)
}

fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit: u64 = match &text[number.len()..] {
        "b" => 1,
        "k" | "kib" => 1 << 10,
        "" | "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        "t" | "tib" => 1 << 40,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => return None,
    };
    // `1...4` would otherwise read as a range that ends at 0.4.
    let number = Some(number.trim()).filter(|digits| !digits.starts_with('.'))?;
    let bytes = (number.parse::<f64>().ok()? * unit as f64).round();
    (1.0..=LARGEST as f64)
        .contains(&bytes)
        .then_some(bytes as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_number_is_mebibytes_and_units_mean_what_they_say() {
        let sizes = parse_sizes("2, 7B,4kib,4 kB,1.5G,1.1MB").unwrap();
        assert_eq!(sizes, [2 << 20, 7, 4096, 4000, 3 << 29, 1_100_000]);
    }

    #[test]
    fn a_range_doubles_and_includes_both_ends() {
        let powers = Vec::from_iter((12..=30).map(|power| 1usize << power));
        assert_eq!(parse_sizes("4KiB..1GiB").unwrap(), powers);
        assert_eq!(parse_sizes("3B..20B,1B").unwrap(), [3, 6, 12, 20, 1]);
    }

    #[test]
    fn what_is_no_size_is_refused_by_name() {
        let mistakes = "0 -1 nan inf 1e99 4X 2..1 ..4 4.. 1..2..4 0.1...4 0.2B é 1é 9999TiB";
        for text in mistakes.split(' ').chain([""]) {
            let error = parse_sizes(&format!("1,{text}")).unwrap_err().to_string();
            assert!(
                error.starts_with(&format!("{text:?} is no size")),
                "{error}"
            );
        }
    }

    #[test]
    fn a_printed_size_reads_back_within_its_digits() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let bytes = random.usize(1..LARGEST) >> random.u32(0..49) | 1;
            let read = parse_sizes(&crate::error::size(bytes)).unwrap()[0];
            assert!((read as f64 / bytes as f64 - 1.0).abs() < 0.006, "{bytes}");
        }
    }
}
