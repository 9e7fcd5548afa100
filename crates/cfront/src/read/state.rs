//! What is known at the place that is being read: the values, the jumps under way, and the function.

use kernroof_ir::outline::Condition;

use super::values::{Known, Pointer};
use crate::routine::Numeric;

#[derive(Clone, Default)]
pub struct State {
    pub integers: Vec<Option<Known>>,
    pub pointers: Vec<Option<Pointer>>,
    /// Those of the statement that was just read, which have not landed yet.
    pub jumps: Vec<Jump>,
    /// Those that lie ahead in the open blocks, each with the number of loops around it.
    pub labels: Vec<(String, usize)>,
}

/// The function that is being read, which is a called one for a while.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub first_scope: usize,
    /// How many calls are open.
    pub calls: usize,
    /// The variable that takes what a called function returns.
    pub result: Option<usize>,
    /// The object that takes it, if it is a struct.
    pub struct_result: Option<usize>,
    /// Whether this function has loops, and is called from no innermost one.
    pub is_outside: bool,
    /// Of this function's innermost open loop: whether it holds further loops.
    pub in_outer_loop: Option<bool>,
    /// Whether data decide if the current place is reached.
    pub is_conditional: bool,
    /// The loops that are open in its callers.
    pub first_level: usize,
    /// The innermost of this function.
    pub data_branch: Option<DataBranch>,
    /// The innermost of this function.
    pub switch: Option<Switch>,
    /// Whether this text is read several times, for several calls or for the passes of a loop.
    pub is_repeated: bool,
    /// The type that the outermost function returns, if it is a number.
    pub returns: Option<Numeric>,
}

#[derive(Clone, Copy)]
pub struct Switch {
    /// In the text that was parsed.
    pub end: usize,
    /// The loops around it.
    pub levels: usize,
}

/// A side of a branch that data decide.
#[derive(Clone, Copy)]
pub struct DataBranch {
    /// The loops around it.
    pub levels: usize,
    /// Whether counters alone can lead here too.
    pub is_mixed: bool,
}

#[derive(Clone)]
pub struct Jump {
    pub to: Destination,
    /// The loops that are open where it lands.
    pub levels: usize,
    pub when: Condition,
}

#[derive(Clone, PartialEq)]
pub enum Destination {
    NextPass,
    AfterLoop,
    Label(String),
    /// A case of a switch, or its end, in the text that was parsed.
    Place(usize),
    /// Of the function.
    End,
}

/// What a statement is the last one of.
#[derive(Clone, Copy, PartialEq)]
pub enum Tail {
    Nothing,
    Loop,
    Function,
}
