//! From the bytes of a YAML or JSON file to its objects, one at a time.

use std::io::{self, BufReader, Read};

use serde::de::IgnoredAny;

use super::{
    Keep,
    documents::Documents,
    limits::Meter,
    walk::{Parsed, Walk},
    yaml,
};

/// How much of a document decides whether it is JSON.
const SAMPLE_BYTES: u64 = 64 << 10;

/// An error that ended a document, or the file, early.
pub struct ParseError {
    pub line: u32,
    pub message: String,
}

pub fn objects(file: impl Read, keep: Keep, found: &mut dyn FnMut(Result<Parsed, ParseError>)) {
    let (mut documents, meter) = (Documents::new(file), Meter::default());
    loop {
        match document(&mut documents, keep, &meter, found) {
            Ok(true) => {}
            Ok(false) => return,
            Err(ParseError { line, message }) => {
                return found(Err(ParseError { line, message: format!("{message}; the rest is not read") }));
            }
        }
    }
}

/// Parses one document, and returns whether another follows. An error is returned only if it ends the file.
fn document(
    documents: &mut Documents<impl Read>,
    keep: Keep,
    meter: &Meter,
    found: &mut dyn FnMut(Result<Parsed, ParseError>),
) -> Result<bool, ParseError> {
    let unreadable = |line, error: io::Error| ParseError { line, message: error.to_string() };
    let first_line = documents.line();
    let mut sample = Vec::new();
    let sampled = documents.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample);
    sampled.map_err(|error| unreadable(documents.line(), error))?;

    let is_json = is_json(&sample);
    let text = meter.wrap(BufReader::new(sample.chain(documents.by_ref())), first_line);
    let mut deliver = |parsed| found(Ok(parsed));
    let mut walk = Walk::new(first_line, keep, meter, &mut deliver);
    let result = if is_json { json(text, &mut walk) } else { yaml(text, first_line, meter, &mut walk) };
    if let Some(limit) = meter.exceeded.get() {
        return Err(ParseError { line: walk.line(), message: limit.clone() });
    }
    if let Err(error) = result {
        found(Err(error));
    }
    documents.advance().map_err(|error| unreadable(documents.line(), error))
}

/// JSON is YAML too, but its own parser is far quicker, and reads objects that follow one another.
fn is_json(sample: &[u8]) -> bool {
    let first = serde_json::Deserializer::from_slice(sample).into_iter::<IgnoredAny>().next();
    matches!(sample.trim_ascii_start().first(), Some(b'{' | b'['))
        && first.is_some_and(|value| value.err().is_none_or(|error| error.is_eof()))
}

fn json(text: impl Read, walk: &mut Walk) -> Result<(), ParseError> {
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(text));
    loop {
        walk.document(&mut parser).map_err(|error| parse_error(walk, error.line() as u64, &error))?;
        // Text that is left over is the next object.
        match parser.end() {
            Ok(()) => return Ok(()),
            Err(error) if error.is_io() => return Err(parse_error(walk, 0, &error)),
            Err(_) => {}
        }
    }
}

fn yaml(text: impl Read, first_line: u32, meter: &Meter, walk: &mut Walk) -> Result<(), ParseError> {
    let mut document = yaml::Document::new(BufReader::new(text), first_line, &meter.line);
    let result = walk.document(&mut document).and_then(|()| document.end());
    result.map_err(|error| ParseError { line: meter.line.get(), message: error.to_string() })
}

/// `line` counts from the start of the document, and is 0 if the parser does not know it.
fn parse_error(walk: &Walk, line: u64, error: &impl ToString) -> ParseError {
    let message = error.to_string();
    let message = message.split_once(" at line ").map_or(&*message, |(message, _)| message);
    ParseError {
        line: if line == 0 { walk.line() } else { walk.line_in_file(line) },
        message: message.into(),
    }
}
