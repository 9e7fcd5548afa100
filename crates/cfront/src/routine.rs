//! What the loops do, with names, types, pointers and sizes resolved.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use kernroof_ir::outline::{Condition, Term};
use kernroof_ir::{Binary, Comparison, Constant, Interval, Math, Type, Unary};

use crate::error::Position;
use crate::spelling::c_type;
use crate::unit::RowStarts;

/// An arithmetic type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Numeric {
    pub part: Type,
    pub is_complex: bool,
}

impl From<Type> for Numeric {
    fn from(part: Type) -> Self {
        let is_complex = false;
        Self { part, is_complex }
    }
}

impl Numeric {
    pub fn complex(part: Type) -> Self {
        let is_complex = true;
        Self { part, is_complex }
    }

    /// After C's integer promotions.
    pub fn promoted(self) -> Self {
        match self.part.size() {
            ..4 => Type::Int32.into(),
            _ => self,
        }
    }

    pub fn is_float(self) -> bool {
        self.part.is_float()
    }

    pub fn size(self) -> usize {
        self.part.size() << usize::from(self.is_complex)
    }

    pub fn c_name(self) -> &'static str {
        match self.part {
            Type::Float32 if self.is_complex => "float _Complex",
            Type::Float64 if self.is_complex => "double _Complex",
            part => c_type(part),
        }
    }
}

/// The function that was read.
pub struct Routine {
    pub arrays: Vec<Array>,
    pub variables: Vec<Variable>,
    pub body: Vec<Statement>,
}

impl Routine {
    /// The place in the outline of an array that is used, or of the one that it is a member of.
    pub fn public(&self, array: usize) -> usize {
        let home = self.arrays[array].home.unwrap_or(array);
        self.arrays[home].public.unwrap_or(0)
    }
}

/// The array that stands for the outcomes of tests of data: 0 where one holds, and -1 where not.
pub const BY_DATA: usize = 0;

/// The tests of data that choose among these subscripts' values, each as an element of [`BY_DATA`].
pub fn decisions(subscripts: &[Term]) -> BTreeSet<&[Term]> {
    let loads = subscripts.iter().flat_map(Term::loads);
    loads
        .filter_map(|(array, at)| (array == BY_DATA).then_some(at))
        .collect()
}

/// A number in a struct.
pub struct Leaf {
    /// Such as `.position.x`.
    pub path: String,
    /// In bytes.
    pub offset: i64,
    pub ty: Numeric,
}

pub struct Array {
    pub name: String,
    pub element: Numeric,
    /// Empty if it is not used.
    pub shape: Vec<i64>,
    /// Its place in the outline, if it is used.
    pub public: Option<usize>,
    pub is_written: bool,
    /// Whether only indirect accesses decide a length.
    pub is_guessed: bool,
    /// The values that it is given, if it holds subscripts or divisors.
    pub contents: Option<Interval>,
    pub row_starts: Option<RowStarts>,
    /// Of an array of structs: the elements that one struct covers, which are its last axis.
    pub width: Option<i64>,
    pub leaves: Vec<Leaf>,
    /// The array of structs of which this is one member. It has that one's subscripts.
    pub home: Option<usize>,
}

impl Array {
    pub fn new(name: &str, element: Numeric) -> Self {
        Self {
            name: name.to_owned(),
            element,
            shape: Vec::new(),
            public: None,
            is_written: false,
            is_guessed: false,
            contents: None,
            row_starts: None,
            width: None,
            leaves: Vec::new(),
            home: None,
        }
    }

    /// Those that an array of integers may hold.
    pub fn values(&self) -> Interval {
        self.contents
            .unwrap_or(Interval::of_type(self.element.part))
    }
}

/// A scalar, or an element of a table or of a small array that is declared inside a loop.
pub struct Variable {
    pub name: String,
    pub ty: Numeric,
    /// Whether it is declared outside all loops and branches.
    pub is_outer: bool,
    /// Whether it starts with the caller's value.
    pub is_input: bool,
    /// The value that a `-D` or the file gives it.
    pub value: Option<Constant>,
    /// Where the file does.
    pub fixed_at: Option<Position>,
    pub is_returned: bool,
}

