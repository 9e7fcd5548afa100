//! Figures and users' names as every report writes them.

use std::fmt::Display;

/// `bytes` with a binary prefix, and with three significant digits unless fewer are exact.
pub fn binary_size(bytes: f64) -> String {
    const PREFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    // A power of two that was computed may fall just short of its prefix.
    let power = ((bytes.max(1.0).log2() + 1e-9) as usize / 10).min(PREFIXES.len() - 1);
    let scaled = bytes / 1024_f64.powi(power as i32);
    let scale = match scaled {
        ..10.0 => 100.0,
        ..100.0 => 10.0,
        _ => 1.0,
    };
    format!("{} {}B", (scaled * scale).round() / scale, PREFIXES[power])
}

/// `1 core`, `2 cores`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// The items with `separator` between them.
pub fn joined<T: ToString>(items: &[T], separator: &str) -> String {
    Vec::from_iter(items.iter().map(T::to_string)).join(separator)
}

/// Whether a character ends a line, steers a terminal or reorders the text around it.
pub fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with each character that [`steers`] spelt out.
pub fn printable(text: &str) -> String {
    let shown = |character: char| {
        if steers(character) {
            character.escape_default().to_string()
        } else {
            character.to_string()
        }
    };
    text.chars().map(shown).collect()
}

/// A cell of a CSV file that no spreadsheet runs as a formula.
pub fn inert(text: &str) -> String {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && text.parse::<f64>().is_err() {
        format!("'{text}")
    } else {
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_has_three_digits_at_most() {
        let sizes = [0.0, 1023.0, 1024.0 - 1e-10, 1536.0, 46_490.0, 1_310_720.0];
        let printed = "0 B, 1023 B, 1 KiB, 1.5 KiB, 45.4 KiB, 1.25 MiB";
        assert_eq!(joined(&sizes.map(binary_size), ", "), printed);
    }

    #[test]
    fn a_name_can_neither_steer_a_terminal_nor_reorder_a_line() {
        let shown = printable("größe\n\u{1b}[2J\u{202e}");
        assert_eq!(shown, r"größe\n\u{1b}[2J\u{202e}");
    }

    #[test]
    fn a_formula_becomes_text_and_a_number_stays_one() {
        let cells = ["=1+1", " @x", "\tx", "-1.5", "a=b"].map(inert);
        assert_eq!(cells, ["'=1+1", "' @x", "'\tx", "-1.5", "a=b"]);
    }
}
