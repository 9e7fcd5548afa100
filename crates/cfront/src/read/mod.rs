//! Reads one function's syntax tree into a routine, by running it once with symbolic counters.
//!
//! Integers are followed as terms, and pointers as an array with subscripts. Whatever must hold for
//! those to be what C computes is logged with the loops and branches around it, and proved at the end.
//! The text that is later compiled consists only of tokens that were understood here: a statement
//! that is left out of the routine is edited out of the text too.
//!
//! `reader` has the state, made of the data in `ctype`, `findings`, `names`, `state` and `values`.
//! `function` is the driver, and the other files each read one part of the language.

mod arithmetic;
mod calls;
mod changes;
mod ctype;
mod declarations;
mod exits;
mod expressions;
mod findings;
mod function;
mod header;
mod inductions;
mod inputs;
mod jumps;
mod keeping;
mod loops;
mod members;
mod names;
mod overwritten;
mod places;
mod proof;
mod reader;
mod records;
mod running;
mod sizeof;
mod sizes;
mod state;
mod statements;
mod swaps;
mod switch;
mod tables;
mod threads;
mod tree;
mod types;
mod values;

pub use ctype::Axis;
pub use findings::{Finding, Note};
pub use function::{Reading, read};
pub use jumps::END;
pub use keeping::keeper;
pub use names::Provided;
pub use values::fold;