impl Variable {
    pub fn new(name: &str, ty: Numeric) -> Self {
        Self {
            name: name.to_owned(),
            ty,
            is_outer: false,
            is_input: false,
            value: None,
            fixed_at: None,
            is_returned: false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Access {
    pub array: usize,
    pub subscripts: Vec<Term>,
    pub is_conditional: bool,
    pub at: Position,
}

/// One of several consecutive variables.
#[derive(Clone, Debug)]
pub struct Element {
    pub variables: Range<usize>,
    pub index: Term,
}

#[derive(Clone, Debug)]
pub enum Place {
    Variable(usize),
    Element(Element),
    Memory(Access),
}

#[derive(Clone, Debug)]
pub enum Expression {
    Constant(Constant),
    /// An integer that follows from the counters.
    Index(Term, Type),
    Read(Place),
    /// With the result's type. Operands have been converted as C does.
    Operation(Operator, Numeric, Vec<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Unary(Unary),
    Binary(Binary),
    Compare(Comparison),
    Select,
    Convert,
    MultiplyAdd,
    /// `fmin`.
    Minimum,
    /// `fmax`.
    Maximum,
    Call(Math),
    /// A library function that kernels lack.
    OtherCall,
    /// An instruction or two that kernels lack, such as rounding or taking a real part.
    OtherInstruction,
}

#[derive(Clone)]
pub enum Statement {
    Assign(Place, Expression, Position),
    Branch {
        condition: Expression,
        sides: [Vec<Statement>; 2],
        /// The variables from this one on are declared within it.
        first_local: usize,
        at: Position,
    },
    Loop(Loop),
}

#[derive(Clone)]
pub struct Loop {
    pub counter: String,
    pub first: Term,
    /// Inclusive.
    pub last: Term,
    pub step: i64,
    pub body: Vec<Statement>,
    /// For pointers that trade arrays: where one points before a pass, and where after it.
    pub swaps: Vec<(usize, usize)>,
    pub at: Position,
}

impl Loop {
    /// The number of passes, if it is always the same.
    pub fn passes(&self) -> Option<i64> {
        match distance(&self.first, &self.last, self.step)?.as_constant()? {
            ..0 => Some(0),
            ahead => (ahead / self.step.abs()).checked_add(1),
        }
    }
}

/// How far `last` lies ahead of `first`, for a counter with this step.
pub fn distance(first: &Term, last: &Term, step: i64) -> Option<Term> {
    last.plus(-1, first)?.times(step.signum())
}

/// When a comparison of two terms holds.
pub fn compared(comparison: Comparison, a: &Term, b: &Term) -> Condition {
    match comparison {
        Comparison::Less => Condition::exceeds(b, a, 1),
        Comparison::LessOrEqual => Condition::exceeds(b, a, 0),
        Comparison::Equal => Condition::equal(a, b),
        Comparison::NotEqual => Condition::equal(a, b).opposite(),
    }
}

impl Element {
    /// A plain variable, if the index is a number.
    pub fn place(self) -> Place {
        let nth = |offset: i64| self.variables.clone().nth(offset.try_into().ok()?);
        let variable = self.index.as_constant().and_then(nth);
        variable.map_or(Place::Element(self), Place::Variable)
    }
}

impl Place {
    pub fn variables(&self) -> Range<usize> {
        match self {
            Self::Variable(variable) => *variable..variable + 1,
            Self::Element(element) => element.variables.clone(),
            Self::Memory(_) => 0..0,
        }
    }

    pub fn terms(&self) -> &[Term] {
        match self {
            Self::Variable(_) => &[],
            Self::Element(element) => std::slice::from_ref(&element.index),
            Self::Memory(access) => &access.subscripts,
        }
    }
}

impl Expression {
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        if let Self::Operation(_, _, operands) = self {
            operands.iter().for_each(|operand| operand.visit(visit));
        }
        visit(self);
    }
}

impl Statement {
    pub fn at(&self) -> Position {
        match self {
            Self::Assign(_, _, at) | Self::Branch { at, .. } | Self::Loop(Loop { at, .. }) => *at,
        }
    }

    /// What it computes itself, apart from the statements inside it.
    pub fn expression(&self) -> Option<&Expression> {
        match self {
            Self::Assign(_, value, _) => Some(value),
            Self::Branch { condition, .. } => Some(condition),
            Self::Loop(_) => None,
        }
    }

    pub fn has_loop(&self) -> bool {
        match self {
            Self::Assign(..) => false,
            Self::Branch { sides, .. } => sides.iter().flatten().any(Self::has_loop),
            Self::Loop(_) => true,
        }
    }
}

/// What some statements read and write, with all that is inside them.
#[derive(Default)]
pub struct Uses<'a> {
    pub reads: Vec<&'a Place>,
    pub writes: Vec<&'a Place>,
    pub terms: Vec<&'a Term>,
    pub loops: Vec<&'a Loop>,
}

impl<'a> Uses<'a> {
    pub fn of(statements: &'a [Statement]) -> Self {
        let mut uses = Self::default();
        statements.iter().for_each(|statement| uses.add(statement));
        uses
    }

    /// All that they read or write.
    pub fn places(&self) -> Vec<&'a Place> {
        [&self.reads[..], &self.writes].concat()
    }

    fn add(&mut self, statement: &'a Statement) {
        if let Some(expression) = statement.expression() {
            expression.visit(&mut |part| match part {
                Expression::Index(term, _) => self.terms.push(term),
                Expression::Read(place) => {
                    self.reads.push(place);
                    self.terms.extend(place.terms());
                }
                _ => {}
            });
        }
        match statement {
            Statement::Assign(place, ..) => {
                self.writes.push(place);
                self.terms.extend(place.terms());
            }
            Statement::Branch { sides, .. } => sides.iter().flatten().for_each(|own| self.add(own)),
            Statement::Loop(inner) => {
                self.loops.push(inner);
                self.terms.extend([&inner.first, &inner.last]);
                inner.body.iter().for_each(|own| self.add(own));
            }
        }
    }
}

/// The variables among `places`.
pub fn variables(places: &[&Place]) -> BTreeSet<usize> {
    let ranges = HashSet::<_>::from_iter(places.iter().map(|place| place.variables()));
    ranges.into_iter().flatten().collect()
}

/// The arrays among `places`.
pub fn arrays(places: &[&Place]) -> BTreeSet<usize> {
    let array = |place: &&Place| match place {
        Place::Memory(access) => Some(access.array),
        _ => None,
    };
    places.iter().filter_map(array).collect()
}
