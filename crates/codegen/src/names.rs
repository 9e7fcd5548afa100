//! Identifiers for what users have named.
//!
//! Only the ASCII letters and digits of a name reach the code, behind a prefix and a number that
//! keep it apart from keywords and from every other identifier.

use kernroof_ir::{ArrayId, Kernel, ScalarId, Variable};

pub(crate) fn entry(kernel: &Kernel) -> String {
    identifier("kernroof", &kernel.name)
}

pub(crate) fn array(kernel: &Kernel, array: ArrayId) -> String {
    identifier(&format!("a{}", array.0), &kernel.arrays[array.0].name)
}

pub(crate) fn scalar(kernel: &Kernel, scalar: ScalarId) -> String {
    identifier(&format!("s{}", scalar.0), &kernel.scalars[scalar.0].name)
}

pub(crate) fn variable(kernel: &Kernel, variable: Variable) -> String {
    match variable {
        Variable::Counter(along) => format!("i{}", along.0),
        Variable::Extent(array, axis) => format!("extent{}_{axis}", array.0),
        Variable::Scalar(own) => scalar(kernel, own),
    }
}

fn identifier(prefix: &str, name: &str) -> String {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric());
    let words = std::iter::once(prefix).chain(words.filter(|word| !word.is_empty()));
    let mut identifier = words.collect::<Vec<_>>().join("_");
    identifier.truncate(64);
    identifier
}

#[cfg(test)]
mod tests {
    use super::identifier;

    #[test]
    fn only_letters_and_digits_of_a_name_reach_the_code() {
        assert_eq!(identifier("a0", "class"), "a0_class");
        assert_eq!(identifier("a1", "ρ"), "a1");
        assert_eq!(identifier("a2", "u\"); exit(1); /*\n"), "a2_u_exit_1");
    }
}
