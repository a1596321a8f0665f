//! An unallocated claim, with its classes looked up and its selectors compiled.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

use super::allocator::{Alternative, Demand, DeviceResult};
use crate::{
    cel::Selector,
    model::{
        Amount, Name, Node, NodeSelector, NodeSelectorTerm, Operator, Requirement,
        devices::{Allocated, Allocation, Config, Reach, Request, ResourceClaim, Share},
    },
    snapshot::{AvailableDevice, AvailableDevices, Devices, Draw, Snapshot},
    work_budget::WorkBudget,
};

pub struct PendingClaim<'a> {
    pub claim: &'a ResourceClaim,
    devices: &'a Devices,
    budget: &'a WorkBudget,
    /// In the order of [`ResourceClaim::requests`].
    requests: Vec<Vec<SubRequest<'a>>>,
}

/// One way to meet a request.
struct SubRequest<'a> {
    request: &'a Request,
    /// The class's selectors come first, so that the request's own never fail on another driver's devices.
    selectors: Vec<Arc<Selector>>,
}

impl<'a> PendingClaim<'a> {
    pub fn new(claim: &'a ResourceClaim, snapshot: &'a Snapshot) -> Result<Self, String> {
        let (devices, budget) = (&snapshot.devices, &snapshot.work_budget);
        let sub_request = |request: &'a Request| {
            let Request { name, class: class_name, .. } = request;
            let class = (devices.classes.get(class_name))
                .ok_or_else(|| format!("request {name}: device class {class_name} does not exist"))?;
            if let Some(problem) = &class.problem {
                return Err(format!("request {name}: device class {class_name} {problem}"));
            }
            let sources = class.selectors.iter().chain(&request.selectors);
            let selectors =
                sources.map(|source| devices.interpreter.selector(source, budget)).collect::<Result<_, _>>();
            Ok(SubRequest {
                request,
                selectors: selectors.map_err(|error| request_error(claim, request, &error))?,
            })
        };
        let requests =
            claim.requests.iter().map(|alternatives| alternatives.iter().map(sub_request).collect());
        Ok(Self { claim, devices, budget, requests: requests.collect::<Result<_, _>>()? })
    }

    /// How many verdicts [`demands`](Self::demands) looks up for each device.
    pub fn checks_per_device(&self) -> usize {
        self.requests.iter().flatten().map(|sub_request| 1 + sub_request.selectors.len()).sum()
    }

    /// The matching devices for each request, whether or not they are free. Fails if a selector fails.
    pub fn demands(&self, available: &AvailableDevices) -> Result<Vec<Demand<'a>>, String> {
        let alternative = |SubRequest { request, selectors }: &SubRequest<'a>| {
            let mut candidates = Vec::new();
            for (index, device) in available.devices.iter().enumerate() {
                if self
                    .selects(selectors, device)
                    .map_err(|error| request_error(self.claim, request, &error))?
                    && let Some(consumed) = consumption(device, request)
                {
                    candidates.push(Draw { device: index, consumed });
                }
            }
            // `allocationMode: All` cannot be met while a pool is incomplete.
            let all = if available.partial { usize::MAX } else { candidates.len() };
            Ok(Alternative { request, count: request.count.unwrap_or(all), candidates })
        };
        let demand = |sub_requests: &Vec<SubRequest<'a>>| {
            let alternatives = sub_requests.iter().map(alternative).collect::<Result<_, String>>()?;
            Ok(Demand { claim: self.claim, alternatives, can_wait: false })
        };
        self.requests.iter().map(demand).collect()
    }

    fn selects(&self, selectors: &[Arc<Selector>], candidate: &AvailableDevice) -> Result<bool, Name> {
        let AvailableDevice { slice, device, verdicts } = candidate;
        for selector in selectors {
            if !self.devices.interpreter.selects(
                selector,
                &slice.pool.driver,
                device,
                verdicts,
                self.budget,
            )? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The claim's `status.allocation`. `results` may include those of other claims.
    pub fn allocation(
        &self,
        results: &[DeviceResult],
        available: &[AvailableDevice],
        node: &Node,
    ) -> Allocation {
        let results = results.iter().filter(|result| result.claim.key == self.claim.key);
        let devices = (results.clone()).flat_map(|result| {
            result.draws.iter().map(|draw| (result.request, draw, &available[draw.device]))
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
        let tolerations = results.clone().filter_map(|DeviceResult { request, .. }| {
            Some((request.name.clone(), request.written_tolerations.clone()?))
        });
        Allocation {
            tolerations: tolerations.collect(),
            devices: devices
                .clone()
                .map(|(request, draw, device)| self.allocated(request, draw, device))
                .collect(),
            config: from_classes.chain(from_claim.cloned()).collect(),
            node_selector: common_reach(devices.map(|(.., device)| device), node),
        }
    }

    fn allocated(&self, request: &Request, draw: &Draw, available: &AvailableDevice) -> Allocated {
        let (device, id) = (available.device, available.id());
        let share = device.is_shareable.then(|| {
            let consumed =
                device.capacity.values().map(|it| it.name.clone()).zip(draw.consumed.iter().copied());
            Arc::new(Share {
                id: uid_of((&self.claim.key, &self.claim.uid, &request.name, &id)),
                consumed: consumed.collect(),
            })
        });
        Allocated {
            request: request.name.clone(),
            device: id,
            share,
            admin_access: request.admin_access,
            conditions: device.conditions.clone(),
        }
    }
}

/// Of a device that is not shareable, a request only says how large it has to be.
fn consumption(
    &AvailableDevice { slice, device, .. }: &AvailableDevice,
    request: &Request,
) -> Option<Vec<Amount>> {
    if device.is_shareable || !request.capacity.is_empty() {
        device.consumption(&slice.pool.driver, request)
    } else {
        Some(Vec::new())
    }
}

/// The engine has no randomness, so a UID is made from the names that set its object apart.
fn uid_of(names: impl Hash) -> Name {
    let [high, low] = [0, 1].map(|half| BuildHasherDefault::<DefaultHasher>::new().hash_one((half, &names)));
    let digits = format!("{high:016x}{low:016x}");
    format!("{}-{}-4{}-8{}-{}", &digits[..8], &digits[8..12], &digits[13..16], &digits[17..20], &digits[20..])
        .into()
}

fn request_error(claim: &ResourceClaim, request: &Request, error: &str) -> String {
    format!("claim {}, request {}: {error}", claim.key, request.name)
}

/// The nodes that can use every one of the devices.
fn common_reach<'a>(
    devices: impl Iterator<Item = &'a AvailableDevice<'a>>,
    node: &Node,
) -> Option<NodeSelector> {
    let mut common = NodeSelectorTerm::default();
    let add = |to: &mut Vec<Requirement>, from: &[Requirement]| {
        to.retain(|known| !from.contains(known));
        to.extend_from_slice(from);
    };
    for available in devices {
        match Some(available.reach()).filter(|_| !available.device.binds_to_node) {
            Some(Reach::All) => {}
            Some(Reach::Selected(selector)) if let [term] = selector.terms() => {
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
