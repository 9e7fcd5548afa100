//! Reads one function's syntax tree into a [`Program`], by running it once with symbolic counters.
//!
//! Integers are followed as [`Term`]s, and pointers as an array with subscripts. Whatever must hold
//! for the code to be safe is logged with the loops and branches around it, and proved at the end.
//! The text that is later compiled consists only of tokens that were understood here: a statement
//! that is left out of the program is edited out of the text too.

mod arithmetic;
mod calls;
mod changes;
mod declarations;
mod exits;
mod expressions;
mod findings;
mod function;
mod header;
mod jumps;
mod keeping;
mod loops;
mod moving;
mod places;
mod safety;
mod statements;
mod tables;
mod threads;
mod types;
mod values;

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use kernroof_ir::outline::Condition;
use kernroof_ir::{Constant, Type};
use lang_c::ast::FunctionDefinition;
use lang_c::span::{Node, Span};

pub use findings::{Finding, Note};
pub use function::{Reading, read};
pub use jumps::END;
pub use keeping::keeper;
pub use types::{Axis, CType, Extent};
pub use values::fold;

use crate::error::{Position, Reason, Refusal, Result, unsupported, within};
use crate::limits;
use crate::program::{Numeric, Statement, Variable};
use crate::prove::{Context, Interval, Prover};
use crate::text::Syntax;
use findings::Requirement;
use jumps::{DataBranch, Jump, Label};
use values::{Doubt, Known, Pointer};

/// The scopes that are always open: undeclared names, and the file's declarations.
const UNDECLARED: usize = 0;
const FILE: usize = 1;

struct Reader<'a> {
    syntax: &'a Syntax,
    given: &'a BTreeMap<String, i64>,
    functions: HashMap<&'a str, &'a Node<FunctionDefinition>>,
    /// The functions that have loops, or call one that has.
    with_loops: HashSet<&'a str>,
    scopes: Vec<HashMap<&'a str, Binding>>,
    frame: Frame,
    outer: Vec<Outer>,
    variables: Vec<Variable>,
    /// Each outer pointer is also the array of the same number, until it is made to point elsewhere.
    pointers: Vec<Declared>,
    state: State,
    context: Arc<Context>,
    /// The most passes that the current place can have.
    passes: i128,
    block: Vec<Statement>,
    log: Vec<Finding>,
    /// What each [`Doubt::Unproved`] stands for.
    unproved: Vec<Requirement>,
    effort: Cell<usize>,
    steps: usize,
}

#[derive(Clone)]
struct Binding {
    meaning: Meaning,
    /// An index into [`Reader::outer`].
    outer: Option<usize>,
}

#[derive(Clone)]
enum Meaning {
    Variable(usize),
    /// A size or a counter that nothing declares.
    Undeclared(usize),
    Constant(Constant),
    Pointer(usize),
    /// A table or a small array, as consecutive variables.
    Elements {
        first: usize,
        shape: Vec<i64>,
        is_fixed: bool,
    },
    Type(CType),
    /// It does no harm until it is used.
    Unusable(Refusal),
}

/// A name from outside the loops, which the generated function has to provide.
pub struct Outer {
    pub name: String,
    pub kind: OuterKind,
    pub at: Position,
}

pub enum OuterKind {
    Scalar {
        variable: usize,
        is_input: bool,
    },
    Pointer(usize),
    /// With its definition.
    FileScope(String),
}

/// A pointer or array variable.
#[derive(Clone)]
pub struct Declared {
    pub name: String,
    pub ty: CType,
    /// Whether the compiler may assume that nothing else reaches its elements.
    pub is_restricted: bool,
    pub is_assignable: bool,
    pub at: Position,
}

/// The function that is being read, which is a called one for a while.
#[derive(Clone, Copy, Default)]
struct Frame {
    first_scope: usize,
    calls: usize,
    result: Option<usize>,
    /// Of this function's innermost open loop: whether it holds further loops.
    in_outer_loop: Option<bool>,
    /// Whether data decide if the current place is reached.
    is_conditional: bool,
    /// The loops that are open in its callers.
    first_level: usize,
    /// The innermost of this function.
    data_branch: Option<DataBranch>,
    /// The type that the outermost function returns, if it is a number.
    returns: Option<Numeric>,
}

/// The values at the current place.
#[derive(Clone, Default)]
struct State {
    integers: Vec<Option<Known>>,
    pointers: Vec<Option<Pointer>>,
    /// Those of the statement that was just read, which have not landed yet.
    jumps: Vec<Jump>,
    /// Those that lie ahead in the open blocks.
    labels: Vec<Label>,
}

/// A place to come back to.
struct Mark {
    state: State,
    context: Arc<Context>,
    frame: Frame,
    passes: i128,
    lengths: [usize; 3],
}

impl<'a> Reader<'a> {
    fn at(&self, span: Span) -> Position {
        self.syntax.at(span)
    }

    fn spend(&mut self, steps: usize, span: Span) -> Result<()> {
        self.steps += steps;
        within(self.steps, limits::STEPS, "steps of reading", self.at(span))
    }

    fn mark(&mut self) -> Mark {
        self.steps += self.state.integers.len() + self.state.pointers.len();
        Mark {
            state: self.state.clone(),
            context: self.context.clone(),
            frame: self.frame,
            passes: self.passes,
            lengths: [self.scopes.len(), self.block.len(), self.log.len()],
        }
    }

