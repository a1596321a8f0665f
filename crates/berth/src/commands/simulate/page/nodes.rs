//! Each node as a bar of pods, before and after, and the GPUs of each model.

use std::collections::BTreeSet;

use berth_core::{
    model::{Amount, CPU, MEMORY, Name, Resources},
    plugins::gpu::GpuUse,
};

use super::{MAX_ROWS, section, tiers::Tiers};
use crate::{
    commands::simulate::words::{amount, short},
    output::{
        html::{Html, Percent, html},
        picture::{Load, Picture, Resident},
        terminal::count,
    },
};

/// Stands for GPUs of all kinds together.
const GPUS: &str = "GPUs";

struct Row<'a> {
    name: &'a Name,
    /// Before and after. `None` while the node is not there.
    loads: [Option<&'a Load>; 2],
}

/// What one block of a bar stands for.
#[derive(Clone, Copy, PartialEq)]
enum Block {
    Pod,
    Priority,
}

/// The nodes are grouped by domain, and the domains and nodes that change come first. Past the first rows, a bar has one block for each priority.
pub fn nodes(pictures: [&Picture; 2], tiers: &Tiers) -> Html {
    let names: BTreeSet<_> = pictures.iter().flat_map(|picture| picture.nodes.keys()).collect();
    let mut rows: Vec<_> =
        names.into_iter().map(|name| Row { name, loads: pictures.map(|it| it.nodes.get(name)) }).collect();
    let changing: BTreeSet<_> = rows.iter().filter(|row| row.changes()).map(Row::domain).collect();
    rows.sort_by_cached_key(|row| (!changing.contains(row.domain()), row.domain(), !row.changes()));
    // Without a topology, all nodes are in one domain.
    let is_changed =
        |row: &Row| if row.domain().is_empty() { row.changes() } else { changing.contains(row.domain()) };
    let (first, rest) = rows.split_at(rows.len().min(MAX_ROWS));
    let fold = |rows: &[Row]| {
        let bars = by_domain(rows, tiers, Block::Priority);
        let noun = match rows.iter().filter(|row| row.changes()).count() {
            0 => "unchanged node",
            changed if changed == rows.len() => "more changed node",
            _ => "more node",
        };
        let (from, to) = (rows[0].name, rows[rows.len() - 1].name);
        html!("<details><summary>{}: {} to {}</summary>{}</details>", count(rows.len(), noun), from, to, bars)
    };
    let folds = rest
        .chunk_by(|a, b| is_changed(a) == is_changed(b))
        .flat_map(|rows| rows.chunks(10 * MAX_ROWS))
        .map(fold);
    let body = html!(
        r#"<p class="legend">{}<span><i class="free"></i>free</span><span><i class="stranded"></i>stranded GPUs</span></p>{}{}{}"#,
        tiers.legend(),
        header(),
        by_domain(first, tiers, Block::Pod),
        folds.collect::<Html>(),
    );
    section("Nodes", (!rows.is_empty()).then_some(body))
}

fn by_domain(rows: &[Row], tiers: &Tiers, per: Block) -> Html {
    let domain = |rows: &[Row]| {
        let heading =
            (!rows[0].domain().is_empty()).then(|| html!("<h3>{}</h3>", rows[0].domain().join(" / ")));
        heading.into_iter().chain(rows.iter().map(|row| row.draw(tiers, per))).collect::<Html>()
    };
    rows.chunk_by(|a, b| a.domain() == b.domain()).map(domain).collect()
}

pub fn gpus(pictures: [&Picture; 2]) -> Html {
    let kinds: BTreeSet<_> = pictures.iter().flat_map(|picture| picture.gpus.keys()).collect();
    let side = |gpus: Option<&GpuUse>| {
        let GpuUse { allocated, free, stranded, .. } = gpus.copied().unwrap_or_default();
        let width = |part| Percent(part, allocated + free);
        html!(
            r#"<div><div class="bar thin"><i class="used" style="width:{}"></i><i class="stranded" style="width:{}"></i></div><small>{} in use, {} free, {} of them stranded</small></div>"#,
            width(allocated),
            width(stranded),
            figure(GPUS, allocated),
            figure(GPUS, free),
            figure(GPUS, stranded)
        )
    };
    let rows = kinds.iter().map(|&kind| {
        let sides = pictures.iter().map(|picture| side(picture.gpus.get(kind))).collect();
        row(&kind.0, &kind.1, sides)
    });
    section("GPUs", (!kinds.is_empty()).then(|| html!("{}{}", header(), rows.collect::<Html>())))
}

