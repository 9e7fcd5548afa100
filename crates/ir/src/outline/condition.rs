//! Conditions on terms: the guards of an outline.

#![allow(missing_docs, reason = "the names are those of logic")]

use super::{Condition, Term};

impl Condition {
    /// `a >= b + gap`.
    pub fn exceeds(a: &Term, b: &Term, gap: i64) -> Self {
        let difference = a.plus(-1, b).and_then(|term| term.offset(-gap));
        difference.map_or(Self::Unknown, Self::NotNegative)
    }

    pub fn equal(a: &Term, b: &Term) -> Self {
        Self::All(vec![Self::exceeds(a, b, 0), Self::exceeds(b, a, 0)])
    }

    pub fn opposite(&self) -> Self {
        let each = |all: &[Self]| all.iter().map(Self::opposite).collect();
        match self {
            Self::NotNegative(term) => Self::exceeds(&0.into(), term, 1),
            Self::All(all) => Self::Any(each(all)),
            Self::Any(any) => Self::All(each(any)),
            Self::Unknown => Self::Unknown,
        }
    }

    pub fn as_constant(&self) -> Option<bool> {
        let (parts, decisive) = match self {
            Self::NotNegative(term) => return term.as_constant().map(|value| value >= 0),
            Self::Unknown => return None,
            Self::All(all) => (all, false),
            Self::Any(any) => (any, true),
        };
        let values = Vec::from_iter(parts.iter().map(Self::as_constant));
        if values.contains(&Some(decisive)) {
            Some(decisive)
        } else {
            (!values.contains(&None)).then_some(!decisive)
        }
    }

    pub fn is_known(&self) -> bool {
        match self {
            Self::NotNegative(_) => true,
            Self::All(parts) | Self::Any(parts) => parts.iter().all(Self::is_known),
            Self::Unknown => false,
        }
    }

    pub fn terms(&self) -> Vec<&Term> {
        match self {
            Self::NotNegative(term) => vec![term],
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::terms).collect(),
            Self::Unknown => Vec::new(),
        }
    }

    pub fn terms_mut(&mut self) -> Vec<&mut Term> {
        match self {
            Self::NotNegative(term) => vec![term],
            Self::All(parts) | Self::Any(parts) => {
                parts.iter_mut().flat_map(Self::terms_mut).collect()
            }
            Self::Unknown => Vec::new(),
        }
    }

    /// The same with everything unknown that memory decides, since memory can change.
    pub fn without_loads(&self) -> Self {
        self.rewritten(&|part| match part {
            Self::NotNegative(term) if term.loads().is_empty() => part.clone(),
            _ => Self::Unknown,
        })
    }

    /// When it may hold, for `true`. When it holds whatever the data are, for `false`.
    pub fn with_unknown(&self, holds: bool) -> Self {
        self.rewritten(&|part| match part {
            Self::Unknown => holds.into(),
            known => known.clone(),
        })
    }

    pub fn with_counter(&self, depth: usize, value: &Term) -> Option<Self> {
        let replaced = self.rewritten(&|part| match part {
            Self::NotNegative(term) => term
                .with_counter(depth, value)
                .map_or(Self::Unknown, Self::NotNegative),
            other => other.clone(),
        });
        replaced.is_known().then_some(replaced)
    }

    /// With each comparison and unknown changed, and without the constant parts that result.
    pub fn rewritten(&self, change: &impl Fn(&Self) -> Self) -> Self {
        match self {
            Self::All(parts) => Self::all(parts.iter().map(|part| part.rewritten(change))),
            Self::Any(parts) => Self::any(parts.iter().map(|part| part.rewritten(change))),
            _ => change(self),
        }
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(parts, false, Self::All)
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(parts, true, Self::Any)
    }

    fn joined(
        parts: impl IntoIterator<Item = Self>,
        decisive: bool,
        join: fn(Vec<Self>) -> Self,
    ) -> Self {
        let mut open = Vec::new();
        for part in parts {
            match part.as_constant() {
                Some(holds) if holds == decisive => return decisive.into(),
                None if !open.contains(&part) => open.push(part),
                _ => {}
            }
        }
        match <[Self; 1]>::try_from(open) {
            Ok([only]) => only,
            Err(none) if none.is_empty() => (!decisive).into(),
            Err(several) => join(several),
        }
    }

    /// For a condition that has no unknown part.
    pub fn holds(&self, counters: &[i64]) -> bool {
        self.holds_by(&|term| term.value(counters))
    }

    pub(super) fn holds_by(&self, value: &dyn Fn(&Term) -> i64) -> bool {
        match self {
            Self::NotNegative(term) => value(term) >= 0,
            Self::All(parts) => parts.iter().all(|part| part.holds_by(value)),
            Self::Any(parts) => parts.iter().any(|part| part.holds_by(value)),
            Self::Unknown => false,
        }
    }
}

impl From<bool> for Condition {
    fn from(holds: bool) -> Self {
        Self::NotNegative(if holds { 0 } else { -1 }.into())
    }
}