    fn undo(&mut self, mark: Mark) {
        self.restore(mark.state);
        (self.context, self.frame, self.passes) = (mark.context, mark.frame, mark.passes);
        self.scopes.truncate(mark.lengths[0]);
        self.block.truncate(mark.lengths[1]);
        self.log.truncate(mark.lengths[2]);
    }

    /// Gives the state that it replaces.
    fn restore(&mut self, mut state: State) -> State {
        state.integers.resize(self.variables.len(), None);
        state.pointers.resize(self.pointers.len(), None);
        std::mem::replace(&mut self.state, state)
    }

    /// Runs `read`, and takes back all that it did if it fails.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mark = self.mark();
        read(self).inspect_err(|_| self.undo(mark))
    }

    /// Runs `read` only for its result.
    fn rehearse<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mark = self.mark();
        let result = read(self);
        self.undo(mark);
        result
    }

    /// Runs `read`, and gives the statements that it made.
    fn collect<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<Statement>)> {
        let around = std::mem::take(&mut self.block);
        let result = read(self);
        let made = std::mem::replace(&mut self.block, around);
        Ok((result?, made))
    }

    fn scoped<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(HashMap::new());
        let result = read(self);
        self.scopes.pop();
        result
    }

    fn assume(&mut self, guard: Condition) {
        if guard != Condition::Unknown {
            self.steps += self.context.guards.len();
            Arc::make_mut(&mut self.context).guards.push(guard);
        }
    }

    fn with_prover<T>(&self, ask: impl FnOnce(&Prover) -> T) -> T {
        let contents = |array: usize| Interval::of_type(self.pointers[array].ty.element.part);
        ask(&Prover {
            context: &self.context,
            contents: &contents,
            effort: &self.effort,
        })
    }

    fn find(&self, name: &str) -> Option<&Binding> {
        let own = self.scopes[self.frame.first_scope..].iter().rev();
        let mut visible = own.chain([&self.scopes[FILE], &self.scopes[UNDECLARED]]);
        visible.find_map(|scope| scope.get(name))
    }

    fn look_up(&mut self, name: &str, span: Span) -> Result<Meaning> {
        let at = self.at(span);
        let undeclared = || Reason::Undeclared(name.into()).at(at);
        let Binding { meaning, outer } = self.find(name).cloned().ok_or_else(undeclared)?;
        if let Meaning::Unusable(refusal) = meaning {
            return Err(refusal);
        }
        if let Some(outer) = outer {
            let is_called = self.frame.calls > 0;
            if is_called && !matches!(self.outer[outer].kind, OuterKind::FileScope(_)) {
                let fix = "pass it as a parameter, or make it const";
                return unsupported("a global variable in a called function", fix, at);
            }
            self.log.push(Finding::Uses { outer, is_called });
        }
        Ok(meaning)
    }

    fn bind(&mut self, name: &'a str, meaning: Meaning, kind: Option<OuterKind>, at: Position) {
        let meaning = match name.starts_with("kernroof_") || name.starts_with("__") {
            true => Meaning::Unusable(Reason::Invalid("this name is reserved; rename it").at(at)),
            false => meaning,
        };
        let outer = kind.map(|kind| {
            let name = name.to_owned();
            self.outer.push(Outer { name, kind, at });
            self.outer.len() - 1
        });
        if let Some(scope) = self.scopes.last_mut() {
            scope.insert(name, Binding { meaning, outer });
        }
    }

    fn new_variable(&mut self, name: &str, ty: Numeric, at: Position) -> Result<usize> {
        within(self.variables.len(), limits::VARIABLES, "variables", at)?;
        self.variables.push(Variable {
            name: name.to_owned(),
            ty,
            is_outer: false,
            value: None,
            is_returned: false,
        });
        self.state.integers.push(None);
        Ok(self.variables.len() - 1)
    }

    /// A variable whose value comes from `-D`, or else from `initial`, or else from the caller.
    fn new_input(
        &mut self,
        name: &str,
        ty: Numeric,
        initial: Option<Constant>,
        at: Position,
    ) -> Result<usize> {
        let variable = self.new_variable(name, ty, at)?;
        let value = self.given_value(name, ty, at)?.or(initial);
        self.variables[variable].is_outer = true;
        self.variables[variable].value = value;
        self.state.integers[variable] = match value {
            _ if ty.is_float() => None,
            Some(value) => Known::constant(value),
            // Reading goes on with a stand-in, so that all missing sizes are found at once.
            None => Some(Known {
                term: if ty.part == Type::Bool { 1 } else { 96 }.into(),
                doubts: vec![Doubt::Missing(variable)],
            }),
        };
        Ok(variable)
    }

    fn given_value(&self, name: &str, ty: Numeric, at: Position) -> Result<Option<Constant>> {
        let Some(&value) = self.given.get(name) else {
            return Ok(None);
        };
        if ty.is_complex || !(ty.is_float() || ty.part.integer_range().contains(&value.into())) {
            let (name, ty) = (name.to_owned(), ty.c_name());
            return Err(Reason::SizeOutOfRange { name, value, ty }.at(at));
        }
        Ok(Some(Constant::from_integer(ty.part, value.into())))
    }
}
