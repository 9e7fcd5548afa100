//! A JSON list or object with all its members in their order, also those that repeat a key.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};

/// A list, `null`, or an object whose keys are the titles. The items of a list have empty ones.
pub(super) struct Items<T>(pub Vec<(String, T)>);

impl<T> Default for Items<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Items<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ItemsVisitor(PhantomData))
    }
}

struct ItemsVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ItemsVisitor<T> {
    type Value = Items<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_unit<E>(self) -> Result<Items<T>, E> {
        Ok(Items::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Items<T>, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        let titled = items.map(|item| Ok((String::new(), item?)));
        titled.collect::<Result<_, _>>().map(Items)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Items<T>, A::Error> {
        let items = std::iter::from_fn(|| object.next_entry().transpose());
        items.collect::<Result<_, _>>().map(Items)
    }
}
