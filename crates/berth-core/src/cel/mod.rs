//! CEL selectors of devices, as KEP-4381 defines them and `k8s.io/dynamic-resource-allocation/cel` evaluates them.

mod compile;
mod reads;
mod selector;

pub use self::selector::{Interpreter, Selector, Verdicts};
