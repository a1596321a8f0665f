//! CEL selectors of devices, as KEP-4381 defines them.

mod compile;
mod selector;

pub use self::selector::{Interpreter, Selector, Verdicts};
