//! The type of a scalar, by the rules of YAML 1.1 as `go.yaml.in/yaml/v2` applies them for kubectl.

use std::rc::Rc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Number, Value};

#[derive(Clone)]
pub struct Scalar {
    pub text: Rc<str>,
    /// Neither quoted nor a block.
    pub is_plain: bool,
    pub tag: Option<Rc<str>>,
}

impl Scalar {
    pub fn is_merge_key(&self) -> bool {
        self.is_plain && &*self.text == "<<"
    }

    pub fn value(&self) -> Value {
        let typed = match self.tag.as_deref().map(|tag| tag.strip_prefix("tag:yaml.org,2002:")) {
            None if self.is_plain => resolve(&self.text),
            Some(Some("null" | "bool" | "int" | "float")) => resolve(&self.text),
            Some(Some("binary")) => (BASE64_STANDARD.decode(self.text.replace(['\n', ' '], "")).ok())
                .map(|bytes| String::from_utf8_lossy(&bytes).into()),
            _ => None,
        };
        typed.unwrap_or_else(|| Value::from(&*self.text))
    }
}

/// `None` for a string.
fn resolve(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "y" | "Y" => {
            Some(true.into())
        }
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "n" | "N" => {
            Some(false.into())
        }
        _ if text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => {
            let digits = text.replace('_', "");
            // A commit hash such as 12e45678 is too large for a float, and so stays a string.
            integer(&digits).or_else(|| Number::from_f64(digits.parse().ok()?)).map(Value::Number)
        }
        _ => None,
    }
}

/// A leading zero makes a number octal, as in `defaultMode: 0644`.
fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Number::from_i128(if text.starts_with('-') { -size } else { size })
}
