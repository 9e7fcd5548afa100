//! Terms as the affine functions that a kernel's subscripts are.

use kernroof_ir::Affine;
use kernroof_ir::outline::{Atom, Compound, Condition, Term};

/// A linear term over the kernel's counters, given what each of the program's stands for.
pub fn affine(term: &Term, counters: &[Option<Affine>]) -> Option<Affine> {
    term.parts.iter().try_fold(
        Affine::from(term.constant),
        |sum, (atom, factor)| match atom {
            Atom::Counter(depth) => sum.plus(*factor, counters.get(*depth)?.as_ref()?),
            // It can be a constant in an unrolled loop, as an offset from a table is.
            Atom::Compound(compound, _) => sum.plus(*factor, &constant(compound, counters)?.into()),
            _ => None,
        },
    )
}

fn constant(compound: &Compound, counters: &[Option<Affine>]) -> Option<i64> {
    fn holds(condition: &Condition, value: &dyn Fn(&Term) -> Option<i64>) -> Option<bool> {
        match condition {
            Condition::NotNegative(term) => Some(value(term)? >= 0),
            Condition::All(all) => all
                .iter()
                .try_fold(true, |so_far, part| Some(so_far & holds(part, value)?)),
            Condition::Any(any) => any
                .iter()
                .try_fold(false, |so_far, part| Some(so_far | holds(part, value)?)),
            Condition::Unknown => None,
        }
    }
    let value = |term: &Term| affine(term, counters)?.as_constant();
    match compound {
        Compound::Product(a, b) => value(a)?.checked_mul(value(b)?),
        Compound::Quotient(a, b) => value(a)?.checked_div(value(b)?),
        Compound::Remainder(a, b) => value(a)?.checked_rem(value(b)?),
        Compound::Minimum(a, b) => Some(value(a)?.min(value(b)?)),
        Compound::Maximum(a, b) => Some(value(a)?.max(value(b)?)),
        Compound::Choice(condition, a, b) => value(if holds(condition, &value)? { a } else { b }),
        Compound::Loaded(..) => None,
    }
}
