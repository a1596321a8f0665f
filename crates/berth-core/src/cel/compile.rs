//! Parses a selector, and rewrites it to supply what the CEL interpreter lacks: a cost limit,
//! `cel.bind`, and an empty map for a domain that a device does not have.

use std::{
    mem::take,
    panic::{AssertUnwindSafe, catch_unwind},
};

use kube_cel::cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, MapExpr, operators},
    parser::Parser,
};

use super::reads::Reads;

/// The function that every computed value passes through, to be charged for its size.
pub const METER: &str = "@meter";
/// Takes the place of `matches`, whose own cost the meter cannot see.
pub const MATCHES: &str = "@matches";

/// The API server's limit.
const MAX_LENGTH: usize = 10 * 1024;
const MAX_DEPTH: usize = 32;
/// The parser recurses once for each link of a chain like `1+1+1`. Only the pages that it touches take memory.
const STACK: usize = 256 << 20;

pub fn compile(source: &str) -> Result<(IdedExpr, Reads), String> {
    if source.len() > MAX_LENGTH {
        return Err(format!("the expression is longer than {MAX_LENGTH} bytes"));
    }
    // The parser takes seconds to give up on thousands of open brackets.
    let mut open = source.chars().scan(0_usize, |open, c| {
        *open = (*open + usize::from("([{".contains(c))).saturating_sub(")]}".contains(c).into());
        Some(*open)
    });
    if open.any(|open| open > MAX_DEPTH) {
        return Err(too_deep());
    }
    contain(STACK, || {
        let mut expression =
            Parser::new().enable_optional_syntax(true).parse(source).map_err(|errors| errors.to_string())?;
        let mut original = expression.clone();
        rewrite(&mut expression, 0)?;
        Ok((expression, Reads::of(&mut original)))
    })
}

/// Runs the CEL library, which needs a deep stack and panics on some input.
pub fn contain<T>(stack: usize, run: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    let result = stacker::maybe_grow(stack, stack, || catch_unwind(AssertUnwindSafe(run)));
    result.unwrap_or_else(|_| Err("the expression cannot be processed".into()))
}

fn too_deep() -> String {
    format!("the expression is nested more than {MAX_DEPTH} deep")
}

fn rewrite(node: &mut IdedExpr, depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    expand_bind(node);
    let reads_domain = matches!(&node.expr, Expr::Call(call) if is_domain_lookup(call));
    children(&mut node.expr)?.into_iter().try_for_each(|child| rewrite(child, depth + 1))?;
    match &mut node.expr {
        Expr::Ident(_) | Expr::Literal(_) | Expr::Select(_) => return Ok(()),
        Expr::Call(lookup) if reads_domain => {
            lookup.func_name = operators::OPT_INDEX.into();
            *node = call("orValue", Some(take(node)), bare(Expr::Map(MapExpr::default())));
        }
        // The interpreter fails `map.?key` on a missing key, but gets `map[?'key']` right.
        Expr::Call(lookup) if lookup.func_name == operators::OPT_SELECT => {
            lookup.func_name = operators::OPT_INDEX.into()
        }
        Expr::Call(test) if test.func_name == "matches" => {
            test.func_name = MATCHES.into();
            test.args.splice(..0, test.target.take().map(|text| *text));
        }
        // Every iteration of a loop costs something, even if it computes nothing.
        Expr::Comprehension(each) => each.loop_cond = call(METER, None, take(&mut each.loop_cond)),
        _ => {}
    }
    *node = call(METER, None, take(node));
    Ok(())
}

pub fn children(expr: &mut Expr) -> Result<Vec<&mut IdedExpr>, String> {
    Ok(match expr {
        Expr::Ident(_) | Expr::Literal(_) => Vec::new(),
        Expr::Select(select) => vec![&mut select.operand],
        // It builds a list of any length before the meter could object.
        Expr::Call(call) if call.func_name == "range" => return Err("lists.range is not supported".into()),
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => (map.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        Expr::Comprehension(each) => {
            let ComprehensionExpr { iter_range, accu_init, loop_cond, loop_step, result, .. } = &mut **each;
            vec![iter_range, accu_init, loop_cond, loop_step, result]
        }
        Expr::Struct(_) | Expr::Unspecified => return Err("message literals are not supported".into()),
    })
}

/// `cel.bind(name, value, body)` is a loop over nothing, whose accumulator is the name.
fn expand_bind(node: &mut IdedExpr) {
    if let Expr::Call(CallExpr { func_name, target: Some(target), args }) = &mut node.expr
        && func_name == "bind"
        && is_named(target, "cel")
        && let [IdedExpr { expr: Expr::Ident(name), .. }, value, body] = args.as_mut_slice()
    {
        let unused = || bare(Expr::Ident(name.clone()));
        node.expr = Expr::Comprehension(Box::new(ComprehensionExpr {
            iter_range: bare(Expr::List(ListExpr::default())),
            accu_var: name.clone(),
            accu_init: take(value),
            loop_cond: unused(),
            loop_step: unused(),
            result: take(body),
            ..Default::default()
        }));
    }
}

/// `device.attributes[...]` or `device.capacity[...]`
pub fn is_domain_lookup(call: &CallExpr) -> bool {
    let Some(IdedExpr { expr: Expr::Select(map), .. }) = call.args.first() else { return false };
    call.func_name == operators::INDEX && is_named(&map.operand, "device") && map.field != "driver"
}

pub fn is_named(node: &IdedExpr, wanted: &str) -> bool {
    matches!(&node.expr, Expr::Ident(name) if name == wanted)
}

pub fn call(function: &str, target: Option<IdedExpr>, argument: IdedExpr) -> IdedExpr {
    let target = target.map(Box::new);
    bare(Expr::Call(CallExpr { func_name: function.into(), target, args: vec![argument] }))
}

pub fn bare(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}
