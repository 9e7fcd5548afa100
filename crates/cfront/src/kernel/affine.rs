//! Terms as the affine functions that a kernel's subscripts are.

use kernroof_ir::Affine;
use kernroof_ir::outline::{Atom, Term};

/// A linear term over the kernel's counters, given what each of the routine's stands for.
pub fn affine(term: &Term, counters: &[Option<Affine>]) -> Option<Affine> {
    let folded = |operand: &Term| {
        let constant = affine(operand, counters).and_then(|value| value.as_constant());
        Some(constant.map_or_else(|| operand.clone(), Term::from))
    };
    term.parts.iter().try_fold(
        Affine::from(term.constant),
        |sum, (atom, factor)| match atom {
            Atom::Counter(depth) => sum.plus(*factor, counters.get(*depth)?.as_ref()?),
            // It can be a constant in an unrolled loop, as an offset from a table is.
            Atom::Compound(compound, _) => {
                sum.plus(*factor, &compound.with_terms(folded)?.as_constant()?.into())
            }
            _ => None,
        },
    )
}
