//! From a file's bytes to the syntax tree of the part that matters, with every token's place kept.

mod choice;
mod condition;
mod file;
mod headers;
mod items;
mod lexer;
mod macros;
mod preprocess;
mod syntax;
mod work;

pub use choice::{Choice, choose};
pub use condition::integer_value;
pub use file::File;
pub use lexer::{Token, has_loop, lex, spelled};
pub use preprocess::{Preprocessed, preprocess};
pub use syntax::Syntax;
pub use work::Workload;
