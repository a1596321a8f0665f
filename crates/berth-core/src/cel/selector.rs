//! Evaluates device selectors. Each is compiled once, and evaluated once for all the devices that look alike to it.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use kube_cel::{
    KubeCelExt,
    cel::{
        Context, ExecutionError, IdedExpr, Value,
        common::ast::{Expr, LiteralValue},
        objects::OptionalValue,
    },
};
use regex_lite::RegexBuilder;
use rustc_hash::FxHashMap;

use super::{
    compile::{MATCHES, METER, bare, call, compile, contain},
    reads::Reads,
};
use crate::{
    model::{
        Name,
        devices::{Attribute, Device},
    },
    work_budget::WorkBudget,
};

/// The cost limit: the total size of the values that one evaluation may compute.
const FUEL: usize = 50_000;
const MAX_VALUE_SIZE: usize = 4096;
const TOO_COSTLY: &str = "the expression exceeds the cost limit";
/// Enough for the deepest expression, even in a debug build.
const STACK: usize = 16 << 20;

/// The sizes in bytes that a compiled pattern may have. It is charged for the first that it fits.
const PATTERN_SIZES: [usize; 4] = [1 << 10, 1 << 12, 1 << 14, 1 << 16];

/// What the work costs in steps of a decision's budget: a byte to compile, a look at the shared verdicts, an
/// evaluation, and each unit of fuel that the evaluation burns.
const BYTE_COST: usize = 300;
const LOOKUP_COST: usize = 30;
const EVALUATION_COST: usize = 300;
const FUEL_COST: usize = 10;
const OVER_BUDGET: Name = Name::new_static("the decision has used up its budget of work");

const MAX_SHARED_VERDICTS: usize = 16_384;
const MAX_SELECTORS: usize = 1024;
/// How many selectors' results each device caches.
const MAX_VERDICTS: usize = 64;
const MAX_ERROR_CHARS: usize = 200;

pub struct Selector {
    id: u64,
    expression: IdedExpr,
    reads: Reads,
}

type Verdict = Result<bool, Name>;

/// The results of the latest selectors for one device, by selector id. They never go stale, because a
/// selector reads only the device and no id is reused.
#[derive(Default)]
pub struct Verdicts(RefCell<Vec<(u64, Verdict)>>);

pub struct Interpreter {
    functions: Context<'static>,
    fuel: Arc<AtomicUsize>,
    selectors: RefCell<FxHashMap<Name, Result<Arc<Selector>, Name>>>,
    /// By selector id, driver, and the part of a device that the selector reads.
    shared_verdicts: RefCell<FxHashMap<(u64, Name, Device), Verdict>>,
    next_id: Cell<u64>,
    /// The last selector to exceed the cost limit. It fails at once on other devices, so that it cannot stall berth.
    runaway: Cell<Option<u64>>,
}

impl Default for Interpreter {
    fn default() -> Self {
        let fuel = Arc::new(AtomicUsize::new(0));
        let (mut functions, tank) = (Context::default().with_all(), fuel.clone());
        functions.add_function(METER, move |value: Value| {
            let cost = Some(size(&value)).filter(|&size| size <= MAX_VALUE_SIZE).unwrap_or(FUEL);
            burn(&tank, cost).map(|()| value)
        });
        let tank = fuel.clone();
        functions.add_function(MATCHES, move |text: Arc<String>, pattern: Arc<String>| {
            matches(&text, &pattern, &tank)
        });
        Self {
            functions,
            fuel,
            selectors: RefCell::default(),
            shared_verdicts: RefCell::default(),
            next_id: Cell::new(0),
            runaway: Cell::new(None),
        }
    }
}

impl Interpreter {
    pub fn selector(&self, source: &Name, budget: &WorkBudget) -> Result<Arc<Selector>, Name> {
        let mut selectors = self.selectors.borrow_mut();
        if !selectors.contains_key(source) {
            budget.spend(BYTE_COST * source.len()).map_err(|_| OVER_BUDGET)?;
            if selectors.len() >= MAX_SELECTORS {
                selectors.clear();
            }
        }
        let compiled = selectors.entry(source.clone()).or_insert_with(|| {
            let (expression, reads) = compile(source).map_err(|error| message("compile", &error))?;
            Ok(Arc::new(Selector { id: self.next_id.replace(self.next_id.get() + 1), expression, reads }))
        });
        compiled.clone()
    }

    pub fn selects(
        &self,
        selector: &Selector,
        driver: &Name,
        device: &Device,
        verdicts: &Verdicts,
        budget: &WorkBudget,
    ) -> Verdict {
        let mut verdicts = verdicts.0.borrow_mut();
        if let Some((_, verdict)) = verdicts.iter().find(|(id, _)| *id == selector.id) {
            return verdict.clone();
        }
        budget.spend(LOOKUP_COST).map_err(|_| OVER_BUDGET)?;
        let mut shared = self.shared_verdicts.borrow_mut();
        if shared.len() >= MAX_SHARED_VERDICTS {
            shared.clear();
        }
        let key = (selector.id, driver.clone(), selector.reads.part_of(device));
        let verdict = shared.entry(key).or_insert_with_key(|(_, _, part)| {
            self.fuel.store(FUEL, Relaxed);
            let verdict = self.evaluate(selector, driver, part).map_err(|error| message("runtime", &error));
            _ = budget.spend(EVALUATION_COST + FUEL_COST * (FUEL - self.fuel.load(Relaxed)));
            verdict
        });
        if verdicts.len() == MAX_VERDICTS {
            drop(verdicts.remove(0));
        }
        verdicts.push((selector.id, verdict.clone()));
        verdict.clone()
    }

