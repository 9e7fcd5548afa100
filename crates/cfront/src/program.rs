//! What the loops do, with names, types, pointers and sizes resolved.

use kernroof_ir::outline::Term;
use kernroof_ir::{Binary, Comparison, Constant, Math, Type, Unary};

use crate::error::Position;
use crate::spelling::c_type;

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

pub struct Program {
    pub arrays: Vec<Array>,
    pub variables: Vec<Variable>,
    pub body: Vec<Statement>,
}

pub struct Array {
    pub name: String,
    pub element: Numeric,
    pub shape: Vec<i64>,
    /// Its place in the outline, if it is used.
    pub public: Option<usize>,
}

/// A scalar, or an element of a table or of a small array that is declared inside a loop.
pub struct Variable {
    pub name: String,
    pub ty: Numeric,
    /// Whether it is declared outside all loops and branches, so that the caller sets it.
    pub is_outer: bool,
    /// The value that a `-D` or a global's initialiser gives it.
    pub value: Option<Constant>,
    pub is_returned: bool,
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
    pub variables: std::ops::Range<usize>,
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
        let distance = self.last.plus(-1, &self.first)?.as_constant()?;
        match distance.signum() * self.step.signum() {
            -1 => Some(0),
            _ => (distance / self.step).checked_add(1),
        }
    }
}

impl Element {
    /// A plain variable, if the index is a number.
    pub fn place(self) -> Place {
        let offset = self
            .index
            .as_constant()
            .and_then(|it| usize::try_from(it).ok());
        let variable = offset.and_then(|it| self.variables.clone().nth(it));
        variable.map_or(Place::Element(self), Place::Variable)
    }
}

impl Place {
    pub fn variables(&self) -> std::ops::Range<usize> {
        match self {
            Self::Variable(it) => *it..it + 1,
            Self::Element(it) => it.variables.clone(),
            Self::Memory(_) => 0..0,
        }
    }

    pub fn terms(&self) -> &[Term] {
        match self {
            Self::Variable(_) => &[],
            Self::Element(it) => std::slice::from_ref(&it.index),
            Self::Memory(it) => &it.subscripts,
        }
    }
}

impl Expression {
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        if let Self::Operation(_, _, operands) = self {
            operands.iter().for_each(|it| it.visit(visit));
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

    pub fn has_loop(&self) -> bool {
        let mut found = false;
        self.visit(&mut |it| found |= matches!(it, Self::Loop(_)));
        found
    }

    /// Calls `visit` with it and with every statement inside it.
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        match self {
            Self::Assign(..) => {}
            Self::Branch { sides, .. } => sides.iter().flatten().for_each(|it| it.visit(visit)),
            Self::Loop(it) => it.body.iter().for_each(|it| it.visit(visit)),
        }
    }
}

/// What some statements read and write.
#[derive(Default)]
pub struct Uses<'a> {
    pub reads: Vec<&'a Place>,
    pub writes: Vec<&'a Place>,
    pub terms: Vec<&'a Term>,
}

impl<'a> Uses<'a> {
    pub fn of(statements: &'a [Statement]) -> Self {
        let mut uses = Self::default();
        for statement in statements {
            statement.visit(&mut |it| match it {
                Statement::Assign(place, value, _) => {
                    uses.writes.push(place);
                    uses.terms.extend(place.terms());
                    uses.add(value);
                }
                Statement::Branch { condition, .. } => uses.add(condition),
                Statement::Loop(it) => uses.terms.extend([&it.first, &it.last]),
            });
        }
        uses
    }

    fn add(&mut self, expression: &'a Expression) {
        expression.visit(&mut |it| match it {
            Expression::Index(term, _) => self.terms.push(term),
            Expression::Read(place) => {
                self.reads.push(place);
                self.terms.extend(place.terms());
            }
            _ => {}
        });
    }
}

/// The variables among `places`.
pub fn variables(places: &[&Place]) -> std::collections::BTreeSet<usize> {
    let ranges = std::collections::HashSet::<_>::from_iter(places.iter().map(|it| it.variables()));
    ranges.into_iter().flatten().collect()
}

/// The arrays among `places`.
pub fn arrays(places: &[&Place]) -> std::collections::BTreeSet<usize> {
    let array = |place: &&Place| match place {
        Place::Memory(access) => Some(access.array),
        _ => None,
    };
    places.iter().filter_map(array).collect()
}
