//! Mutates valid sources. Whatever comes of it, there is an answer and no panic.

use fastrand::Rng;
use kernroof_cfront::Source;

use crate::spellings::corpus;
use crate::{effort, sizes};

const PIECES: &str = "( ) [ ] { } ; , * & - ++ -- += = == ? : / % << >> ! ~ # ## \\\n \n#define \n#if \n#endif \" ' /* \
    0 1 -1 2147483647 9223372036854775807 18446744073709551615u 1e999 0x7p3 N n i a b for while do if else \
    break continue return int long unsigned char double _Complex _Bool void const static typedef enum struct sizeof min é";

fn words(text: &str) -> Vec<&str> {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let starts = text
        .char_indices()
        .filter(|&(at, letter)| !is_word(letter) || !text[..at].ends_with(is_word));
    let starts = Vec::from_iter(starts.map(|(at, _)| at).chain([text.len()]));
    starts
        .windows(2)
        .map(|ends| &text[ends[0]..ends[1]])
        .collect()
}

fn mutant(random: &mut Rng, corpus: &[Vec<&'static str>]) -> String {
    let mut text = corpus[random.usize(..corpus.len())].clone();
    for _ in 0..random.u8(1..4) {
        let other = &corpus[random.usize(..corpus.len())];
        let (at, from) = (random.usize(..text.len()), random.usize(..other.len()));
        let class = |word: &str| {
            word.chars().next().map(|first| {
                (
                    first.is_alphabetic(),
                    first.is_numeric(),
                    "+-*/%<>&".contains(first),
                )
            })
        };
        let pieces = Vec::from_iter(PIECES.split(' '));
        let alike = Vec::from_iter(
            pieces
                .iter()
                .chain(&text)
                .copied()
                .filter(|piece| class(piece) == class(text[at])),
        );
        match random.u8(..8) {
            0 => text[at] = "",
            1 => text.insert(at, pieces[random.usize(..pieces.len())]),
            2 => drop(text.splice(
                at..at,
                other[from..].iter().take(random.usize(..30)).copied(),
            )),
            _ => text[at] = alike[random.usize(..alike.len())],
        }
    }
    text.concat()
}

#[test]
fn mutated_sources_get_an_answer() {
    let (corpus, mut accepted) = (Vec::from_iter(corpus().map(words)), 0);
    let cases = 1500 * effort();
    for seed in 0..cases {
        let mut random = Rng::with_seed(seed);
        let (text, mut sizes) = (mutant(&mut random, &corpus), sizes());
        if random.u8(..4) == 0 {
            let extremes = [0, 1, -1, i32::MAX.into(), 1 << 40, i64::MAX, i64::MIN];
            sizes
                .values_mut()
                .for_each(|size| *size = extremes[random.usize(..extremes.len())]);
        }
        let read = || {
            Source::parse("loop.c", text.as_bytes())?
                .with(&sizes)
                .map(|loops| loops.kernel().map_err(|error| error.to_string()))
        };
        match std::panic::catch_unwind(read).unwrap_or_else(|_| panic!("{text}\n{sizes:?}")) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(error.to_string().starts_with("loop.c:")),
        }
    }
    assert!(
        accepted > cases / 20,
        "only {accepted} of {cases} got past the parser"
    );
}
