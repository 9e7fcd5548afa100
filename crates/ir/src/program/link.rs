//! Makes one program of several that name their fields and scalars alike.

use super::{Program, Rotation};
use crate::rewrite::Renaming;
use crate::{Array, ArrayId, Extent, Kernel, Meaning, Scalar, ScalarId};

/// Two stages disagree about a field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "'{field}' has another dtype or number of axes in '{kernel}' than in an earlier stage; declare it alike in both"
)]
pub struct LinkError {
    field: String,
    kernel: String,
}

impl Program {
    /// The stages of all `parts` in order, on one field for each name. A scalar that counts the steps
    /// in one of them does so in all. The arrays take turns as in the last part in which any do.
    pub fn link(name: &str, parts: &[Self]) -> Result<Self, LinkError> {
        let mut kernel = Kernel {
            name: name.to_owned(),
            arrays: Vec::new(),
            scalars: Vec::new(),
            nests: Vec::new(),
        };
        let is_counter = |name: &str| {
            let mut scalars = parts.iter().flat_map(|part| &part.kernel.scalars);
            scalars.any(|scalar| scalar.name == name && scalar.meaning == Meaning::Counter)
        };
        let (mut stages, mut rotation) = (Vec::new(), Rotation::default());
        for part in parts {
            let mut renaming = Renaming {
                arrays: declare_fields(&mut kernel.arrays, &part.kernel)?,
                scalars: Vec::new(),
            };
            for mut scalar in part.kernel.scalars.iter().cloned() {
                if scalar.meaning == Meaning::Value && is_counter(&scalar.name) {
                    scalar.meaning = Meaning::Counter;
                }
                let at = place_of(&mut kernel.scalars, scalar, Scalar::eq);
                renaming.scalars.push(ScalarId(at));
            }
            if !part.rotation.is_empty() {
                rotation = part.rotation.renumbered(&renaming.arrays);
            }
            let own = part.stages.iter().cloned();
            stages.extend(own.map(|stage| stage.renumbered(kernel.nests.len(), &renaming.arrays)));
            (kernel.nests).extend(part.kernel.nests.iter().map(|nest| renaming.nest(nest)));
        }
        Ok(Self {
            kernel: kernel.into(),
            stages,
            rotation,
        })
    }
}

/// Adds those of `kernel` that are new to `fields`, and gives the place of each.
fn declare_fields(fields: &mut Vec<Array>, kernel: &Kernel) -> Result<Vec<ArrayId>, LinkError> {
    let (known, mut places) = (fields.len(), Vec::new());
    for array in &kernel.arrays {
        let is_same = |a: &Array, b: &Array| a.name == b.name && a.member == b.member;
        let at = place_of(fields, array.clone(), is_same);
        if fields[at].element != array.element || fields[at].shape.len() != array.shape.len() {
            let (field, kernel) = (array.name.clone(), kernel.name.clone());
            return Err(LinkError { field, kernel });
        }
        places.push(ArrayId(at));
    }
    for extent in fields[known..].iter_mut().flat_map(|new| &mut new.shape) {
        if let Extent::Like(other) = extent {
            *other = places[other.0];
        }
    }
    Ok(places)
}

fn place_of<T>(all: &mut Vec<T>, item: T, is_same: impl Fn(&T, &T) -> bool) -> usize {
    let known = all.iter().position(|known| is_same(known, &item));
    known.unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}
