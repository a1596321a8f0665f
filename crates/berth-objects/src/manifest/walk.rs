//! Builds objects from a parser's events, with the line of each field. The items of a list are delivered one
//! by one, so that only one is in memory at a time.

use std::{fmt, mem};

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{
    Keep,
    limits::{MAX_DEPTH, Meter},
    lines::{FieldPath, Lines},
    packed::Packed,
};
use crate::raw;

/// A document or an item, without its null fields: Kubernetes reads those as absent.
pub struct Parsed {
    pub object: Value,
    pub locations: Locations,
}

#[derive(Default)]
pub struct Locations {
    pub lines: Lines,
    /// How many of `kind` and `metadata` are written a second time.
    pub repeated_heads: usize,
}

/// The state of the object that is being built.
#[derive(Default)]
struct Draft {
    path: FieldPath,
    locations: Locations,
    /// Items without a kind, which wait for the list's own.
    untyped: Vec<(Packed, Locations)>,
}

pub struct Walk<'a> {
    first_line: u32,
    /// The line of the latest key.
    line: u32,
    keep: Keep,
    meter: &'a Meter,
    deliver: &'a mut dyn FnMut(Parsed),
    draft: Draft,
}

impl<'a> Walk<'a> {
    pub fn new(first_line: u32, keep: Keep, meter: &'a Meter, deliver: &'a mut dyn FnMut(Parsed)) -> Self {
        Self { first_line, line: first_line, keep, meter, deliver, draft: Draft::default() }
    }

    pub fn line(&self) -> u32 {
        self.line
    }

    pub fn line_in_file(&self, line_in_document: u64) -> u32 {
        let lines_above = u64::from(self.first_line) - 1;
        lines_above.saturating_add(line_in_document).try_into().unwrap_or(u32::MAX)
    }

    pub fn document<'de, D: Deserializer<'de>>(&mut self, parser: D) -> Result<(), D::Error> {
        if let Some(parsed) = (Object { walk: self, depth: 1 }).deserialize(parser)? {
            (self.deliver)(parsed);
        }
        Ok(())
    }

    fn next_key<'de, A: MapAccess<'de>>(&mut self, map: &mut A) -> Result<Option<String>, A::Error> {
        let Some(key) = map.next_key::<String>()? else { return Ok(None) };
        self.line = self.meter.line.get();
        self.meter.count_content(key.len()).map_err(Error::custom)?;
        Ok(Some(key))
    }

    /// The API server leaves the type out of the items of a typed list, such as `PodList`.
    fn deliver_item(&mut self, mut item: Parsed, list: &Value) {
        if let Some(kind) = raw::kind(list).strip_suffix("List").filter(|kind| !kind.is_empty()) {
            raw::set_default(&mut item.object, "kind", kind);
            raw::set_default(&mut item.object, "apiVersion", raw::text(&list["apiVersion"]));
        }
        (self.deliver)(item);
    }
}

/// Deserializes a document or an item. It yields nothing for an empty one, or for a list, whose items are
/// delivered separately.
struct Object<'w, 'a> {
    walk: &'w mut Walk<'a>,
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Object<'_, '_> {
    type Value = Option<Parsed>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        let Self { walk, depth } = self;
        let outer = mem::take(&mut walk.draft);
        let mut object = Element { walk, depth, role: Role::Object }.deserialize(parser)?;
        let Draft { mut locations, untyped, .. } = mem::replace(&mut walk.draft, outer);
        walk.meter.count_object().map_err(Error::custom)?;

        let (kind, items) = (raw::kind(&object), &object["items"]);
        let is_list = kind.ends_with("List") && items.is_array() || kind == "List" && items.is_null();
        let untyped =
            untyped.into_iter().map(|(item, locations)| Parsed { object: item.unpack(), locations });
        if is_list {
            for item in untyped {
                walk.deliver_item(item, &object);
            }
        } else if let Some(Value::Array(items)) = object.get_mut("items") {
            items.extend(untyped.map(|item| item.object));
        }
        // A value that has no keys has no line yet.
        if locations.lines.find("").is_none() {
            locations.lines.add("", walk.line);
        }
        let is_empty = object.is_null() || object.is_array() || object.as_object().is_some_and(Map::is_empty);
        Ok((!is_list && !is_empty).then_some(Parsed { object, locations }))
    }
}

#[derive(Clone, Copy)]
enum Role<'l> {
    Object,
    /// The `items` field of what may be a list, with the fields that came before it.
    Items(&'l Value),
    Field,
    /// A value that is only checked against the limits, and then dropped.
    Skipped,
}

