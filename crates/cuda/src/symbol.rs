//! Kernels' symbols as C++ spells them.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// PyTorch's nested lambdas are deeper than the library allows by default.
const DEEPEST: u32 = 192;

/// The name without its parameters and return type. Any other text comes back as it is.
pub fn demangled(name: &str) -> String {
    let parsing = ParseOptions::default().recursion_limit(DEEPEST);
    // Without the prefix, a kernel called `f` would be read as the type `float`.
    let symbol = (name.starts_with("_Z")).then(|| Symbol::new_with_options(name, &parsing).ok());
    let options = DemangleOptions::new().no_params().no_return_type();
    (symbol.flatten())
        .and_then(|symbol| {
            symbol
                .demangle_with_options(&options.recursion_limit(DEEPEST))
                .ok()
        })
        .map_or_else(|| name.into(), |full| without_tags(&full))
}

/// Numba writes a kernel's compiler flags into such tags.
fn without_tags(name: &str) -> String {
    let mut parts = name.split("[abi:");
    let first = parts.next();
    let rest = parts.map(|part| part.split_once(']').map_or(part, |(_, rest)| rest));
    first.into_iter().chain(rest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_are_demangled() {
        assert_eq!(demangled("_ZN2at4fillIfEEvPT_i"), "at::fill<float>");
        assert_eq!(demangled("_ZN4main5scaleB2v1B4cw51EPf"), "main::scale");
        assert_eq!(demangled("f"), "f");
        assert_eq!(demangled("_Z!"), "_Z!");
    }
}
