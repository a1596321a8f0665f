//! Finds out which of a device's attributes and capacities a selector can read. Devices that differ only in others,
//! such as their UUIDs, then share one evaluation.

use kube_cel::cel::{
    IdedExpr,
    common::ast::{Expr, LiteralValue, operators},
};

use super::compile::{children, is_domain_lookup, is_named};
use crate::model::{Name, devices::Device};

/// The names that a selector reads, in any domain. `None` if it may read any.
pub struct Reads(Option<Vec<Name>>);

impl Reads {
    /// The expression must not be rewritten yet, and its depth must have been checked.
    pub fn of(expression: &mut IdedExpr) -> Self {
        let mut names = Vec::new();
        Self(collect(expression, &mut names).then_some(names))
    }

    /// The device, with only what the selector can read.
    pub fn part_of(&self, device: &Device) -> Device {
        let is_read = |(_, name): &(Name, Name)| self.0.as_ref().is_none_or(|names| names.contains(name));
        let attributes = device.attributes.iter().filter(|(key, _)| is_read(key));
        let capacity = device.capacity.iter().filter(|(key, _)| is_read(key));
        Device {
            attributes: attributes.map(|(key, value)| (key.clone(), value.clone())).collect(),
            capacity: capacity.map(|(key, value)| (key.clone(), value.clone())).collect(),
            is_shareable: device.is_shareable,
            ..Device::default()
        }
    }
}

/// False if the expression uses `device` in another way than to look up one name.
fn collect(node: &mut IdedExpr, names: &mut Vec<Name>) -> bool {
    let lookup = match &mut node.expr {
        Expr::Ident(name) => return name != "device",
        Expr::Select(select) if is_named(&select.operand, "device") => {
            return ["driver", "allowMultipleAllocations"].contains(&select.field.as_str());
        }
        Expr::Select(select) => Some((&*select.operand, select.field.as_str())),
        Expr::Call(call) if [operators::INDEX, operators::OPT_SELECT].contains(&call.func_name.as_str()) => {
            match call.args.as_slice() {
                [map, IdedExpr { expr: Expr::Literal(LiteralValue::String(name)), .. }] => {
                    Some((map, &**name))
                }
                _ => None,
            }
        }
        _ => None,
    };
    if let Some((IdedExpr { expr: Expr::Call(domain), .. }, name)) = lookup
        && is_domain_lookup(domain)
        && let [_, IdedExpr { expr: Expr::Literal(_), .. }] = domain.args.as_slice()
    {
        names.push(name.into());
        return true;
    }
    children(&mut node.expr).is_ok_and(|children| children.into_iter().all(|child| collect(child, names)))
}