    fn evaluate(&self, selector: &Selector, driver: &str, device: &Device) -> Result<bool, String> {
        if self.runaway.get() == Some(selector.id) {
            return Err(TOO_COSTLY.into());
        }
        let result = contain(STACK, || {
            let mut scope = self.functions.new_inner_scope();
            let variable = self.variable(driver, device).map_err(|error| error.to_string())?;
            scope.add_variable_from_value("device", variable);
            scope.resolve(&selector.expression).map_err(|error| error.to_string())
        });
        if self.fuel.load(Relaxed) == 0 {
            self.runaway.set(Some(selector.id));
            return Err(TOO_COSTLY.into());
        }
        match result? {
            Value::Bool(verdict) => Ok(verdict),
            other => Err(format!("the result is of type {}, not bool", other.type_of())),
        }
    }

    fn variable(&self, driver: &str, device: &Device) -> Result<Value, ExecutionError> {
        let attributes = by_domain(&device.attributes, |attribute| self.attribute(attribute))?;
        let capacity =
            by_domain(&device.capacity, |it| self.construct("quantity", &it.quantity().to_string()))?;
        let fields = [
            ("driver", driver.into()),
            ("attributes", attributes),
            ("capacity", capacity),
            ("allowMultipleAllocations", Value::Bool(device.is_shareable)),
        ];
        Ok(HashMap::from(fields).into())
    }

    fn attribute(&self, attribute: &Attribute) -> Result<Value, ExecutionError> {
        match attribute {
            Attribute::Int(number) => Ok(Value::Int(*number)),
            Attribute::Bool(truth) => Ok(Value::Bool(*truth)),
            Attribute::String(text) => Ok(text.as_str().into()),
            Attribute::Version(text) => self.construct("semver", text),
            Attribute::List(items) => {
                Ok(items.iter().map(|it| self.attribute(it)).collect::<Result<Vec<_>, _>>()?.into())
            }
        }
    }

    /// The types of quantities and versions are private, and only their CEL functions can make one.
    fn construct(&self, function: &str, text: &str) -> Result<Value, ExecutionError> {
        self.functions.resolve(&call(function, None, bare(Expr::Literal(LiteralValue::String(text.into())))))
    }
}

fn burn(tank: &AtomicUsize, fuel: usize) -> Result<(), ExecutionError> {
    tank.store(tank.load(Relaxed).saturating_sub(fuel), Relaxed);
    if tank.load(Relaxed) > 0 { Ok(()) } else { Err(ExecutionError::function_error(METER, TOO_COSTLY)) }
}

/// Matching takes time in proportion to the sizes of the compiled pattern and of the text. As in Kubernetes, classes
/// such as `\w` hold ASCII only.
fn matches(text: &str, pattern: &str, tank: &AtomicUsize) -> Result<bool, ExecutionError> {
    let mut failure = String::new();
    for size in PATTERN_SIZES {
        burn(tank, pattern.len() / 4 + size / 1024 * (8 + text.len() / 4))?;
        match RegexBuilder::new(pattern).size_limit(size).build() {
            Ok(regex) => return Ok(regex.is_match(text)),
            Err(error) => failure = error.to_string(),
        }
    }
    Err(ExecutionError::function_error("matches", failure))
}

fn by_domain<'a, T: 'a>(
    entries: impl IntoIterator<Item = (&'a (Name, Name), &'a T)>,
    convert: impl Fn(&T) -> Result<Value, ExecutionError>,
) -> Result<Value, ExecutionError> {
    let mut domains: HashMap<&str, HashMap<&str, Value>> = HashMap::new();
    for ((domain, name), value) in entries {
        domains.entry(domain).or_default().insert(name, convert(value)?);
    }
    Ok(domains.into())
}

fn size(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / 8,
        Value::Bytes(bytes) => bytes.len() / 8,
        Value::List(items) => items.iter().map(size).sum(),
        Value::Map(map) => map.map.iter().map(|(key, value)| size(&key.into()) + size(value)).sum(),
        Value::Opaque(opaque) => opaque.downcast_ref().and_then(OptionalValue::value).map_or(0, size),
        _ => 0,
    }
}

/// One short line, since it ends up in a pod's condition.
fn message(stage: &str, error: &str) -> Name {
    let line = error.chars().take_while(|c| !c.is_control()).take(MAX_ERROR_CHARS);
    format!("CEL {stage} error: {}", line.collect::<String>()).into()
}
