//! How a field of a protobuf message appears in JSON.

pub type Message = &'static [Field];

pub struct Field {
    pub number: u64,
    pub name: &'static str,
    pub label: Label,
    pub of: Type,
}

#[derive(Clone, Copy)]
pub enum Label {
    /// Protobuf always has it, and JSON only if it is not zero or empty.
    OmitEmpty,
    /// JSON has it whenever protobuf does. In Go it is a pointer or a struct.
    Optional,
    Repeated,
    /// A map from strings to the field's type.
    Map,
    /// A message whose fields JSON has in the object around it.
    Inline,
}

#[derive(Clone, Copy)]
pub enum Type {
    String,
    Integer,
    Boolean,
    Quantity,
    Time,
    Message(Message),
    /// An object in the envelope that names its kind.
    Object,
    /// A message that holds an `Object`.
    RawExtension,
}

pub const fn scalar(number: u64, name: &'static str, of: Type) -> Field {
    Field { number, name, label: Label::OmitEmpty, of }
}

pub const fn string(number: u64, name: &'static str) -> Field {
    scalar(number, name, Type::String)
}

pub const fn optional(number: u64, name: &'static str, of: Type) -> Field {
    Field { number, name, label: Label::Optional, of }
}

pub const fn message(number: u64, name: &'static str, fields: Message) -> Field {
    optional(number, name, Type::Message(fields))
}

pub const fn messages(number: u64, name: &'static str, fields: Message) -> Field {
    Field { number, name, label: Label::Repeated, of: Type::Message(fields) }
}

pub const fn strings(number: u64, name: &'static str) -> Field {
    Field { number, name, label: Label::Repeated, of: Type::String }
}

pub const fn map(number: u64, name: &'static str, of: Type) -> Field {
    Field { number, name, label: Label::Map, of }
}

pub const fn inline(number: u64, fields: Message) -> Field {
    Field { number, name: "", label: Label::Inline, of: Type::Message(fields) }
}
