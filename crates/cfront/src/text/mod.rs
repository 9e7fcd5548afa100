//! From a file's bytes to the syntax tree of the part that matters, with every token's place kept.
//!
//! `sources` finds the user's headers, with the `flags` of the command and of the project's build.
//! `preprocess` has the compiler work on copies of them, and `output` follows its line markers back.
//! `dialects` makes plain C of that, of which `choice` and `nest` take the loops for `syntax` to parse.

mod choice;
mod condition;
mod dialects;
mod file;
mod fixed;
mod flags;
mod guesses;
mod items;
mod lexer;
mod nest;
mod operands;
mod output;
mod preprocess;
mod rounding;
mod sources;
mod syntax;
mod work;

pub use choice::{Choice, choose};
pub use condition::integer_value;
pub use dialects::{LAYOUT, Language, check_words};
pub use file::{File, Origin};
pub use flags::Options;
pub use guesses::guesses;
pub use lexer::{Fixed, Token, closing, has_loop, last_opening, lex, spelled};
pub use nest::{CHOSEN, FIRST_PASS, end_of};
pub use output::Preprocessed;
pub use preprocess::{Preprocessor, Purpose};
pub use rounding::Reliance;
pub use sources::lines;
pub use syntax::Syntax;
pub use work::Workload;
