//! Reading the instructions that gcc and clang write. One that is not known counts as a simple one.

pub(super) mod aarch64;
pub(super) mod x86;

fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}
