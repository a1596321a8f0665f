//! Names the field at which decoding failed.
//!
//! The field is found afterwards, from the position of serde_json's error. Tracking it during decoding would be
//! slow, and would compile every struct a second time.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct DecodeError {
    pub field: String,
    pub problem: String,
}

impl DecodeError {
    pub(crate) fn new(json: &str, error: &serde_json::Error) -> Self {
        let lines_above = json.split_inclusive('\n').take(error.line().saturating_sub(1));
        let position = json.as_ptr().addr() + lines_above.map(str::len).sum::<usize>() + error.column();
        let (mut path, mut value) = (String::new(), json);
        while let Some((step, inner)) = child_at(value, position) {
            path += &step;
            value = inner;
        }
        // The line and column are of JSON that the user has never seen.
        let problem = error.to_string();
        let problem = problem.rsplit_once(" at line ").map_or(&*problem, |(text, _)| text).to_owned();
        Self { field: path.strip_prefix('.').unwrap_or(".").to_owned(), problem }
    }
}

/// The field or item whose text touches this address, as a step of a path and that text.
fn child_at(json: &str, address: usize) -> Option<(String, &str)> {
    let touches = |value: &RawValue| {
        let start = value.get().as_ptr().addr();
        // serde_json can refuse a list or a map before reading it, but reads any other value first.
        let is_unread = address == start && !value.get().starts_with(['[', '{']);
        !is_unread && (start..=start + value.get().len()).contains(&address)
    };
    if let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
        let (name, value) = fields.into_iter().find(|(_, value)| touches(value))?;
        return Some((format!(".{name}"), value.get()));
    }
    let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    let (index, value) = items.into_iter().enumerate().find(|(_, value)| touches(value))?;
    Some((format!("[{index}]"), value.get()))
}
