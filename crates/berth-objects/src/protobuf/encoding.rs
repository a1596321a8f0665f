//! Protobuf's wire format, with no schema.

use std::borrow::Cow;

/// A value as the wire format has it, which does not tell what it means.
#[derive(Clone, Copy)]
pub enum Encoded<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
}

/// What is wrong with the bytes.
pub type Malformed = &'static str;

impl<'a> Encoded<'a> {
    /// Takes a field's number and its value from the front.
    pub fn take(bytes: &mut &'a [u8]) -> Result<(u64, Self), Malformed> {
        let mut varint = || leb128::read::unsigned(bytes).map_err(|_| "a number is cut short or too long");
        let tag = varint()?;
        let length = match tag & 7 {
            0 => return Ok((tag >> 3, Self::Varint(varint()?))),
            1 => 8,
            2 => varint()?.try_into().unwrap_or(usize::MAX),
            5 => 4,
            _ => return Err("a wire type is unknown"),
        };
        Ok((tag >> 3, Self::Bytes(bytes.split_off(..length).ok_or("a field is cut short")?)))
    }

    pub fn integer(self) -> Result<i64, Malformed> {
        if let Self::Varint(bits) = self { Ok(bits.cast_signed()) } else { Err("expected a number") }
    }

    pub fn bytes(self) -> Result<&'a [u8], Malformed> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err("expected a string or a message") }
    }

    /// Go's strings may hold any bytes. Its JSON encoder replaces the invalid ones too.
    pub fn text(self) -> Result<Cow<'a, str>, Malformed> {
        self.bytes().map(String::from_utf8_lossy)
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Varint(0) | Self::Bytes([]))
    }

    /// One field of a message, or `None` if it is absent.
    pub fn field(self, wanted: u64) -> Result<Option<Self>, Malformed> {
        let mut bytes = self.bytes()?;
        while !bytes.is_empty() {
            let (number, value) = Self::take(&mut bytes)?;
            if number == wanted {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// One field of a message that is a string or a message. An absent one is empty.
    pub fn part(self, number: u64) -> Result<Self, Malformed> {
        Ok(self.field(number)?.unwrap_or(Self::Bytes(&[])))
    }
}
