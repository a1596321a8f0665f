//! Builds objects from a parser's events, with the line of each field.

use std::{fmt, mem};

use berth_core::model::Name;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json};

use super::{
    Keep,
    limits::{Meter, inner_depth},
    lines::{FieldPath, Lines},
    list::{self, Items},
    schema::{self, Type},
    skip::Skip,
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
    items: Items,
}

pub struct Walk<'a> {
    /// The line of the latest key.
    line: u32,
    /// Tells the line of a key that the parser has just read.
    line_of: &'a dyn Fn(&str) -> u32,
    keep: Keep,
    /// Whether the fields that are dropped are held to the limits too.
    limits_dropped_fields: bool,
    meter: &'a Meter,
    deliver: &'a mut dyn FnMut(Parsed),
    draft: Draft,
}

impl<'a> Walk<'a> {
    pub fn new(
        line: u32,
        line_of: &'a dyn Fn(&str) -> u32,
        keep: Keep,
        meter: &'a Meter,
        deliver: &'a mut dyn FnMut(Parsed),
    ) -> Self {
        Self { line, line_of, keep, limits_dropped_fields: true, meter, deliver, draft: Draft::default() }
    }

    /// For an API server's JSON, which has no lines. A tenant may nest a claim's parameters to any depth, and the claim must
    /// still be read.
    pub fn of_server(keep: Keep, meter: &'a Meter, deliver: &'a mut dyn FnMut(Parsed)) -> Self {
        Self { limits_dropped_fields: false, ..Self::new(0, &|_| 0, keep, meter, deliver) }
    }

    pub fn line(&self) -> u32 {
        self.line
    }

    pub fn document<'de, D: Deserializer<'de>>(&mut self, parser: D) -> Result<(), D::Error> {
        if let Some(parsed) = (Object { walk: self, depth: 1, of: None }).deserialize(parser)? {
            (self.deliver)(parsed);
        }
        Ok(())
    }

    /// Builds an item of a list that implies this type.
    pub fn item<'de, D: Deserializer<'de>>(
        &mut self,
        parser: D,
        of: Option<&'static Type>,
    ) -> Result<Option<Parsed>, D::Error> {
        Object { walk: self, depth: 3, of }.deserialize(parser)
    }
}

/// Deserializes a key, and notes its line.
struct Key<'w, 'a>(&'w mut Walk<'a>);

impl<'de> DeserializeSeed<'de> for Key<'_, '_> {
    type Value = Name;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Name, D::Error> {
        parser.deserialize_string(self)
    }
}

impl Visitor<'_> for Key<'_, '_> {
    type Value = Name;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<Name, E> {
        self.0.line = (self.0.line_of)(key);
        self.0.meter.count_content(key.len()).map_err(E::custom)?;
        Ok(key.into())
    }
}

/// Deserializes a document or an item. It yields nothing for an empty one, or for a list, whose items are
/// delivered separately.
struct Object<'w, 'a> {
    walk: &'w mut Walk<'a>,
    depth: usize,
    /// The type that its list implies.
    of: Option<&'static Type>,
}

impl<'de> DeserializeSeed<'de> for Object<'_, '_> {
    type Value = Option<Parsed>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        let Self { walk, depth, of } = self;
        let outer = mem::take(&mut walk.draft);
        let mut object = Element { walk, depth, role: Role::Object, of }.deserialize(parser)?;
        let Draft { mut locations, items, .. } = mem::replace(&mut walk.draft, outer);
        walk.meter.count_object().map_err(Error::custom)?;

        let is_list = list::is_list(&object);
        if is_list {
            items.finish(&object, walk.deliver);
        } else if let Some(Value::Array(field)) = object.get_mut("items") {
            field.extend(items.into_untyped().map(|item| item.object));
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
}

/// Any value in the parser's tree.
struct Element<'w, 'a> {
    walk: &'w mut Walk<'a>,
    depth: usize,
    role: Role<'w>,
    /// Its type, or that of its items, if that is known.
    of: Option<&'static Type>,
}

impl Element<'_, '_> {
    fn deliver_items<'de, A: SeqAccess<'de>>(self, mut items: A, list: &Value) -> Result<Value, A::Error> {
        let depth = inner_depth(self.depth)?;
        let of = schema::type_of_items(list);
        while let Some(item) = items.next_element_seed(Object { walk: self.walk, depth, of })? {
            if let Some(item) = item {
                self.walk.draft.items.add(item, list, self.walk.deliver);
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
            Role::Field => {}
        }
        let (depth, mut items) = (inner_depth(self.depth)?, Vec::new());
        loop {
            self.walk.draft.path.enter_item(items.len());
            let item = sequence.next_element_seed(Element {
                walk: self.walk,
                depth,
                role: Role::Field,
                of: self.of,
            })?;
            self.walk.draft.path.leave();
            match item {
                Some(Value::Null) => {}
                Some(item) => items.push(item),
                None => return Ok(items.into()),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let (depth, mut fields, mut of) = (inner_depth(self.depth)?, Map::new(), self.of);
        while let Some(key) = map.next_key_seed(Key(self.walk))? {
            let is_head = matches!(self.role, Role::Object) && matches!(key.as_str(), "kind" | "apiVersion");
            // Most of a stored object is of no use, and building that would take most of the time.
            if self.walk.keep == Keep::Slim && of.is_some_and(|of| of.ignores(&key)) {
                match self.walk.limits_dropped_fields {
                    true => map.next_value_seed(Skip { meter: self.walk.meter, depth })?,
                    false => _ = map.next_value::<IgnoredAny>()?,
                }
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
            if fields.contains_key(key.as_str()) && matches!(path.as_str(), "kind" | "metadata") {
                locations.repeated_heads += 1;
            }
            let may_be_list = || fields.get("kind").is_none_or(list::may_be_list);
            let holds_items = matches!(self.role, Role::Object) && key == "items" && may_be_list();
            let list = holds_items.then(|| Value::Object(fields.clone()));
            let role = list.as_ref().map_or(Role::Field, Role::Items);
            let inner = of.and_then(|of| of.type_of(&key));
            let value = map.next_value_seed(Element { walk: self.walk, depth, role, of: inner })?;
            self.walk.draft.path.leave();
            fields.insert(key.into(), value);
            if is_head {
                of = stated_type(&fields);
            }
        }
        fields.retain(|_, field| !field.is_null());
        Ok(fields.into())
    }
}

/// The type of an object, once both its `kind` and its `apiVersion` have been read.
fn stated_type(fields: &Map<String, Value>) -> Option<&'static Type> {
    schema::type_of(&json!({"kind": fields.get("kind")?, "apiVersion": fields.get("apiVersion")?}))
}
