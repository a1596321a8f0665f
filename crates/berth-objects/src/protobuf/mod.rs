//! Turns the API server's protobuf into the JSON that it would have sent, less the fields that berth does not read.
//!
//! Most of a real pod is such fields. JSON costs the server more to write, and berth has to scan each byte of it, while
//! protobuf says how many bytes to skip. The result is JSON so that there is still only one decoder.
//!
//! Upstream: `k8s.io/apimachinery/pkg/runtime/serializer/protobuf`.

mod encoding;
mod field;
mod messages;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, ptr};

use jiff::Timestamp;
use serde::{Serialize, Serializer, ser::Error as _};

use self::{
    encoding::{Encoded, Malformed},
    field::{Field, Label, Message, Type},
    messages::of_kind,
};
use crate::kinds::Collection;

/// What every object starts with. No JSON does.
pub const MAGIC: &[u8] = b"k8s\0";

#[derive(Debug, thiserror::Error)]
#[error("cannot read the server's protobuf: {0}")]
pub struct Error(String);

/// Whether the collection's objects and lists can be read as protobuf.
pub fn covers(collection: &Collection) -> bool {
    collection.group.is_empty() && of_kind(collection.kind).is_some()
}

/// Converts an object, a list or a `Status`.
pub fn object_to_json(bytes: &[u8]) -> Result<String, Error> {
    to_json(Typed(Type::Object, Encoded::Bytes(bytes)))
}

/// Converts one frame of a watch, without its length.
pub fn event_to_json(frame: &[u8]) -> Result<String, Error> {
    to_json(Typed(Type::Message(messages::WATCH_EVENT), Encoded::Bytes(frame)))
}

fn to_json(value: Typed) -> Result<String, Error> {
    serde_json::to_string(&value).map_err(|error| Error(error.to_string()))
}

/// One occurrence of a field in a message.
struct Entry<'a> {
    field: &'static Field,
    value: Encoded<'a>,
}

/// A value and what it means.
#[derive(Clone, Copy)]
struct Typed<'a>(Type, Encoded<'a>);

/// What JSON has for a [`Typed`] value.
enum Json<'a> {
    Text(Cow<'a, str>),
    Integer(i64),
    Boolean(bool),
    Fields(Vec<Entry<'a>>),
}

impl<'a> Typed<'a> {
    fn read(self) -> Result<Json<'a>, Malformed> {
        let (Self(of, value), mut entries) = (self, Vec::new());
        match of {
            Type::String => return value.text().map(Json::Text),
            Type::Integer => return value.integer().map(Json::Integer),
            Type::Boolean => return Ok(Json::Boolean(value.integer()? != 0)),
            Type::Quantity => return value.part(1)?.text().map(Json::Text),
            Type::Time => return Ok(time(value.field(1)?.map_or(Ok(0), Encoded::integer)?)),
            Type::RawExtension => return Self(Type::Object, value.part(1)?).read(),
            Type::Message(message) => collect(value, message, &mut entries)?,
            Type::Object => {
                let envelope =
                    Encoded::Bytes(value.bytes()?.strip_prefix(MAGIC).ok_or("expected an object")?);
                let (type_meta, object) = (envelope.part(1)?, envelope.part(2)?);
                let message =
                    of_kind(&type_meta.part(2)?.text()?).ok_or("an object is of an unexpected kind")?;
                collect(type_meta, messages::TYPE_META, &mut entries)?;
                collect(object, message, &mut entries)?;
            }
        }
        Ok(Json::Fields(entries))
    }
}

/// Adds the fields of a message that its JSON has.
fn collect<'a>(value: Encoded<'a>, message: Message, entries: &mut Vec<Entry<'a>>) -> Result<(), Malformed> {
    let mut bytes = value.bytes()?;
    while !bytes.is_empty() {
        let (number, value) = Encoded::take(&mut bytes)?;
        match message.iter().find(|field| field.number == number) {
            Some(Field { label: Label::Inline, of: Type::Message(inner), .. }) => {
                collect(value, inner, entries)?
            }
            Some(Field { label: Label::OmitEmpty, .. }) if value.is_zero() => {}
            field => entries.extend(field.map(|field| Entry { field, value })),
        }
    }
    Ok(())
}

/// A time that is out of range stays a number, so that the decoder refuses its object alone.
fn time(seconds: i64) -> Json<'static> {
    Timestamp::from_second(seconds).map_or(Json::Integer(seconds), |time| Json::Text(time.to_string().into()))
}

impl Serialize for Typed<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        match self.read().map_err(S::Error::custom)? {
            Json::Text(text) => json.serialize_str(&text),
            Json::Integer(number) => json.serialize_i64(number),
            Json::Boolean(flag) => json.serialize_bool(flag),
            Json::Fields(entries) => {
                // The server writes the items of a list or a map one after another.
                let runs = entries.chunk_by(|a, b| ptr::eq(a.field, b.field));
                json.collect_map(runs.map(|run| (run[0].field.name, Values(run[0].field, run))))
            }
        }
    }
}

/// All the entries of one field, of which there is at least one.
struct Values<'a>(&'static Field, &'a [Entry<'a>]);

impl<'a> Serialize for Values<'a> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let Self(&Field { label, of, .. }, entries) = *self;
        match label {
            Label::Repeated => json.collect_seq(entries.iter().map(|entry| Typed(of, entry.value))),
            Label::Map => {
                let pair =
                    |Entry { value, .. }: &Entry<'a>| Ok((value.part(1)?.text()?, Typed(of, value.part(2)?)));
                let pairs: Result<Vec<_>, Malformed> = entries.iter().map(pair).collect();
                json.collect_map(pairs.map_err(S::Error::custom)?)
            }
            _ => entries.last().map(|entry| Typed(of, entry.value)).serialize(json),
        }
    }
}
