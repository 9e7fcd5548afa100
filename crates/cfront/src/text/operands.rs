//! Tells from the tokens around a name what is done with it there.

use super::lexer::{Token, closing, is};

pub const SELECTORS: [&str; 2] = [".", "->"];
pub const WIDE_INTEGERS: [&str; 11] = [
    "int",
    "long",
    "signed",
    "unsigned",
    "size_t",
    "ssize_t",
    "ptrdiff_t",
    "int32_t",
    "uint32_t",
    "int64_t",
    "uint64_t",
];
const CHANGES: [&str; 13] = [
    "=", "++", "--", "+=", "-=", "*=", "/=", "%=", "<<=", ">>=", "&=", "|=", "^=",
];
/// The words that an expression may follow.
const BEFORE_OPERANDS: [&str; 5] = ["return", "else", "do", "case", "sizeof"];
/// A search through a statement gives up after so many tokens.
const FARTHEST: usize = 256;

fn follows(tokens: &[Token], at: usize, texts: &[&str]) -> bool {
    is(tokens, at.wrapping_sub(1), texts)
}

/// Whether it follows a type, a function's name, or a word such as `if`.
fn follows_word(tokens: &[Token], at: usize) -> bool {
    tokens[..at].last().is_some_and(Token::is_word) && !follows(tokens, at, &BEFORE_OPERANDS)
}

/// The innermost bracket that is open at this place.
pub fn opening(tokens: &[Token], at: usize) -> Option<usize> {
    let mut depth = 0;
    (0..at).rev().take(FARTHEST).find(|&own| {
        depth += tokens[own].nesting();
        depth > 0
    })
}

/// Where the operand starts that ends here, such as `grids[k].n`.
pub fn start_of_operand(tokens: &[Token], end: usize) -> usize {
    let mut at = end;
    loop {
        if is(tokens, at, &["]", ")"]) {
            at = opening(tokens, at).unwrap_or(0);
        }
        match at {
            1.. if tokens[at].is("[") => at -= 1,
            2.. if follows(tokens, at, &SELECTORS) => at -= 2,
            _ => return at,
        }
    }
}

/// Whether it is assigned, counted, or has its address taken. Macros put it in parentheses.
pub fn is_change(tokens: &[Token], at: usize) -> bool {
    let (mut start, mut next) = (start_of_operand(tokens, at), at + 1);
    while follows(tokens, start, &["("])
        && is(tokens, next, &[")"])
        && !follows_word(tokens, start - 1)
    {
        (start, next) = (start - 1, next + 1);
    }
    let is_operand = |own: &Token| own.is_name() || own.is("]") || own.text.parse::<u64>().is_ok();
    let is_mask = start >= 2 && is_operand(&tokens[start - 2]);
    is(tokens, next, &CHANGES)
        || follows(tokens, start, &["++", "--"])
        || (follows(tokens, start, &["&"]) && !is_mask)
}

/// Where the subscripts end that follow this place, and how many they are.
pub fn after_subscripts(tokens: &[Token], at: usize) -> (usize, usize) {
    let (mut end, mut count) = (at + 1, 0);
    while is(tokens, end, &["["]) {
        (end, count) = (closing(tokens, end).unwrap_or(end) + 1, count + 1);
    }
    (end, count)
}

/// The words of its type, if it follows them, or a comma in a statement that starts with them.
pub fn declared_type(tokens: &[Token], mut at: usize) -> Option<&[Token]> {
    let is_word = |at: usize| tokens.get(at).is_some_and(Token::is_word);
    if follows(tokens, at, &[","]) {
        let mut depth = 0;
        let mut earlier = tokens[..at].iter().rev().take(FARTHEST);
        let length = earlier.position(|token| {
            depth += token.nesting();
            depth > 0 || token.is(";") || (depth == -1 && token.is("}"))
        });
        at = at + 1 - length.or((at < FARTHEST).then_some(at))?;
    }
    follows_word(tokens, at).then_some(())?;
    let starts_with_pointer = is(tokens, at, &["*"]) && !tokens[at - 1].is_name();
    (is_word(at) || starts_with_pointer).then_some(())?;
    let start = (0..at).rev().take_while(|&own| is_word(own)).last()?;
    let end = (at..).find(|&own| !is_word(own))?;
    Some(&tokens[start..end - usize::from(!is(tokens, end, &["*"]))])
}

/// Whether a `declaration` is in the header of a loop that has ended before this place.
pub fn has_left_loop(tokens: &[Token], declaration: usize, at: usize) -> bool {
    let header = opening(tokens, declaration).filter(|&own| follows(tokens, own, &["for"]));
    let mut depth = 0;
    (header.unwrap_or(at)..at).any(|own| {
        depth += tokens[own].nesting();
        depth == 0 && is(tokens, own, &[";", "}"]) && !is(tokens, own + 1, &["else"])
    })
}

/// Whether it stands in the braces of an `enum` or a `struct`, whichever the `keyword` is.
pub fn is_inside(tokens: &[Token], at: usize, keyword: &str) -> bool {
    let has_keyword = |brace: usize| {
        [1, 2]
            .iter()
            .any(|&gap| is(tokens, brace.wrapping_sub(gap), &[keyword]))
    };
    opening(tokens, at).is_some_and(|brace| tokens[brace].is("{") && has_keyword(brace))
}

/// The function that is given it, or its address, as a whole argument.
pub fn callee(tokens: &[Token], at: usize) -> Option<&Token> {
    let is_whole = follows(tokens, at, &["&", "(", ",", ")"]) && is(tokens, at + 1, &[",", ")"]);
    let bracket = opening(tokens, at).filter(|&own| is_whole && tokens[own].is("("))?;
    tokens[..bracket].last().filter(|name| name.is_name())
}

/// Whether these tokens may start a struct's values in order, which name no member.
pub fn may_list_members(words: &[Token]) -> bool {
    let [before, opening, brace, first, next] = words else {
        return false;
    };
    let is_initializer = opening.is("=") && (!before.is("]") || first.is("{"));
    let is_literal = opening.is(")") && (next.is(",") || !first.is_word());
    brace.is("{") && !first.is_any(&[".", "}"]) && (is_initializer || is_literal)
}
