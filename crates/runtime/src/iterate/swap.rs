//! The arrays that take turns, by name.

use kernroof_ir::{ArrayId, Rotation};

use crate::{ArgumentError, Executable};

impl Executable {
    /// After each step, every field of a list gets the array of the next one, and the last that of the
    /// first: `["prev", "u", "next"]` is `prev, u, next = u, next, prev`.
    pub fn swap<Name: AsRef<str>>(
        &self,
        lists: &[impl AsRef<[Name]>],
    ) -> Result<Rotation, ArgumentError> {
        let arrays = &self.kernel().arrays;
        let (mut cycles, mut is_named) = (Vec::new(), vec![false; arrays.len()]);
        for list in lists {
            let mut cycle: Vec<ArrayId> = Vec::new();
            for name in list.as_ref().iter().map(AsRef::as_ref) {
                let at = arrays.iter().position(|array| array.name == name);
                let at = at.ok_or_else(|| ArgumentError::UnknownField {
                    name: name.into(),
                    fields: arrays.iter().map(|array| array.name.clone()).collect(),
                })?;
                if arrays[at].member.is_some() {
                    return Err(ArgumentError::SwappedStruct { field: name.into() });
                }
                if std::mem::replace(&mut is_named[at], true) {
                    return Err(ArgumentError::RepeatedField { field: name.into() });
                }
                let (own, first) = (
                    &arrays[at],
                    &arrays[cycle.first().map_or(at, |first| first.0)],
                );
                if own.element != first.element {
                    return Err(ArgumentError::SwappedDtypes {
                        field: first.name.clone(),
                        other: name.into(),
                        found: first.element,
                        expected: own.element,
                    });
                }
                cycle.push(ArrayId(at));
            }
            if cycle.len() < 2 {
                return Err(ArgumentError::ShortSwap { found: cycle.len() });
            }
            cycles.push(cycle);
        }
        let most = Rotation::LONGEST_PERIOD;
        Rotation::new(cycles, |array| self.written()[array.0])
            .ok_or(ArgumentError::LongPeriod { most })
    }
}
