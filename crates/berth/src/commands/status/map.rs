//! The nodes, drawn within their domains. Each is a box that fills from below, with its GPUs or else its CPU.

use berth_core::{model::Name, plugins::gpu::GpuUse};

use super::tables::figure;
use crate::output::{
    html::{Html, Percent, html},
    picture::{Load, Picture},
    terminal::count,
};

/// With more nodes than this, a box is too small for a name.
const MAX_NAMED: usize = 120;

type Node<'a> = (&'a Name, &'a Load);

pub fn section(picture: &Picture) -> Html {
    let mut nodes: Vec<_> = picture.nodes.iter().collect();
    if nodes.is_empty() {
        return Html::default();
    }
    nodes.sort_by_cached_key(|(name, load)| {
        (
            load.domain.is_empty(),
            Vec::from_iter(load.domain.iter().map(in_natural_order)),
            in_natural_order(name),
        )
    });
    let keys = [
        ("used", "GPUs in use"),
        ("reserved", "reserved"),
        ("stranded", "stranded"),
        ("free", "free"),
        ("t0", "CPU in use, without GPUs"),
    ];
    let legend: Html =
        keys.iter().map(|(class, text)| html!(r#"<span><i class="{}"></i>{}</span>"#, class, text)).collect();
    let (size, is_named) = if nodes.len() <= MAX_NAMED { ("named", true) } else { ("small", false) };
    html!(
        r#"<section><h2>Nodes</h2><p class="legend">{}</p><div class="map {}">{}</div></section>"#,
        legend,
        size,
        domains(&nodes, 0, is_named)
    )
}

/// `rack-9` comes before `rack-10`.
fn in_natural_order(name: &Name) -> (&str, usize, &Name) {
    (name.trim_end_matches(|c: char| c.is_ascii_digit()), name.len(), name)
}

/// The nodes are sorted, and share their domains above this `level`. A level that only tells single nodes apart is left out.
fn domains(nodes: &[Node], level: usize, is_named: bool) -> Html {
    let boxes = |members: &[Node]| {
        html!(
            r#"<div class="nodes">{}</div>"#,
            members.iter().map(|it| node(*it, is_named)).collect::<Html>()
        )
    };
    let domain = |members: &[Node]| match members.first().and_then(|(_, load)| load.domain.get(level)) {
        Some(name) => html!(
            r#"<div class="domain"><h3>{} <small>{}</small></h3><div class="map">{}</div></div>"#,
            name,
            summary(members),
            domains(members, level + 1, is_named)
        ),
        None => boxes(members),
    };
    let by_domain = nodes.chunk_by(|(_, a), (_, b)| a.domain.get(level) == b.domain.get(level));
    if level > 0 && by_domain.clone().count() == nodes.len() {
        boxes(nodes)
    } else {
        by_domain.map(domain).collect()
    }
}

fn summary(nodes: &[Node]) -> String {
    match nodes.iter().any(|(_, load)| load.gpus > 0.0) {
        true => format!("{} free", figure(nodes.iter().map(|(_, load)| load.gpu_use.free).sum())),
        false => count(nodes.len(), "node"),
    }
}

fn node((name, load): Node, is_named: bool) -> Html {
    let GpuUse { allocated, free, reserved, stranded } = load.gpu_use;
    let (parts, whole, unit) = match allocated + free {
        0.0 => {
            (vec![("t0", load.requested.cpu as f64 / 1000.0)], load.allocatable.cpu as f64 / 1000.0, "cores")
        }
        all => (
            vec![("used", allocated), ("reserved", reserved), ("stranded", stranded.min(free - reserved))],
            all,
            "GPUs",
        ),
    };
    let used = format!("{}/{} {unit}", figure(parts[0].1), figure(whole));
    let bars = parts.into_iter().filter(|(_, part)| *part > 0.0);
    let bars: Html = bars
        .map(|(class, part)| html!(r#"<i class="{}" style="height:{}"></i>"#, class, Percent(part, whole)))
        .collect();
    let caption = is_named.then(|| html!("<small><b>{}</b><br>{}</small>", name, used));
    html!(
        r#"<div class="node" title="{}: {}"><div>{}</div>{}</div>"#,
        name,
        used,
        bars,
        caption.unwrap_or_default()
    )
}
