//! A label selector as kubectl's `--selector` takes it.

use berth_core::model::{LabelSelector, Operator, Requirement};

const FORMS: &str =
    "expected key, !key, key=value, key!=value, key in (a,b), key notin (a,b), key>1 or key<1";

pub fn parse_selector(text: &str) -> Result<LabelSelector, String> {
    if text.trim().is_empty() {
        return Ok(LabelSelector::default());
    }
    let mut in_list = false;
    let parts = text.split(|c| {
        in_list = c == '(' || (in_list && c != ')');
        c == ',' && !in_list
    });
    let parse = |part| requirement(part).map_err(|problem| format!("in {part:?}: {problem}"));
    Ok(LabelSelector(parts.map(str::trim).map(parse).collect::<Result<_, _>>()?))
}

fn requirement(text: &str) -> Result<Requirement, String> {
    let (key, operator, values) = match text.strip_prefix('!') {
        Some(key) => (key.trim(), Operator::DoesNotExist, Vec::new()),
        None => {
            let end = text.find(|c: char| c.is_whitespace() || "=!<>()".contains(c));
            let (key, rest) = text.split_at(end.unwrap_or(text.len()));
            if key.is_empty() {
                return Err(FORMS.into());
            }
            let (operator, values) = condition(rest.trim()).ok_or(FORMS)?;
            (key, operator, values)
        }
    };
    if !is_key(key) {
        return Err(format!("{key:?} is not a label key"));
    }
    for value in &values {
        if matches!(operator, Operator::Gt | Operator::Lt) && value.parse::<i64>().is_err() {
            return Err(format!("{value:?} is not an integer"));
        }
        if !value.is_empty() && !is_label_value(value) {
            return Err(format!("{value:?} is not a label value"));
        }
    }
    Ok(Requirement { key: key.into(), operator, values: values.into_iter().map(Into::into).collect() })
}

/// Parses the operator and the values that follow a key.
fn condition(text: &str) -> Option<(Operator, Vec<&str>)> {
    use Operator::{Exists, Gt, In, Lt, NotIn};
    if text.is_empty() {
        return Some((Exists, Vec::new()));
    }
    let signs = [("==", In), ("=", In), ("!=", NotIn), (">", Gt), ("<", Lt)];
    let single = |(sign, operator)| Some((operator, vec![text.strip_prefix(sign)?.trim()]));
    let listed = |(word, operator)| {
        let list = text.strip_prefix(word)?.trim().strip_prefix('(')?.strip_suffix(')')?;
        Some((operator, list.split(',').map(str::trim).collect()))
    };
    signs.into_iter().find_map(single).or_else(|| [("in", In), ("notin", NotIn)].into_iter().find_map(listed))
}

fn is_key(key: &str) -> bool {
    let is_dns_label =
        |part: &str| is_label_value(part) && !part.contains(|c: char| c == '_' || c.is_ascii_uppercase());
    match key.split_once('/') {
        Some((prefix, name)) => {
            prefix.len() <= 253 && prefix.split('.').all(is_dns_label) && is_label_value(name)
        }
        None => is_label_value(key),
    }
}

fn is_label_value(text: &str) -> bool {
    const INNER: [char; 3] = ['-', '_', '.'];
    (1..=63).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || INNER.contains(&c))
        && text.trim_matches(INNER) == text
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn selects(text: &str) -> bool {
        let labels = [("pool", "gpu"), ("example.com/cores", "8"), ("role", "")];
        let labels = BTreeMap::from(labels.map(|(key, value)| (key.into(), value.into())));
        parse_selector(text).unwrap().matches(&labels.into())
    }

    #[test]
    fn every_operator_selects_and_refuses() {
        for (yes, no) in [
            ("pool", "spot"),
            ("!spot", "! pool"),
            ("pool=gpu", "pool=cpu"),
            ("pool == gpu", "pool=="),
            ("role=", "spot="),
            ("spot!=yes", "pool != gpu"),
            ("pool in (cpu, gpu)", "pool in(cpu)"),
            ("pool notin (cpu,tpu)", "pool notin (cpu,gpu)"),
            ("example.com/cores>7", "example.com/cores > 8"),
            ("example.com/cores<10", "example.com/cores<8"),
            (" pool in (a,gpu) , role,!spot ", "pool in (a,gpu),spot"),
            ("", "pool,!pool"),
        ] {
            assert!(selects(yes) && !selects(no), "{yes} / {no}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, problem) in [
            ("a=b,", FORMS),
            ("=b", FORMS),
            ("a in b", FORMS),
            ("a in (b", FORMS),
            ("a b", FORMS),
            ("a=b c=d", "\"b c=d\" is not a label value"),
            ("!a=b", "\"a=b\" is not a label key"),
            ("pool:gpu", "is not a label key"),
            ("Example.com/a", "is not a label key"),
            ("a>=1", "\"=1\" is not an integer"),
            ("a=é\u{1b}", "\"é\\u{1b}\" is not a label value"),
        ] {
            let error = parse_selector(text).err().unwrap();
            assert!(error.ends_with(problem), "{text}: {error}");
        }
    }
}
