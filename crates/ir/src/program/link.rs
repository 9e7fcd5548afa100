//! Makes one program of several that name their fields and scalars alike.

use super::{Program, Rotation};
use crate::rewrite::Renaming;
use crate::{Array, ArrayId, Extent, Kernel, Meaning, Scalar, ScalarId, Scaled};

/// Two stages disagree about a name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum LinkError {
    #[error(
        "'{field}' has another dtype, region or number of axes in '{kernel}' than in an earlier stage; declare it alike in both"
    )]
    Field { field: String, kernel: String },
    #[error("'{0}' is a field in one stage and a scalar in another; rename one of them")]
    Scalar(String),
    #[error(
        "'{0}' is the result of a reduction, which another stage can read only as a float or with the result's dtype, and not in its bounds or offsets; declare it alike in both"
    )]
    Result(String),
}

impl Program {
    /// The stages of all `parts` in order, on one field for each name. A scalar that counts the steps
    /// in one of them does so in all, and one that is named as the result of a reduction reads that. The
    /// arrays take turns as in the last part in which any do.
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
        connect_results(&mut kernel)?;
        Ok(Self {
            kernel: kernel.into(),
            stages,
            rotation,
            series: Vec::new(),
        })
    }

    /// Where the arrays and the scalars of one of the parts are, in what [`Self::link`] has made of them.
    pub fn places_of(&self, part: &Kernel) -> (Vec<ArrayId>, Vec<ScalarId>) {
        let array = |own| (self.kernel.arrays.iter()).position(|array| is_same_field(array, own));
        let scalar = |own: &Scalar| {
            self.kernel.scalars.iter().position(|scalar| {
                (&scalar.name, scalar.ty) == (&own.name, own.ty)
                    && (scalar.meaning == Meaning::Excess) == (own.meaning == Meaning::Excess)
                    && self.kernel.part_of(scalar) == part.part_of(own)
            })
        };
        (
            part.arrays.iter().filter_map(array).map(ArrayId).collect(),
            (part.scalars.iter().filter_map(scalar).map(ScalarId)).collect(),
        )
    }
}

/// Makes each scalar that is named as the result of a reduction stand for that.
fn connect_results(kernel: &mut Kernel) -> Result<(), LinkError> {
    let choosing = kernel.index_scalars();
    for (at, scalar) in kernel.scalars.iter_mut().enumerate() {
        let named = |&array: &usize| kernel.arrays[array].name == scalar.name;
        let fits = |&array: &usize| {
            let part = kernel.arrays[array].part();
            scalar.meaning == part.map_or(Meaning::Value, Meaning::Part)
        };
        let mut arrays = (0..kernel.arrays.len()).filter(named);
        let Some(array) = arrays.clone().find(fits).or(arrays.next()) else {
            continue;
        };
        let result = &kernel.arrays[array];
        if !result.shape.is_empty() {
            return Err(LinkError::Scalar(scalar.name.clone()));
        }
        let is_value = fits(&array) && !choosing.contains(&ScalarId(at));
        if !is_value || !(scalar.ty.is_float() || scalar.ty == result.element) {
            return Err(LinkError::Result(scalar.name.clone()));
        }
        scalar.meaning = Meaning::Reduced(ArrayId(array));
    }
    Ok(())
}

fn is_same_field(a: &Array, b: &Array) -> bool {
    a.name == b.name && a.member == b.member
}

/// Adds those of `kernel` that are new to `fields`, and gives the place of each.
fn declare_fields(fields: &mut Vec<Array>, kernel: &Kernel) -> Result<Vec<ArrayId>, LinkError> {
    let (known, mut places) = (fields.len(), Vec::new());
    for array in &kernel.arrays {
        let at = place_of(fields, array.clone(), is_same_field);
        let first = &fields[at];
        let regions = first.region().zip(array.region());
        let is_unlike =
            |other: &Array| other.name == array.name && other.is_complex != array.is_complex;
        if first.element != array.element
            || fields.iter().any(is_unlike)
            || first.shape.len() != array.shape.len()
            || regions.is_some_and(|(earlier, own)| earlier != own)
        {
            let (field, kernel) = (array.name.clone(), kernel.name.clone());
            return Err(LinkError::Field { field, kernel });
        }
        // A list of points knows the axes of a batch only as axes like any other.
        fields[at].shape[..array.batch_axes()].fill(Extent::Batch);
        places.push(ArrayId(at));
    }
    for extent in fields[known..].iter_mut().flat_map(|new| &mut new.shape) {
        if let Extent::Like(other)
        | Extent::Part(other, _)
        | Extent::Scaled(Scaled { array: other, .. }) = extent
        {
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
