//! An object whose fields are taken as they are converted, so that whatever is left can be reported.

use berth_objects::raw;
use serde_json::Value;

/// What an API server, kubectl or Knative adds to a stored object.
const BOOKKEEPING: [&str; 13] = [
    "/apiVersion",
    "/kind",
    "/status",
    "/metadata/creationTimestamp",
    "/metadata/finalizers",
    "/metadata/generation",
    "/metadata/managedFields",
    "/metadata/resourceVersion",
    "/metadata/selfLink",
    "/metadata/uid",
    "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration",
    "/metadata/annotations/serving.knative.dev~1creator",
    "/metadata/annotations/serving.knative.dev~1lastModifier",
];

/// Fields are named by JSON pointers.
pub struct Fields {
    left: Value,
    remarks: Vec<String>,
}

impl Fields {
    pub fn of(object: &Value) -> Self {
        let mut fields = Self { left: object.clone(), remarks: Vec::new() };
        BOOKKEEPING.iter().for_each(|pointer| _ = fields.take(pointer));
        fields
    }

    pub fn get(&self, pointer: &str) -> &Value {
        self.left.pointer(pointer).unwrap_or(&Value::Null)
    }

    pub fn take(&mut self, pointer: &str) -> Value {
        self.left.pointer_mut(pointer).map(Value::take).unwrap_or_default()
    }

    /// Takes a field only if `convert` makes something of it.
    pub fn take_if<T>(&mut self, pointer: &str, convert: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        convert(self.get(pointer)).inspect(|_| _ = self.take(pointer))
    }

    /// The keys of a map, or the indexes of a list, each with its pointer.
    pub fn children(&self, pointer: &str) -> Vec<(String, String)> {
        let value = self.get(pointer);
        let keys = raw::entries(value).filter(|(_, inner)| !inner.is_null()).map(|(key, _)| key.clone());
        let keys = keys.chain((0..raw::items(value).len()).map(|index| index.to_string()));
        keys.map(|key| (key.clone(), format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))))
            .collect()
    }

    /// Reports something about a field that the user should know.
    pub fn remark(&mut self, pointer: &str, remark: &str) {
        self.remarks.push(format!("{}: {remark}", path(pointer)));
    }

    /// The remarks, and a line for each field that has not been taken.
    pub fn losses(mut self) -> Vec<String> {
        let mut pointers = vec![String::new()];
        while let Some(pointer) = pointers.pop() {
            match self.get(&pointer) {
                Value::Null => {}
                Value::Array(_) | Value::Object(_) => {
                    pointers.extend(self.children(&pointer).into_iter().rev().map(|(_, pointer)| pointer));
                }
                value => {
                    let shown: String = value.to_string().chars().take(60).collect();
                    self.remark(&pointer, &format!("not carried over ({shown})"));
                }
            }
        }
        self.remarks
    }
}

/// `/a/0/b` as `a[0].b`.
fn path(pointer: &str) -> String {
    let step = |key: &str| match key.parse::<usize>() {
        Ok(index) => format!("[{index}]"),
        Err(_) => format!(".{}", key.replace("~1", "/").replace("~0", "~")),
    };
    pointer.split('/').skip(1).map(step).collect::<String>().trim_start_matches('.').into()
}
