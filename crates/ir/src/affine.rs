//! Affine integer expressions: the language of loop bounds and subscripts.

use crate::{ArrayId, LoopId, ScalarId};

/// An integer that bounds and subscripts can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Variable {
    /// A loop's counter.
    Counter(LoopId),
    /// An array's length along an axis.
    Extent(ArrayId, usize),
    /// An integer scalar argument.
    Scalar(ScalarId),
}

/// A constant plus multiples of variables. Equal functions are equal values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Affine {
    /// Sorted by variable, without zero coefficients.
    terms: Vec<(Variable, i64)>,
    constant: i64,
}

impl Affine {
    /// `factor * variable`.
    pub(crate) fn multiple(factor: i64, variable: Variable) -> Self {
        let terms = Vec::from_iter((factor != 0).then_some((variable, factor)));
        Self { terms, constant: 0 }
    }

    /// The part that depends on no variable.
    pub fn constant(&self) -> i64 {
        self.constant
    }

    /// The variables with their coefficients.
    pub fn terms(&self) -> &[(Variable, i64)] {
        &self.terms
    }

    /// The value, if it depends on no variable.
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The factor of `variable`.
    pub fn coefficient(&self, variable: Variable) -> i64 {
        let term = self.terms.iter().find(|term| term.0 == variable);
        term.map_or(0, |term| term.1)
    }

    /// Whether it has a variable that is no counter.
    pub(crate) fn has_other_variables(&self) -> bool {
        self.counters().count() < self.terms().len()
    }

    /// The loops whose counters it follows, with their coefficients.
    pub fn counters(&self) -> impl Iterator<Item = (LoopId, i64)> {
        self.terms.iter().filter_map(|&term| match term {
            (Variable::Counter(along), slope) => Some((along, slope)),
            _ => None,
        })
    }

    /// The same function of other variables, which are distinct.
    pub(crate) fn renamed(&self, new: impl Fn(Variable) -> Variable) -> Self {
        let mut renamed = self.clone();
        for (variable, _) in &mut renamed.terms {
            *variable = new(*variable);
        }
        renamed.terms.sort_unstable();
        renamed
    }

    /// The same function of what stands for each variable. It saturates, as [`Self::evaluate`] does.
    pub(crate) fn substituted(&self, new: impl Fn(Variable) -> Self) -> Self {
        let add = |sum: Self, &(variable, factor): &(Variable, i64)| {
            (sum.plus(factor, &new(variable))).unwrap_or(i64::MAX.into())
        };
        self.terms.iter().fold(self.constant.into(), add)
    }

    /// The same with so much more.
    pub(crate) fn shifted(&self, by: i64) -> Self {
        self.with_constant(self.constant.saturating_add(by))
    }

    /// The same terms with another constant.
    pub fn with_constant(&self, constant: i64) -> Self {
        let terms = self.terms.clone();
        Self { terms, constant }
    }

    /// `self + factor * other`, or `None` on overflow.
    pub fn plus(&self, factor: i64, other: &Self) -> Option<Self> {
        let add = |sum: i64, value: i64| sum.checked_add(value.checked_mul(factor)?);
        let mut sum = self.with_constant(add(self.constant, other.constant)?);
        for &(variable, coefficient) in &other.terms {
            let coefficient = add(sum.coefficient(variable), coefficient)?;
            sum.terms.retain(|term| term.0 != variable);
            if coefficient != 0 {
                sum.terms.push((variable, coefficient));
            }
        }
        sum.terms.sort_unstable();
        Some(sum)
    }

    /// The value for the given variables. It saturates, so that an absurd argument fails a bounds
    /// check and cannot wrap around into a valid index.
    pub fn evaluate(&self, value_of: impl Fn(Variable) -> i128) -> i128 {
        self.terms.iter().fold(self.constant.into(), |sum, term| {
            sum.saturating_add(value_of(term.0).saturating_mul(term.1.into()))
        })
    }
}

impl From<i64> for Affine {
    fn from(constant: i64) -> Self {
        Self::default().with_constant(constant)
    }
}

impl From<Variable> for Affine {
    fn from(variable: Variable) -> Self {
        let terms = vec![(variable, 1)];
        Self { terms, constant: 0 }
    }
}
