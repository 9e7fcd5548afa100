//! Decides the type that an expression is computed in.
//!
//! Literals have no type of their own. An expression is computed in the widest float type among
//! its operands and its destination; only where all of those are integers is it computed in
//! integers, as C would.

use crate::Type;

/// What kind of number an expression gives. A combination has the later of its operands' kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Truth,
    Integer,
    /// A quotient of integers, which must not be rounded unless the stencil says how.
    Fraction,
    Real,
}

/// What an expression's operands say about its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Inferred {
    pub kind: Kind,
    float: Option<Type>,
    integer: Option<Type>,
    /// An integer operand is of a signed type, or is a negative literal.
    pub may_be_negative: bool,
    /// An operand is data of an integer type that `float32` does not hold.
    pub has_many_digits: bool,
    /// An operand is a float by its own declaration, and not by the default type.
    pub has_declared_float: bool,
}

impl Inferred {
    pub fn untyped(kind: Kind) -> Self {
        Self {
            kind,
            float: None,
            integer: None,
            may_be_negative: false,
            has_many_digits: false,
            has_declared_float: false,
        }
    }

    pub fn of(ty: Type) -> Self {
        match ty {
            Type::Bool => Self::untyped(Kind::Truth),
            _ if ty.is_float() => Self {
                float: Some(ty.computed()),
                has_declared_float: true,
                ..Self::untyped(Kind::Real)
            },
            _ => Self {
                integer: Some(ty),
                may_be_negative: ty.is_signed(),
                has_many_digits: ty.size() >= 4,
                ..Self::untyped(Kind::Integer)
            },
        }
    }

    /// That of a value of `ty` that is computed from operands of this inferred type, and declares none.
    pub fn held_as(self, ty: Type) -> Self {
        let Self {
            kind,
            float,
            integer,
            ..
        } = Self::of(ty);
        Self {
            kind,
            float,
            integer,
            ..self
        }
    }

    /// A literal only asks for an integer type that holds it.
    pub fn of_integer(value: i128) -> Self {
        let types = [Type::Int32, Type::UInt32, Type::Int64, Type::UInt64];
        match types
            .into_iter()
            .find(|ty| ty.integer_range().contains(&value))
        {
            Some(Type::Int32) if value >= 0 => Self::untyped(Kind::Integer),
            Some(ty) => Self {
                may_be_negative: value < 0,
                ..Self::untyped(Kind::Integer).held_as(ty)
            },
            None => Self::untyped(Kind::Real),
        }
    }

    pub fn join(self, other: Self) -> Self {
        let integer = match (self.integer, other.integer) {
            (Some(a), Some(b)) => Some(common_integer(a, b)),
            (a, b) => a.or(b),
        };
        Self {
            kind: self.kind.max(other.kind),
            float: self.float.max(other.float),
            integer,
            may_be_negative: self.may_be_negative || other.may_be_negative,
            has_many_digits: self.has_many_digits || other.has_many_digits,
            has_declared_float: self.has_declared_float || other.has_declared_float,
        }
    }

    /// Whether its values range over those of `uint64` and negative ones, which no type holds.
    pub fn mixes_signs(self) -> bool {
        self.kind < Kind::Real && self.may_be_negative && self.integer == Some(Type::UInt64)
    }

    pub fn never_negative(self) -> Self {
        Self {
            may_be_negative: false,
            ..self
        }
    }

    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn at_least(self, kind: Kind) -> Self {
        self.with_kind(self.kind.max(kind))
    }

    /// The type of integer arithmetic on these operands.
    pub fn integer_type(self) -> Type {
        self.integer
            .filter(|ty| ty.size() >= 4)
            .unwrap_or(Type::Int32)
    }

    /// The 64-bit type for integer results that nothing declares, so that they do not overflow.
    pub fn wide_integer_type(self) -> Type {
        common_integer(self.integer_type(), Type::Int64)
    }

    /// The type to compute in.
    pub fn working_type(self, default_float: Type) -> Type {
        match self.kind {
            Kind::Truth => Type::Bool,
            Kind::Integer => self.integer_type(),
            Kind::Fraction | Kind::Real => self.float.unwrap_or(default_float),
        }
    }
}

/// A type that holds the values of both, but for `uint64` with a signed one, where there is none.
fn common_integer(a: Type, b: Type) -> Type {
    let (signed, unsigned) = (a.min(b), a.max(b));
    match unsigned {
        _ if a.is_signed() == b.is_signed() => a.max(b),
        Type::UInt64 => Type::UInt64,
        Type::UInt32 => Type::Int64,
        _ => signed.max(Type::Int32),
    }
}