/// Any value in the parser's tree.
struct Element<'w, 'a> {
    walk: &'w mut Walk<'a>,
    depth: usize,
    role: Role<'w>,
}

impl Element<'_, '_> {
    fn inner_depth<E: Error>(&self) -> Result<usize, E> {
        if self.depth > MAX_DEPTH {
            return Err(E::custom(format!("nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        Ok(self.depth + 1)
    }

    /// Delivers each item as soon as its kind is known. kubectl writes `items` before the list's `kind`, and
    /// an item that has a kind of its own does not wait for that.
    fn deliver_items<'de, A: SeqAccess<'de>>(self, mut items: A, list: &Value) -> Result<Value, A::Error> {
        let depth = self.inner_depth()?;
        let is_described = list.is_null() || list.get("kind").and(list.get("apiVersion")).is_some();
        while let Some(item) = items.next_element_seed(Object { walk: self.walk, depth })? {
            match item {
                Some(item) if is_described || !raw::kind(&item.object).is_empty() => {
                    self.walk.deliver_item(item, list);
                }
                Some(Parsed { object, locations }) => {
                    self.walk.draft.untyped.push((Packed::new(&object), locations))
                }
                None => {}
            }
        }
        Ok(Value::Array(Vec::new()))
    }
}

impl<'de> DeserializeSeed<'de> for Element<'_, '_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        let meter = self.walk.meter;
        let value = parser.deserialize_any(self)?;
        meter.count_content(1 + raw::text(&value).len()).map_err(Error::custom)?;
        Ok(value)
    }
}

macro_rules! visit_scalars {
    ($($method:ident($scalar:ty)),*) => {$(
        fn $method<E>(self, scalar: $scalar) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Element<'_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    visit_scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_str(&str));

    /// kubectl sends `replicas: 2.0` as 2.
    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        let whole = number as i64;
        Ok(if whole as f64 == number { whole.into() } else { number.into() })
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        match self.role {
            Role::Object => return self.deliver_items(sequence, &Value::Null),
            Role::Items(list) => return self.deliver_items(sequence, list),
            Role::Skipped => {
                let depth = self.inner_depth()?;
                while sequence
                    .next_element_seed(Element { walk: self.walk, depth, role: Role::Skipped })?
                    .is_some()
                {}
                return Ok(Value::Null);
            }
            Role::Field => {}
        }
        let (depth, mut items) = (self.inner_depth()?, Vec::new());
        loop {
            self.walk.draft.path.enter_item(items.len());
            let item = sequence.next_element_seed(Element { walk: self.walk, depth, role: Role::Field })?;
            self.walk.draft.path.leave();
            match item {
                Some(Value::Null) => {}
                Some(item) => items.push(item),
                None => return Ok(items.into()),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let (depth, mut fields) = (self.inner_depth()?, Map::new());
        while let Some(key) = self.walk.next_key(&mut map)? {
            // The record of a stored object's managers is often half of it.
            let is_skipped = self.walk.keep == Keep::Slim
                && key == "managedFields"
                && self.walk.draft.path.as_str() == "metadata";
            if is_skipped || matches!(self.role, Role::Skipped) {
                map.next_value_seed(Element { walk: self.walk, depth, role: Role::Skipped })?;
                continue;
            }
            let Walk { draft: Draft { path, locations, .. }, line, .. } = self.walk;
            // An object, or an item of an array, has no key of its own to give it a line.
            if fields.is_empty() && (path.as_str().is_empty() || path.as_str().ends_with(']')) {
                locations.lines.add(path.as_str(), *line);
            }
            path.enter_field(&key);
            locations.lines.add(path.as_str(), *line);
            // The last of two keys wins, as with kubectl.
            if fields.contains_key(&key) && matches!(path.as_str(), "kind" | "metadata") {
                locations.repeated_heads += 1;
            }
            let may_be_list = || fields.get("kind").is_none_or(|kind| raw::text(kind).ends_with("List"));
            let holds_items = matches!(self.role, Role::Object) && key == "items" && may_be_list();
            let list = holds_items.then(|| Value::Object(fields.clone()));
            let role = list.as_ref().map_or(Role::Field, Role::Items);
            let value = map.next_value_seed(Element { walk: self.walk, depth, role })?;
            self.walk.draft.path.leave();
            fields.insert(key, value);
        }
        fields.retain(|_, field| !field.is_null());
        Ok(fields.into())
    }
}
