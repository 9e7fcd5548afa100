//! The values of `-D`: numbers and ranges, and their cross product.

use std::collections::BTreeMap;
use std::ffi::OsString;

/// Far more than anyone reads.
const MOST_CASES: usize = 100_000;

/// A `-D` that cannot be used.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum SizeError {
    #[error("-D takes a name and then a value, as in -D N 500, and {0:?} is no name")]
    Name(String),

    #[error(
        "{0:?} is no size: give a whole number, or a range such as 10-20, 100-900:5 or 10-10000:4log"
    )]
    Value(String),

    #[error("the ranges make more than {MOST_CASES} cases: give each a count, as in 100-90000:20")]
    TooMany,
}

/// A command line in which a compiler's `-DN=500` and `-D N=500` have become `-D N 500`, and what
/// gives no size, as `-DFAST` and `-DREAL=float`, has become `--macro FAST 1` and `--macro REAL float`.
pub(crate) fn split_definitions(words: Vec<OsString>) -> Vec<OsString> {
    let (mut split, mut words) = (Vec::<OsString>::new(), words.into_iter().peekable());
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        let previous = split.last().and_then(|word| word.to_str());
        let definition = match previous {
            Some("-D" | "--define") if text.contains('=') => split.pop().map(|_| text),
            Some("--compiler-flags") => None,
            _ => text.strip_prefix("-D").filter(|rest| !rest.is_empty()),
        };
        let Some(definition) = definition else {
            split.push(word);
            continue;
        };
        let is_size = |value: &str| !matches!(values(value), Err(SizeError::Value(_)));
        let has_value = words
            .peek()
            .and_then(|next| next.to_str())
            .is_some_and(is_size);
        let parts: &[&str] = match definition.split_once('=') {
            Some((name, value)) if is_size(value) || !is_word(name) => &["-D", name, value],
            Some((name, text)) => &["--macro", name, text],
            None if has_value || !is_word(definition) => &["-D", definition],
            None => &["--macro", definition, "1"],
        };
        split.extend(parts.iter().map(OsString::from));
    }
    split
}

fn is_word(name: &str) -> bool {
    !name.is_empty() && (name.chars()).all(|letter| letter.is_alphanumeric() || letter == '_')
}

/// Every combination, with the last name changing fastest. `words` are names and values in turn, a
/// later value replaces an earlier one, and `.` stands for those of `needed` that have none.
pub(crate) fn cases(
    words: &[String],
    needed: &[String],
) -> Result<Vec<BTreeMap<String, i64>>, SizeError> {
    let mut axes: Vec<(Vec<&String>, Vec<i64>)> = Vec::new();
    let is_given = |name: &&String| words.iter().step_by(2).any(|word| word == *name);
    for (at, pair) in words.chunks_exact(2).enumerate() {
        let name = &pair[0];
        if name != "."
            && (name.is_empty()
                || !name
                    .chars()
                    .all(|letter| letter.is_alphanumeric() || "_.->[]*()".contains(letter)))
        {
            return Err(SizeError::Name(name.clone()));
        }
        let values = values(&pair[1])?;
        if words[2 * at + 2..]
            .iter()
            .step_by(2)
            .any(|later| later == name)
        {
            continue;
        }
        // The sizes that `.` stands for change together.
        let names = match &**name {
            "." => needed.iter().filter(|size| !is_given(size)).collect(),
            _ => vec![name],
        };
        axes.extend((!names.is_empty()).then_some((names, values)));
    }
    if axes
        .iter()
        .map(|(_, values)| values.len() as f64)
        .product::<f64>()
        > MOST_CASES as f64
    {
        return Err(SizeError::TooMany);
    }
    let mut cases = vec![BTreeMap::new()];
    for (names, values) in axes {
        let with = |case: &BTreeMap<String, i64>, value| {
            case.clone()
                .into_iter()
                .chain(names.iter().map(|&name| (name.clone(), value)))
                .collect()
        };
        cases = (cases
            .iter()
            .flat_map(|case| values.iter().map(|&value| with(case, value))))
        .collect();
    }
    Ok(cases)
}

