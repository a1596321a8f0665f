//! Damages good input, as bytes or as a tree.

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::{Value, json};

/// Pieces of the syntaxes under test, and the edges of numbers and of time.
const WORDS: &str = "- + . , : ( ) [ ] { } ! = != < > \" ' \\ # % * & | ~ --- &a *a <<: !!binary \n \r\n \t \0 \u{feff} \
    é 💥 İ in notin null true 0 -1 0.5 e E99 e-99 1e2147483648 m n Ki Ei 8Ei 100% 101% 2147483647 -2147483648 \
    4294967296 9223372036854775807 -9223372036854775808 18446744073709551615 1e308 .inf 0x10 never 0s 999999999y \
    170141183460469231731687303715884105727 9999-12-30T22:00:00Z 0001-01-01T00:00:00Z -009999-01-02T01:59:59Z \
    Pod List Always All Exists Gt Succeeded Failed berth berth-autopilot nvidia.com/gpu";

/// Fields that good examples rarely have.
const FIELDS: &str = "deletionTimestamp deletionGracePeriodSeconds creationTimestamp generateName uid priority \
    nodeName nominatedNodeName items status spec replicas count minAvailable overhead limits cpu memory";

pub struct Mutator(SmallRng);

impl Mutator {
    pub fn new(seed: u64) -> Self {
        Self(SmallRng::seed_from_u64(seed))
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        choices.choose(&mut self.0).unwrap()
    }

    fn word(&mut self, words: &'static str) -> &'static str {
        self.pick::<&str>(&words.split(' ').collect::<Vec<_>>())
    }

    pub fn bytes(&mut self, good: &str) -> Vec<u8> {
        let mut bytes = good.as_bytes().to_vec();
        for _ in 0..self.0.random_range(1..4) {
            let start = self.0.random_range(0..=bytes.len());
            let end = bytes.len().min(start + self.0.random_range(0..8));
            let replacement = match self.0.random_range(0..8) {
                0 => Vec::new(),
                1 => vec![self.0.random()],
                2 => bytes[start..end].repeat(*self.pick(&[2, 40, 300])),
                _ => self.word(WORDS).into(),
            };
            bytes.splice(start..end, replacement);
        }
        bytes
    }

    pub fn text(&mut self, good: &str) -> String {
        String::from_utf8_lossy(&self.bytes(good)).into_owned()
    }

    pub fn tree(&mut self, good: &Value) -> Value {
        let mut tree = good.clone();
        for _ in 0..self.0.random_range(1..4) {
            let mut places = Vec::new();
            pointers(&tree, String::new(), &mut places);
            let other = tree.pointer(self.pick::<String>(&places)).unwrap().clone();
            let place = tree.pointer_mut(self.pick::<String>(&places)).unwrap();
            // Most changes keep the type, or the input would never get past the first check.
            match (self.0.random_range(0..8), place) {
                (0, place) => *place = other,
                (1, place) => *place = self.pick(&[Value::Null, json!([]), json!({}), json!([[]])]).clone(),
                (2 | 3, Value::String(text)) => *text = self.text(text),
                (4..7, Value::String(text)) => *text = self.word(WORDS).into(),
                (_, Value::Array(items)) => items.extend(items.clone()),
                (_, Value::Object(fields)) => _ = fields.insert(self.word(FIELDS).into(), self.scalar(false)),
                (_, place) => *place = self.scalar(place.is_number()),
            }
        }
        tree
    }

    fn scalar(&mut self, numeric: bool) -> Value {
        let scalars = WORDS.split(' ').map(|word| word.parse().unwrap_or_else(|_| Value::from(word)));
        self.pick(&scalars.filter(|scalar| scalar.is_number() || !numeric).collect::<Vec<_>>()).clone()
    }
}

fn pointers(value: &Value, pointer: String, all: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        pointers(item, format!("{pointer}/{index}"), all);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        pointers(field, format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")), all);
    }
    all.push(pointer);
}
