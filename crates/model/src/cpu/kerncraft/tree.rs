//! A YAML document, and entries that know the path to them.
//!
//! kerncraft reads its files with PyYAML, so they are parsed by the same rules: those of libyaml.

use std::fmt;

use serde::de::{
    Deserialize, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use crate::cpu::{Known, Missing};

/// Unlike the library's own values, a map may have a key twice.
pub(super) enum Node {
    Text(String),
    List(Vec<Node>),
    /// What a `<<` merges in comes first.
    Map(Vec<(String, Node)>),
}

impl Node {
    /// Reads the first document.
    pub fn parse(text: &str) -> Result<Self, String> {
        let first = yaml_serde::Deserializer::from_str(text).next();
        match first.map(Self::deserialize) {
            Some(Ok(map @ Self::Map(_))) => Ok(map),
            Some(Err(error)) => Err(error.to_string()),
            _ => Err("it holds no keys".into()),
        }
    }

    pub fn root(&self) -> Entry<'_> {
        Entry {
            node: Some(self),
            path: String::new(),
        }
    }

    /// The pairs that merging it adds. Of several maps the first wins, so it comes last.
    fn merged(self) -> Vec<(String, Self)> {
        match self {
            Self::Text(_) => Vec::new(),
            Self::List(maps) => maps.into_iter().rev().flat_map(Self::merged).collect(),
            Self::Map(pairs) => pairs,
        }
    }

    /// The keys and values of a map, or of a list of maps such as `!!omap`.
    fn pairs(&self) -> Vec<&(String, Self)> {
        match self {
            Self::Text(_) => Vec::new(),
            Self::List(maps) => maps
                .iter()
                .filter_map(|map| map.pairs().first().copied())
                .collect(),
            Self::Map(pairs) => pairs.iter().collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(document: D) -> Result<Self, D::Error> {
        document.deserialize_any(AnyNode)
    }
}

struct AnyNode;

macro_rules! scalars_as_text {
    ($($visit:ident: $ty:ty),*) => {$(
        fn $visit<E>(self, value: $ty) -> Result<Node, E> {
            Ok(Node::Text(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyNode {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("keys with their values")
    }

    scalars_as_text!(
        visit_str: &str, visit_bool: bool, visit_f64: f64,
        visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128
    );

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Text(String::new()))
    }

    /// An empty file.
    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Text(String::new()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let (mut pairs, mut own) = (Vec::new(), Vec::new());
        while let Some((key, value)) = map.next_entry::<Node, Node>()? {
            match key {
                Node::Text(key) if key == "<<" => pairs.extend(value.merged()),
                Node::Text(key) => own.push((key.trim().to_owned(), value)),
                _ => {}
            }
        }
        pairs.append(&mut own);
        Ok(Node::Map(pairs))
    }

    /// A value with a tag.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Node, A::Error> {
        let (_, value) = tagged.variant::<Node>()?;
        value.newtype_variant()
    }
}

/// A place in the document, which may be empty.
#[derive(Clone)]
pub(super) struct Entry<'a> {
    node: Option<&'a Node>,
    path: String,
}

impl<'a> Entry<'a> {
    fn child(&self, name: &str, node: Option<&'a Node>) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self {
            node,
            path: format!("{}{dot}{}", self.path, name.escape_debug()),
        }
    }

    /// The same entry under a path that says more.
    pub fn named(self, path: String) -> Self {
        Self { path, ..self }
    }

    pub fn pairs(&self) -> Vec<(&'a str, Self)> {
        let pairs = self.node.into_iter().flat_map(Node::pairs);
        Vec::from_iter(pairs.map(|(key, node)| (&**key, self.child(key, Some(node)))))
    }

    /// Letter case does not matter, and the last of equal keys counts.
    pub fn get(&self, key: &str) -> Self {
        let mut pairs = self.node.into_iter().flat_map(Node::pairs);
        let found = pairs.rfind(|(name, _)| name.eq_ignore_ascii_case(key));
        self.child(key, found.map(|(_, node)| node))
    }

    pub fn items(&self) -> Known<Vec<Self>> {
        let Some(Node::List(items)) = self.node else {
            return Err(self.wrong("a list"));
        };
        let entry = |(at, node): (usize, &'a Node)| self.child(&at.to_string(), Some(node));
        Ok(items.iter().enumerate().map(entry).collect())
    }

    /// Whether it is absent or null.
    pub fn is_empty(&self) -> bool {
        match self.node {
            Some(Node::Text(text)) => matches!(&*text.to_lowercase(), "" | "~" | "null"),
            other => other.is_none(),
        }
    }

    pub fn text(&self) -> Known<&'a str> {
        match self.node {
            Some(Node::Text(text)) if !self.is_empty() && !is_unfilled(text) => Ok(text.trim()),
            _ => Err(self.wrong("text")),
        }
    }

    /// The text as `read` understands it.
    pub fn read<T>(&self, expected: &str, read: impl Fn(&str) -> Option<T>) -> Known<T> {
        (self.text().ok().and_then(read)).ok_or_else(|| self.wrong(expected))
    }

    /// `default` for an empty entry.
    pub fn or<T>(&self, default: T, read: impl Fn(&Self) -> Known<T>) -> Known<T> {
        if self.is_empty() {
            Ok(default)
        } else {
            read(self)
        }
    }

    pub fn wrong(&self, expected: &str) -> Missing {
        let found = match self.node {
            _ if self.is_empty() => "is missing".into(),
            Some(Node::Text(text)) if is_unfilled(text) => "is not filled in".into(),
            Some(Node::Text(text)) => format!("is {:?}", String::from_iter(text.chars().take(60))),
            _ => "cannot be used".into(),
        };
        Missing {
            key: self.path.clone(),
            problem: format!("{found}: give {expected}"),
        }
    }
}

/// kerncraft's generator leaves `INFORMATION_REQUIRED`, which some files misspell.
fn is_unfilled(text: &str) -> bool {
    text.trim_start().starts_with("INFOR") && text.contains("_REQUIRED")
}