/// Reads `500`, `1e6` or `start-stop[:count[log[base]]]`. The base changes nothing.
fn values(text: &str) -> Result<Vec<i64>, SizeError> {
    let wrong = || SizeError::Value(text.into());
    let lower = text.trim().to_lowercase();
    if let Some(single) = number(&lower) {
        return Ok(vec![single]);
    }
    let (range, spacing) = lower
        .split_once(':')
        .map_or((&*lower, None), |(range, spacing)| (range, Some(spacing)));
    let (start, stop) = range.split_once('-').ok_or_else(wrong)?;
    let (start, stop) = number(start)
        .zip(number(stop))
        .filter(|&(_, stop)| stop >= 0)
        .ok_or_else(wrong)?;
    let (count, is_log) = match spacing.map(|spacing| spacing.split_once("log").ok_or(spacing)) {
        None => (Some(start.abs_diff(stop).saturating_add(1)), false),
        Some(Err(count)) => (count.parse().ok(), false),
        Some(Ok((count, base))) => {
            let is_valid = start.min(stop) > 0 && (base.is_empty() || base.parse::<u32>().is_ok());
            (count.parse().ok().filter(|_| is_valid), true)
        }
    };
    let count = count.filter(|&count| count > 0).ok_or_else(wrong)?;
    if count > MOST_CASES as u64 {
        return Err(SizeError::TooMany);
    }
    let (from, to) = (start as f64, stop as f64);
    let value = |at: u64| match at as f64 / (count - 1).max(1) as f64 {
        0.0 => start,
        1.0 => stop,
        share if is_log => (from * (to / from).powf(share)).round() as i64,
        share => (from + (to - from) * share).round_ties_even() as i64,
    };
    let mut values = Vec::from_iter((0..count).map(value));
    values.dedup();
    Ok(values)
}

fn number(text: &str) -> Option<i64> {
    let is_whole =
        |figure: &f64| figure.fract() == 0.0 && figure.abs() < 1e15 && text.contains('e');
    let scientific = || Some(text.parse().ok().filter(is_whole)? as i64);
    text.parse().ok().or_else(scientific)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(words: &str) -> Result<Vec<Vec<i64>>, SizeError> {
        let words = Vec::from_iter(words.split(' ').map(String::from));
        let all = cases(&words, &["K", "M", "N"].map(String::from))?;
        Ok(all
            .into_iter()
            .map(|case| case.into_values().collect())
            .collect())
    }

    #[test]
    fn ranges_are_linear_or_logarithmic_and_include_both_ends() {
        assert_eq!(values("3-6"), Ok(vec![3, 4, 5, 6]));
        assert_eq!(values("100-900:3"), Ok(vec![100, 500, 900]));
        assert_eq!(values("10-1e4:4log10"), Ok(vec![10, 100, 1000, 10_000]));
        assert_eq!(values("1-2:9LOG"), Ok(vec![1, 2]));
        assert_eq!(values("-3"), Ok(vec![-3]));
    }

    #[test]
    fn ranges_are_crossed_and_a_dot_fills_in_the_rest() {
        assert_eq!(of("M 1-2 N 5-6").unwrap(), [[1, 5], [1, 6], [2, 5], [2, 6]]);
        assert_eq!(of(". 7-8 M 1 M 2").unwrap(), [[7, 2, 7], [8, 2, 8]]);
    }

    #[test]
    fn a_compilers_definitions_are_taken_too() {
        let given = "-DN=5 -D M=1-3 -DK 7 -D L 8 -D T=float --compiler-flags -DX=1 -DF a=b.c";
        let split = split_definitions(given.split(' ').map(OsString::from).collect());
        assert_eq!(
            split.join(" ".as_ref()),
            "-D N 5 -D M 1-3 -D K 7 -D L 8 --macro T float --compiler-flags -DX=1 --macro F 1 a=b.c"
        );
    }

    #[test]
    fn bad_sizes_are_refused_at_once() {
        for value in [
            "", "x", "1.5", "1.000", "1-", "1-5:0", "0-5:3log", "1-5:3lin", "1--5",
        ] {
            assert_eq!(values(value), Err(SizeError::Value(value.into())));
        }
        assert_eq!(of("N 1-9000000000000"), Err(SizeError::TooMany));
        assert_eq!(of("N 1-9000 M 1-9000"), Err(SizeError::TooMany));
        assert_eq!(of("N=5 x.c"), Err(SizeError::Name("N=5".into())));
    }
}
