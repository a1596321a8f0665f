//! Victims' grace periods, and the waits of the pods that they make way for.

use std::collections::HashMap;

use super::{MAX_ROWS, more, section, tiers::Tiers};
use crate::{
    commands::simulate::{
        report::{Event, Step},
        words::{eviction_cause, short},
    },
    output::html::{Html, Percent, html},
};

struct Span<'a> {
    step: &'a Step,
    /// `None` for a wait that does not end.
    end: Option<i64>,
    text: String,
}

pub fn timeline(steps: &[Step], tiers: &Tiers) -> Html {
    let mut spans = spans(steps);
    // A lost zone must not crowd out the evictions that it causes.
    spans.sort_by_key(|span| matches!(span.step.event, Event::Lost { .. } | Event::Deleted { .. }));
    let shown = &spans[..spans.len().min(MAX_ROWS)];
    let last = shown.iter().map(|span| span.end.unwrap_or(span.step.second)).max().unwrap_or(0);
    // The axis has four equal steps.
    let round = [1, 5, 10, 15, 30, 60, 300, 900, 3600].into_iter().find(|tick| tick * 4 >= last);
    let tick = round.unwrap_or(last / 4 + 1);
    let share = |seconds: i64| Percent(seconds as f64, tick as f64 * 4.0);
    let draw = |Span { step, end, text }: &Span| {
        let is_wait = matches!(step.event, Event::Nominated { .. });
        let length = end.unwrap_or(tick.saturating_mul(4)).saturating_sub(step.second);
        html!(
            r#"<div class="row"><b>{}</b><div class="track"><i class="{} {}" style="margin-left:{};width:{}"></i></div><small title="{5}">{5}</small></div>"#,
            short(&step.pod.pod),
            tiers.class(step.pod.priority),
            if is_wait { "wait" } else { "grace" },
            share(step.second),
            share(length),
            text
        )
    };
    let body = html!(
        r#"<div class="row"><span></span><div class="axis">{}</div></div>{}{}"#,
        (0..4).map(|step| html!("<small>{}s</small>", step * tick)).collect::<Html>(),
        shown.iter().map(draw).collect::<Html>(),
        more(spans.len(), "row"),
    );
    section("Evictions and grace periods", (!spans.is_empty()).then_some(body))
}

fn spans(steps: &[Step]) -> Vec<Span<'_>> {
    let replacements: HashMap<_, _> = (steps.iter())
        .filter_map(|step| match &step.event {
            Event::Recreated { replaces } => Some((replaces, &step.pod.pod)),
            _ => None,
        })
        .collect();
    // Read backwards, so that `placed` tells where each pod goes next.
    let (mut placed, mut spans) = (HashMap::<&String, (i64, &String)>::new(), Vec::new());
    for step in steps.iter().rev() {
        let key = &step.pod.pod;
        let outcome = || match replacements.get(key).map(|pod| placed.get(*pod)) {
            Some(Some((second, node))) => format!("back on {node} at {second}s"),
            Some(None) => "comes back and waits".into(),
            None => "does not come back".into(),
        };
        let (end, text) = match &step.event {
            Event::Placed { node, .. } => {
                placed.insert(key, (step.second, node));
                continue;
            }
            Event::Nominated { node, .. } => match placed.get(key) {
                Some((second, node)) => {
                    (Some(*second), format!("waits for room, starts on {node} at {second}s"))
                }
                None => (None, format!("claims {node}, and never starts")),
            },
            Event::Evicted { node, preemptor, grace_seconds, disbanding, .. } => {
                let cause = eviction_cause(preemptor, *disbanding);
                let text = format!("evicted from {node} {cause}, {grace_seconds}s to stop; {}", outcome());
                (Some(step.second.saturating_add(*grace_seconds.max(&0))), text)
            }
            Event::Lost { node, .. } => (Some(step.second), format!("lost with {node}; {}", outcome())),
            Event::Deleted { node: Some(node), grace_seconds, why } => (
                Some(step.second.saturating_add(*grace_seconds.max(&0))),
                format!("deleted from {node}: {why}"),
            ),
            _ => continue,
        };
        spans.push(Span { step, end, text });
    }
    spans.reverse();
    spans
}
