//! Reads `fields.txt`, whose head explains the notation.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use rustc_hash::FxHashMap;

static TYPES: LazyLock<FxHashMap<&str, Type>> = LazyLock::new(|| parse(include_str!("fields.txt")));

#[derive(Default)]
pub struct Type {
    pub is_kind: bool,
    pub unlisted: Unlisted,
    pub fields: BTreeMap<&'static str, Field>,
}

/// How a field that the type does not list is treated.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Unlisted {
    #[default]
    CheckedForTypos,
    Closed,
    Unchecked,
    Amounts,
}

#[derive(Clone)]
pub struct Field {
    pub role: Role,
    pub content: Content,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Kept,
    /// `!name`: kept, and often indented wrongly.
    OftenMisplaced,
    /// `~name`: kept only beside another kept field.
    KeptBesideOthers,
    /// `-name`
    Dropped,
}

#[derive(Clone)]
pub enum Content {
    Any,
    /// `name:Type`
    Typed(&'static str),
    /// `name=A|B`
    OneOf(Vec<&'static str>),
    /// `name?A|B`: an item of a list that has another value is dropped.
    Filter(Vec<&'static str>),
}

impl Type {
    /// Whether a field's value is of no use, to scheduling or to the search for typos.
    pub fn ignores(&self, name: &str) -> bool {
        self.fields
            .get(name)
            .map_or(self.unlisted == Unlisted::Unchecked, |field| field.role == Role::Dropped)
    }

    pub fn type_of(&self, name: &str) -> Option<&'static Type> {
        self.fields.get(name)?.inner()
    }
}

impl Field {
    pub fn inner(&self) -> Option<&'static Type> {
        if let Content::Typed(name) = self.content { named(name) } else { None }
    }
}

pub fn named(name: &str) -> Option<&'static Type> {
    TYPES.get(name)
}

/// Whether any type has a `!` field of this name.
pub fn is_often_misplaced(name: &str) -> bool {
    static NAMES: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
        let fields = TYPES.values().flat_map(|it| &it.fields);
        fields.filter(|(_, field)| field.role == Role::OftenMisplaced).map(|(name, _)| *name).collect()
    });
    NAMES.contains(name)
}

pub fn kinds() -> impl Iterator<Item = &'static str> {
    TYPES.iter().filter(|(_, it)| it.is_kind).map(|(name, _)| *name)
}

fn parse(text: &'static str) -> FxHashMap<&'static str, Type> {
    let mut types = FxHashMap::<_, Type>::default();
    let mut current = "";
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if !line.starts_with(' ') {
            let (name, mark) = line.split_once(' ').unwrap_or((line, ""));
            let unlisted = match mark {
                "closed" => Unlisted::Closed,
                "unchecked" => Unlisted::Unchecked,
                "amounts" => Unlisted::Amounts,
                _ => Unlisted::CheckedForTypos,
            };
            types.insert(name, Type { is_kind: mark == "kind", unlisted, ..Type::default() });
            current = name;
            continue;
        }
        for word in line.split_whitespace() {
            let fields = match word.strip_prefix('+') {
                Some(other) => types.get(other).map(|other| other.fields.clone()).unwrap_or_default(),
                None => [field(word)].into(),
            };
            types.entry(current).or_default().fields.extend(fields);
        }
    }
    types
}

fn field(word: &'static str) -> (&'static str, Field) {
    let (role, word) = match word.split_at_checked(1) {
        Some(("!", rest)) => (Role::OftenMisplaced, rest),
        Some(("~", rest)) => (Role::KeptBesideOthers, rest),
        Some(("-", rest)) => (Role::Dropped, rest),
        _ => (Role::Kept, word),
    };
    let (name, rest) = word.split_at(word.find([':', '=', '?']).unwrap_or(word.len()));
    let content = match rest.split_at_checked(1) {
        Some((":", inner)) => Content::Typed(inner),
        Some(("=", choices)) => Content::OneOf(choices.split('|').collect()),
        Some((_, choices)) => Content::Filter(choices.split('|').collect()),
        None => Content::Any,
    };
    (name, Field { role, content })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::probe::{Found, probe};

    #[test]
    fn every_type_is_defined_before_it_is_included_and_every_field_has_its_type() {
        let text = include_str!("fields.txt");
        for included in text.split(" +").skip(2).filter_map(|rest| rest.split_whitespace().next()) {
            let defined = ["\n", " "].iter().filter_map(|end| text.find(&format!("\n{included}{end}"))).min();
            assert!(defined.is_some() && defined < text.find(&format!("+{included}")), "{included}");
        }
        for (name, field) in TYPES.values().flat_map(|it| &it.fields) {
            assert_eq!(matches!(field.content, Content::Typed(_)), field.inner().is_some(), "{name}");
        }
    }

    #[test]
    fn every_kind_that_is_listed_is_described() {
        for collection in crate::kinds::collections() {
            assert!(kinds().any(|kind| kind == collection.kind), "{}", collection.kind);
        }
    }

    /// The fields that the decoder's structs name and that a snapshot leaves out on purpose.
    fn is_left_out(of: &str, field: &str) -> bool {
        match (of, field) {
            // Messages are free text and may be private. No decision of a simulation depends on them.
            ("PodStatus" | "PodCondition", "message") => true,
            // A driver's parameters may hold anything, and the engine only copies them.
            ("Opaque", "parameters") => true,
            // One struct reads several types here, and the API has these fields only in the others.
            ("Template", "status") | ("Disk", "claimName") => true,
            ("NodePreference", "podAffinityTerm") | ("PodPreference", "preference") => true,
            ("ClaimSource", field) => field != "claimName",
            _ => false,
        }
    }

    /// Collects the paths at and below `path` that the decoder reads and that the type `of` does not keep.
    fn find_lost(probe: fn(&[&str]) -> Found, path: &[&str], of: &str, lost: &mut Vec<String>) {
        let schema = named(of).unwrap();
        let read = match probe(path) {
            Found::Struct(_, fields) => fields,
            Found::Map if schema.unlisted != Unlisted::Amounts => return lost.push(path.join(".") + ".*"),
            Found::Map | Found::Leaf => return,
        };
        for name in read.iter().filter(|name| !is_left_out(of, name)) {
            let path = [path, &[name]].concat();
            match schema.fields.get(name).filter(|field| field.role != Role::Dropped).map(|it| &it.content) {
                Some(Content::Typed(inner)) => find_lost(probe, &path, inner, lost),
                Some(_) => {}
                // `Parts` skips the status of a kind that has no use for it.
                None if path == ["status"] && matches!(probe(&path), Found::Leaf) => {}
                None => lost.push(path.join(".")),
            }
        }
    }

    #[test]
    fn every_field_that_the_decoder_reads_is_kept() {
        for (_, collection) in crate::kinds::watched() {
            let mut lost = Vec::new();
            find_lost(collection.watched.unwrap().probe, &[], collection.kind, &mut lost);
            assert_eq!(lost, [""; 0], "fields.txt drops these fields of a {}", collection.kind);
        }
    }

    #[test]
    fn a_field_that_is_read_and_not_kept_is_found_at_any_depth() {
        #[derive(serde::Deserialize)]
        #[expect(dead_code, reason = "only the names of the fields matter")]
        struct Nested {
            spec: Option<Box<Nested>>,
            containers: Vec<Nested>,
            command: String,
        }
        let mut lost = Vec::new();
        find_lost(probe::<Nested>, &[], "Pod", &mut lost);
        assert!(
            lost.contains(&"spec.containers.command".into()) && !lost.contains(&"spec.containers".into())
        );
    }
}
