//! Bytes as tools and shells save them, to the JSON of the standard.

/// The text of a JSON file, with `null` for what is no number.
pub fn strict_json(bytes: Vec<u8>) -> String {
    with_non_numbers_as("null", &decode(bytes))
}

/// UTF-8, or what a byte order mark says, as in the UTF-16 that PowerShell redirects to.
pub fn decode(bytes: Vec<u8>) -> String {
    encoding_rs::UTF_8.decode(&bytes).0.into_owned()
}

/// Google Benchmark and Python write `NaN` and `Infinity` bare. They become `stand_in`.
pub fn with_non_numbers_as(stand_in: &str, text: &str) -> String {
    const WORDS: [&str; 4] = ["NaN", "-NaN", "Infinity", "-Infinity"];
    let mut json = String::with_capacity(text.len());
    let (mut copied, mut in_string, mut escaped) = (0, false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'N' | b'I' | b'-' if !in_string && at >= copied => {
                let rest = &text[at..];
                // The second test lets a file that was cut within a word end there.
                let found = |word: &&str| rest.starts_with(word) || word.starts_with(rest);
                if let Some(word) = WORDS.into_iter().find(found).filter(|_| at > 0) {
                    json.extend([&text[copied..at], stand_in]);
                    copied = text.len().min(at + word.len());
                }
            }
            _ => {}
        }
    }
    json + &text[copied..]
}
