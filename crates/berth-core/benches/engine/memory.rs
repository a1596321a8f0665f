//! The engine's memory at each size of cluster, on Linux: `cargo bench -p berth-core --bench memory`

#[expect(dead_code, reason = "shared with the timings, which use all of it")]
mod cluster;
mod objects;

use std::{error::Error, fs};

use crate::{cluster::Cluster, objects::PODS_PER_NODE};

fn resident_bytes() -> Result<usize, Box<dyn Error>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<usize>()? * 1024)
}

fn main() -> Result<(), Box<dyn Error>> {
    // Every cluster is kept, or the next would grow into its memory unseen.
    let mut kept = Vec::new();
    let mut measure =
        |nodes, with_pods: bool| {
            let before = resident_bytes()?;
            let mut cluster = Cluster::new(nodes, 0, |node, index| {
                if with_pods { objects::residents(node, index, 60) } else { Vec::new() }
            });
            // A decision fills the caches.
            cluster.apply(objects::pod("pod".into(), 0, objects::resources(500, 1024, 0)));
            cluster.settle();
            kept.push(cluster);
            resident_bytes().map(|after| after.saturating_sub(before))
        };
    println!("| Nodes | Memory, MiB | Bytes for a node | Bytes for a pod |\n|--:|--:|--:|--:|");
    for nodes in [500, 5_000, 50_000] {
        let (empty, full) = (measure(nodes, false)?, measure(nodes, true)?);
        let per_pod = full.saturating_sub(empty) / (nodes * PODS_PER_NODE);
        println!("| {nodes} | {} | {} | {per_pod} |", full >> 20, empty / nodes);
    }
    Ok(())
}
