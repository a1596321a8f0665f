//! Why no node will do, in the format of kube-scheduler, which people and autoscalers know.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{
    filter::{Fit, Refusal, Site, Wake},
    model::Shape,
};

/// How many nodes gave each refusal.
#[derive(Debug, Default)]
pub struct Tally(FxHashMap<Refusal, usize>);

impl Tally {
    pub fn add(&mut self, refusal: Refusal) {
        *self.0.entry(refusal).or_default() += 1;
    }

    pub fn wake(&self) -> Wake {
        self.0.keys().map(|refusal| refusal.wake).collect()
    }

    pub fn render(&self, shape: &Shape) -> String {
        let mut counts = BTreeMap::<String, usize>::new();
        for (refusal, nodes) in &self.0 {
            for reason in refusal.reasons(shape) {
                *counts.entry(reason).or_default() += nodes;
            }
        }
        // Sorted as text, count included, as upstream does.
        let mut entries: Vec<_> = counts.iter().map(|(reason, nodes)| format!("{nodes} {reason}")).collect();
        entries.sort();
        none_available(self.0.values().sum(), &entries.join(", "))
    }
}

#[derive(Debug)]
pub struct Diagnosis {
    pub message: String,
    pub wake: Wake,
}

impl Diagnosis {
    /// Each node's first refusal.
    pub fn of_nodes(fit: &Fit) -> Self {
        if fit.snapshot.node_ids().is_empty() {
            return Self { message: "no nodes available to schedule pods".into(), wake: Wake::NODE };
        }
        let mut tally = Tally::default();
        for state in fit.snapshot.nodes() {
            if let Err(refusal) = fit.check(&Site::new(fit.snapshot, state, fit.pod.priority())) {
                tally.add(refusal);
            }
        }
        Self { message: tally.render(&fit.pod.shape), wake: tally.wake() }
    }

    /// A refusal of the pod itself, which holds for every node.
    pub fn of_pod(refusal: &Refusal, shape: &Shape, nodes: usize) -> Self {
        Self { message: none_available(nodes, &refusal.reasons(shape).join(", ")), wake: refusal.wake }
    }

    /// Adds why preemption is no way out.
    pub fn and_preemption(mut self, text: &str, wake: Wake) -> Self {
        self.message = format!("{} preemption: {text}", self.message);
        self.wake |= wake;
        self
    }
}

fn none_available(nodes: usize, reasons: &str) -> String {
    format!("0/{nodes} nodes are available: {reasons}.")
}
