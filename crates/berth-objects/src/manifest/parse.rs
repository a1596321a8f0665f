//! From the bytes of a YAML or JSON file to its objects, one at a time.

use std::io::{self, BufReader, Read};

use serde::de::IgnoredAny;

use super::{
    Keep,
    documents::Documents,
    json,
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

    let (is_json, mut deliver) = (is_json(&sample), |parsed| found(Ok(parsed)));
    let text = sample.chain(documents.by_ref());
    let result = match is_json {
        true => json::Document::new(text, first_line, keep, meter, &mut deliver).read(),
        false => yaml(text, first_line, keep, meter, &mut deliver),
    };
    if let Some(limit) = meter.exceeded.get() {
        return Err(ParseError {
            line: result.err().map_or(first_line, |error| error.line),
            message: limit.clone(),
        });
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

fn yaml(
    text: impl Read,
    first_line: u32,
    keep: Keep,
    meter: &Meter,
    deliver: &mut dyn FnMut(Parsed),
) -> Result<(), ParseError> {
    let text = BufReader::new(meter.wrap(BufReader::new(text), first_line));
    let (mut document, line_of) =
        (yaml::Document::new(text, first_line, &meter.line), |_: &str| meter.line.get());
    let mut walk = Walk::new(first_line, &line_of, keep, meter, deliver);
    let result = walk.document(&mut document).and_then(|()| document.end());
    // A limit is exceeded by the field that is being built, however far the parser has read.
    let line = if meter.exceeded.get().is_some() { walk.line() } else { meter.line.get() };
    result.map_err(|error| ParseError { line, message: error.to_string() })
}