fn header() -> Html {
    html!(r#"<div class="row"><span></span><small>Before</small><small>After</small></div>"#)
}

fn row(name: &str, size: &str, sides: Html) -> Html {
    html!(
        r#"<div class="row"><div title="{0}"><b>{0}</b> <small>{1}</small></div>{2}</div>"#,
        name,
        size,
        sides
    )
}

impl<'a> Row<'a> {
    fn domain(&self) -> &'a [Name] {
        self.loads[1].or(self.loads[0]).map_or(&[], |load| &load.domain)
    }

    fn changes(&self) -> bool {
        self.loads[0].map(|load| &load.pods) != self.loads[1].map(|load| &load.pods)
    }

    fn draw(&self, tiers: &Tiers, per: Block) -> Html {
        let Some(load) = self.loads[1].or(self.loads[0]) else { return Html::default() };
        let fullness =
            |resource| load.requested.get(resource) as f64 / load.allocatable.get(resource).max(1) as f64;
        // A bar shows one resource: GPUs, or else the fuller of CPU and memory.
        let resource = match load.gpus > 0.0 {
            true => GPUS,
            false if fullness(MEMORY) > fullness(CPU) => MEMORY,
            false => CPU,
        };
        let unit = if resource == GPUS { load.model.as_deref().unwrap_or(GPUS) } else { resource };
        let size = format!("{} {unit}", figure(resource, measure(&load.allocatable, load.gpus, resource)));
        let sides = self.loads.iter().zip(["not there yet", "lost"]).map(|(load, absence)| match load {
            Some(load) => bar(load, resource, tiers, per),
            None => html!(r#"<div class="bar absent">{}</div>"#, absence),
        });
        row(self.name, &size, sides.collect())
    }
}

fn measure(resources: &Resources, gpus: f64, resource: &str) -> f64 {
    if resource == GPUS { gpus } else { resources.get(resource) as f64 }
}

fn figure(resource: &str, size: f64) -> String {
    if resource == GPUS {
        ((size * 100.0).round() / 100.0).to_string()
    } else {
        amount(resource, size as Amount)
    }
}

fn bar(load: &Load, resource: &str, tiers: &Tiers, per: Block) -> Html {
    let size_of = |pods: &[Resident]| {
        pods.iter().map(|pod| measure(&pod.shape.requests, pod.gpus, resource)).sum::<f64>()
    };
    let total = measure(&load.allocatable, load.gpus, resource).max(size_of(&load.pods));
    let width = |part| Percent(part, total);
    let block = |pods: &[Resident]| {
        let size = size_of(pods);
        let priority = pods[0].shape.priority;
        let name =
            if let [pod] = pods { short(&pod.key.to_string()).to_owned() } else { count(pods.len(), "pod") };
        // A narrower block has no room for text.
        let label = if size * 12.0 >= total { name.as_str() } else { "" };
        (size > 0.0).then(|| {
            html!(
                r#"<i class="{}" style="width:{}" title="{}, priority {}: {} {}">{}</i>"#,
                tiers.class(priority.into()),
                width(size),
                name,
                priority,
                figure(resource, size),
                resource,
                label
            )
        })
    };
    let blocks = load
        .pods
        .chunk_by(|a, b| per == Block::Priority && a.shape.priority == b.shape.priority)
        .filter_map(block);
    let stranded = (load.gpu_use.stranded > 0.0).then(|| {
        html!(
            r#"<i class="stranded" style="width:{}" title="{} stranded"></i>"#,
            width(load.gpu_use.stranded),
            figure(GPUS, load.gpu_use.stranded)
        )
    });
    html!(r#"<div class="bar">{}</div>"#, blocks.chain(stranded).collect::<Html>())
}
