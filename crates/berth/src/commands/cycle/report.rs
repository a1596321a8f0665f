//! The text reports of `--plan` and `--abort`.

use berth_cycle::{
    live::Aborted,
    plan::{Capacity, Move, Plan},
};

use crate::output::terminal::count;

pub fn plan(plan: &Plan) -> Vec<String> {
    let mut lines = vec![format!(
        "Pool {}: {} to {}, with a surge of {} and {} unavailable.",
        plan.selector,
        count(plan.size, "node"),
        plan.mode,
        plan.max_surge,
        plan.max_unavailable
    )];
    for (number, wave) in (1..).zip(&plan.waves) {
        let added = wave.added.join(", ");
        let added = if added.is_empty() { added } else { format!("add {added}, then ") };
        lines.extend([String::new(), format!("Wave {number}: {added}drain {}", wave.drained.join(", "))]);
        for Move { pod, from, to, .. } in &wave.moves {
            lines.push(format!("  {pod}: {from} -> {}", to.as_deref().unwrap_or("(not running again)")));
        }
    }
    let moves = plan.waves.iter().map(|wave| wave.moves.len()).sum();
    lines.extend([
        String::new(),
        format!("{} in {}.", count(moves, "eviction"), count(plan.waves.len(), "wave")),
        format!("Usable now:   {}", capacity(plan.capacity_now)),
        format!("At the least: {}", capacity(plan.least_capacity)),
        format!("Paid for:     {} at a time, at the most", count(plan.extra_nodes, "extra node")),
    ]);
    for (heading, obstacles) in [("Would be waited for:", &plan.waits), ("Would block:", &plan.blockers)] {
        if !obstacles.is_empty() {
            lines.extend([String::new(), heading.into()]);
        }
        lines.extend(obstacles.iter().map(|obstacle| format!("  {obstacle}")));
    }
    lines.extend(plan.failure.iter().flat_map(|why| [String::new(), format!("It would stop there: {why}")]));
    lines
}

fn capacity(Capacity { nodes, cpu_millis, memory_bytes, gpus }: Capacity) -> String {
    let (cores, gibibytes) = (cpu_millis as f64 / 1000.0, memory_bytes as f64 / f64::from(1 << 30));
    let gpus = if gpus == 0 { String::new() } else { format!(", {}", count(gpus as usize, "GPU")) };
    format!("{}, {cores} CPU, {gibibytes:.1} GiB{gpus}", count(nodes, "node"))
}

pub fn aborted(aborted: &Aborted) -> Vec<String> {
    if !aborted.had_record && aborted.unmarked.is_empty() {
        return vec!["No cycle is under way on this pool.".into()];
    }
    let unmarked = count(aborted.unmarked.len(), "node");
    let mut lines = vec![format!("The cycle is aborted, and its marks are off {unmarked}.")];
    if aborted.extra_nodes != 0 {
        let side = if aborted.extra_nodes > 0 { "above" } else { "below" };
        let extra = count(aborted.extra_nodes.unsigned_abs(), "node");
        lines.push(format!("The pool is left {extra} {side} its size."));
    }
    let handed_over = |node| format!("Node {node} was handed to the provider, which may still take it down.");
    lines.extend(aborted.with_provider.iter().map(handed_over));
    lines
}
