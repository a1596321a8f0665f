//! Parses a JSON document of any length.
//!
//! serde_json is several times as fast on a slice as on a reader. So the text passes through a window that has room for
//! the largest object, and only the outermost punctuation of a longer list is read here.

use std::{
    cell::Cell,
    io::{self, Read},
    mem,
};

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Deserializer, Map, Value, de::SliceRead};

use super::{
    Keep,
    limits::{MAX_OBJECT_BYTES, Meter},
    list::{self, Items},
    parse::ParseError,
    schema,
    walk::{Parsed, Walk},
};

const LONGEST: usize = MAX_OBJECT_BYTES as usize;

type Parser<'a> = Deserializer<SliceRead<'a>>;

pub struct Document<'a, R> {
    text: R,
    window: Vec<u8>,
    /// Where the unread text starts in the window, and its line in the file.
    start: usize,
    line: u32,
    /// Set once the window has all the text that can be read. An error waits until the parser needs more.
    end: Option<io::Result<()>>,
    keep: Keep,
    meter: &'a Meter,
    deliver: &'a mut dyn FnMut(Parsed),
}

impl<'a, R: Read> Document<'a, R> {
    pub fn new(text: R, line: u32, keep: Keep, meter: &'a Meter, deliver: &'a mut dyn FnMut(Parsed)) -> Self {
        Self { text, window: Vec::new(), start: 0, line, end: None, keep, meter, deliver }
    }

    /// Delivers the objects, of which several may follow one another.
    pub fn read(mut self) -> Result<(), ParseError> {
        while let Some(first) = self.peek() {
            match first {
                b'[' => self.items(&Value::Null, &mut Items::default())?,
                b'{' if self.is_too_long() => self.long_list()?,
                _ => self.parse(|walk, parser| walk.document(parser))?,
            }
        }
        self.end.take().unwrap_or(Ok(())).map_err(|error| self.error(error))
    }

    fn is_too_long(&self) -> bool {
        let text = &self.window[self.start..];
        let skip = || IgnoredAny::deserialize(&mut Deserializer::from_slice(&text[..LONGEST]));
        text.len() > LONGEST && skip().is_err_and(|error| error.is_eof())
    }

    fn long_list(&mut self) -> Result<(), ParseError> {
        let (mut list, mut items) = (Value::Object(Map::new()), Items::default());
        let mut separator = self.take(b"{")?;
        while separator != b'}' {
            let key: String = self.value()?;
            self.take(b":")?;
            list[&key] = if key == "items" && self.peek() == Some(b'[') && list::may_be_list(&list["kind"]) {
                self.items(&list, &mut items)?;
                Value::Array(Vec::new())
            } else {
                self.value()?
            };
            separator = self.take(b",}")?;
        }
        if !list::is_list(&list) {
            return Err(self.error(self.meter.refuse_size()));
        }
        items.finish(&list, self.deliver);
        Ok(())
    }

    fn items(&mut self, list: &Value, items: &mut Items) -> Result<(), ParseError> {
        let (of, mut separator) = (schema::type_of_items(list), self.take(b"[")?);
        if self.peek() == Some(b']') {
            separator = self.take(b"]")?;
        }
        while separator != b']' {
            if let Some(item) = self.parse(|walk, parser| walk.item(parser, of))? {
                items.add(item, list, self.deliver);
            }
            separator = self.take(b",]")?;
        }
        Ok(())
    }

    fn value<T: DeserializeOwned>(&mut self) -> Result<T, ParseError> {
        self.parse(|_, parser| T::deserialize(parser))
    }

    /// Runs a parser over the next value.
    fn parse<T>(
        &mut self,
        run: impl FnOnce(&mut Walk, &mut Parser) -> serde_json::Result<T>,
    ) -> Result<T, ParseError> {
        self.peek();
        let unread = &self.window[self.start..];
        let text = &unread[..unread.len().min(LONGEST)];
        let (mut parser, lines) = (Deserializer::from_slice(text), LineCounter::new(text, self.line));
        let line_of = |key: &str| lines.line_of(key);
        let result =
            run(&mut Walk::new(self.line, &line_of, self.keep, self.meter, self.deliver), &mut parser);
        match result {
            Ok(value) => {
                let length = parser.into_iter::<IgnoredAny>().byte_offset();
                (self.line, self.start) = (lines.line_at(length), self.start + length);
                Ok(value)
            }
            Err(error) => {
                let lines_down = error.line().saturating_sub(1).try_into().unwrap_or(u32::MAX);
                self.line = self.line.saturating_add(lines_down);
                Err(match error.is_eof() && unread.len() > LONGEST {
                    true => self.error(self.meter.refuse_size()),
                    false => self.syntax_error(error.is_eof(), &error.to_string()),
                })
            }
        }
    }

    /// Takes the next byte that is not white space, which must be one of these.
    fn take(&mut self, expected: &[u8]) -> Result<u8, ParseError> {
        let next = self.peek();
        let Some(byte) = next.filter(|byte| expected.contains(byte)) else {
            let expected: Vec<_> = expected.iter().map(|&byte| format!("`{}`", char::from(byte))).collect();
            return Err(self.syntax_error(next.is_none(), &format!("expected {}", expected.join(" or "))));
        };
        self.start += 1;
        Ok(byte)
    }

    /// Passes over white space. The window then has the largest object that could follow.
    fn peek(&mut self) -> Option<u8> {
        loop {
            self.fill();
            let unread = &self.window[self.start..];
            let (next, blank) = (*unread.first()?, unread.len() - unread.trim_ascii_start().len());
            if blank == 0 {
                return Some(next);
            }
            (self.line, self.start) =
                (LineCounter::new(unread, self.line).line_at(blank), self.start + blank);
        }
    }

    fn fill(&mut self) {
        if self.end.is_some() || self.window.len() - self.start > LONGEST {
            return;
        }
        self.window.drain(..mem::take(&mut self.start));
        let (before, wanted) = (self.window.len(), 2 * LONGEST - self.window.len());
        let result = self.text.by_ref().take(wanted as u64).read_to_end(&mut self.window);
        self.meter.count_text(self.window.len() - before);
        self.end = (self.window.len() < 2 * LONGEST || result.is_err()).then_some(result.map(drop));
    }

    /// Text that ends early does so because of the error in reading it, if there was one.
    fn syntax_error(&self, is_at_end: bool, message: &str) -> ParseError {
        match &self.end {
            Some(Err(cause)) if is_at_end => self.error(cause),
            _ => self.error(message.split_once(" at line ").map_or(message, |(message, _)| message)),
        }
    }

    fn error(&self, message: impl ToString) -> ParseError {
        ParseError { line: self.line, message: message.to_string() }
    }
}

/// Counts the lines of a text as a parser goes through it.
struct LineCounter<'a> {
    text: &'a [u8],
    /// An offset, and its line.
    reached: Cell<(usize, u32)>,
}

impl<'a> LineCounter<'a> {
    fn new(text: &'a [u8], first_line: u32) -> Self {
        Self { text, reached: Cell::new((0, first_line)) }
    }

    /// A key with an escape is a copy, and gets the line of the key before it.
    fn line_of(&self, key: &str) -> u32 {
        self.line_at(key.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr()))
    }

    fn line_at(&self, offset: usize) -> u32 {
        let (from, line) = self.reached.get();
        let Some(passed) = self.text.get(from..offset) else { return line };
        let line = line.saturating_add(memchr::memchr_iter(b'\n', passed).count() as u32);
        self.reached.set((offset, line));
        line
    }
}
