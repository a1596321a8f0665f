//! An unallocated claim, with its classes looked up and its selectors compiled.

use std::sync::Arc;

use super::allocator::{Alternative, Demand, DeviceResult};
use crate::{
    cel::Selector,
    model::{
        Name, Node, NodeSelector, NodeSelectorTerm, Operator, Requirement,
        devices::{Allocation, Config, Reach, Request, ResourceClaim},
    },
    snapshot::{AvailableDevice, AvailableDevices, Devices},
};

pub struct PendingClaim<'a> {
    pub claim: &'a ResourceClaim,
    devices: &'a Devices,
    /// As the claim's requests.
    requests: Vec<Vec<SubRequest<'a>>>,
}

/// One way to meet a request.
struct SubRequest<'a> {
    request: &'a Request,
    /// The class's come first, and shield the request's from devices that they were not written for.
    selectors: Vec<Arc<Selector>>,
}

impl<'a> PendingClaim<'a> {
    pub fn new(claim: &'a ResourceClaim, devices: &'a Devices) -> Result<Self, String> {
        let sub_request = |request: &'a Request| {
            let Request { name, class: class_name, .. } = request;
            let class = (devices.classes.get(class_name))
                .ok_or_else(|| format!("request {name}: device class {class_name} does not exist"))?;
            if let Some(problem) = &class.problem {
                return Err(format!("request {name}: device class {class_name} {problem}"));
            }
            let sources = class.selectors.iter().chain(&request.selectors);
            let selectors =
                sources.map(|source| devices.interpreter.selector(source)).collect::<Result<_, _>>();
            Ok(SubRequest { request, selectors: selectors.map_err(|error| blame(claim, request, &error))? })
        };
        let requests =
            claim.requests.iter().map(|alternatives| alternatives.iter().map(sub_request).collect());
        Ok(Self { claim, devices, requests: requests.collect::<Result<_, _>>()? })
    }

    /// What the claim asks of these offers, whoever holds them now. Fails if a selector does.
    pub fn demands(&self, available: &AvailableDevices) -> Result<Vec<Demand<'a>>, String> {
        let alternative = |sub_request: &SubRequest<'a>| {
            let mut candidates = Vec::new();
            for (index, candidate) in available.devices.iter().enumerate() {
                if self
                    .selects(sub_request, candidate)
                    .map_err(|error| blame(self.claim, sub_request.request, &error))?
                {
                    candidates.push(index);
                }
            }
            // "All devices" cannot be had while some are unknown.
            let all = if available.partial { usize::MAX } else { candidates.len() };
            Ok(Alternative {
                request: sub_request.request,
                count: sub_request.request.count.unwrap_or(all),
                candidates,
            })
        };
        let demand = |sub_requests: &Vec<SubRequest<'a>>| {
            let alternatives = sub_requests.iter().map(alternative).collect::<Result<_, String>>()?;
            Ok(Demand { claim: self.claim, alternatives })
        };
        self.requests.iter().map(demand).collect()
    }

    fn selects(
        &self,
        sub_request: &SubRequest,
        AvailableDevice { slice, device, verdicts }: &AvailableDevice,
    ) -> Result<bool, Name> {
        for selector in &sub_request.selectors {
            if !self.devices.interpreter.selects(selector, &slice.pool.driver, device, verdicts)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What to write to the claim, given the picks for it among others.
    pub fn allocation(
        &self,
        results: &[DeviceResult],
        available: &[AvailableDevice],
        node: &Node,
    ) -> Allocation {
        let results = results.iter().filter(|result| result.claim.key == self.claim.key);
        let devices = (results.clone()).flat_map(|result| {
            result.available.iter().map(|&candidate| (&result.request.name, &available[candidate]))
        });
        let from_classes = results.clone().flat_map(|DeviceResult { request, .. }| {
            let config = self.devices.classes.get(&request.class).into_iter().flat_map(|class| &class.config);
            config.map(|opaque| Config {
                from_class: true,
                requests: vec![request.name.clone()],
                opaque: opaque.clone(),
            })
        });
        let from_claim = (self.claim.config.iter())
            .filter(|config| results.clone().any(|result| result.request.is_among(&config.requests)));
        Allocation {
            devices: devices.clone().map(|(request, candidate)| (request.clone(), candidate.id())).collect(),
            config: from_classes.chain(from_claim.cloned()).collect(),
            node_selector: common_reach(devices.map(|(_, candidate)| &candidate.slice.reach), node),
        }
    }
}

fn blame(claim: &ResourceClaim, request: &Request, error: &str) -> String {
    format!("claim {}, request {}: {error}", claim.key, request.name)
}

/// The nodes that can use every one of the devices.
fn common_reach<'a>(reaches: impl Iterator<Item = &'a Reach>, node: &Node) -> Option<NodeSelector> {
    let mut common = NodeSelectorTerm::default();
    let add = |to: &mut Vec<Requirement>, from: &[Requirement]| {
        to.retain(|known| !from.contains(known));
        to.extend_from_slice(from);
    };
    for reach in reaches {
        match reach {
            Reach::All => {}
            Reach::Selected(selector) if let [term] = selector.terms() => {
                add(&mut common.match_expressions, &term.match_expressions);
                add(&mut common.match_fields, &term.match_fields);
            }
            _ => {
                let values = vec![node.name.clone()];
                let name = Requirement { key: "metadata.name".into(), operator: Operator::In, values };
                common = NodeSelectorTerm { match_fields: vec![name], ..Default::default() };
                break;
            }
        }
    }
    (common != NodeSelectorTerm::default()).then(|| NodeSelector { terms: Some(vec![common]) })
}
