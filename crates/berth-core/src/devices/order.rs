//! An unallocated claim, with its classes looked up and its selectors compiled.

use std::sync::Arc;

use super::{
    Allocation, Claim, Config, Devices, Reach, Request,
    cel::Selector,
    inventory::{Offer, Offers},
    search::{Alternative, Demand, Pick},
};
use crate::model::{Name, Node, NodeSelector, NodeSelectorTerm, Operator, Requirement};

pub struct Order<'a> {
    pub claim: &'a Claim,
    devices: &'a Devices,
    /// As the claim's requests.
    requests: Vec<Vec<Wish<'a>>>,
}

/// One way to meet a request.
struct Wish<'a> {
    request: &'a Request,
    /// The class's come first, and shield the request's from devices that they were not written for.
    selectors: Vec<Arc<Selector>>,
}

impl<'a> Order<'a> {
    pub fn new(claim: &'a Claim, devices: &'a Devices) -> Result<Self, String> {
        let wish = |request: &'a Request| {
            let Request { name, class: class_name, .. } = request;
            let class = (devices.classes.get(class_name))
                .ok_or_else(|| format!("request {name}: device class {class_name} does not exist"))?;
            if let Some(problem) = &class.problem {
                return Err(format!("request {name}: device class {class_name} {problem}"));
            }
            let sources = class.selectors.iter().chain(&request.selectors);
            let selectors =
                sources.map(|source| devices.interpreter.selector(source)).collect::<Result<_, _>>();
            Ok(Wish { request, selectors: selectors.map_err(|error| blame(claim, request, &error))? })
        };
        let requests = claim.requests.iter().map(|alternatives| alternatives.iter().map(wish).collect());
        Ok(Self { claim, devices, requests: requests.collect::<Result<_, _>>()? })
    }

    /// What the claim asks of these offers, whoever holds them now. Fails if a selector does.
    pub fn demands(&self, offers: &Offers) -> Result<Vec<Demand<'a>>, String> {
        let alternative = |wish: &Wish<'a>| {
            let mut candidates = Vec::new();
            for (index, offer) in offers.devices.iter().enumerate() {
                if self.selects(wish, offer).map_err(|error| blame(self.claim, wish.request, &error))? {
                    candidates.push(index);
                }
            }
            // "All devices" cannot be had while some are unknown.
            let all = if offers.partial { usize::MAX } else { candidates.len() };
            Ok(Alternative { request: wish.request, count: wish.request.count.unwrap_or(all), candidates })
        };
        let demand = |wishes: &Vec<Wish<'a>>| {
            let alternatives = wishes.iter().map(alternative).collect::<Result<_, String>>()?;
            Ok(Demand { claim: self.claim, alternatives })
        };
        self.requests.iter().map(demand).collect()
    }

    fn selects(&self, wish: &Wish, Offer { slice, device, verdicts }: &Offer) -> Result<bool, Name> {
        for selector in &wish.selectors {
            if !self.devices.interpreter.selects(selector, &slice.pool.driver, device, verdicts)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What to write to the claim, given the picks for it among others.
    pub fn allocation(&self, picks: &[Pick], offers: &[Offer], node: &Node) -> Allocation {
        let picks = picks.iter().filter(|pick| pick.claim.key == self.claim.key);
        let devices = (picks.clone())
            .flat_map(|pick| pick.offers.iter().map(|&offer| (&pick.request.name, &offers[offer])));
        let from_classes = picks.clone().flat_map(|Pick { request, .. }| {
            let config = self.devices.classes.get(&request.class).into_iter().flat_map(|class| &class.config);
            config.map(|opaque| Config {
                from_class: true,
                requests: vec![request.name.clone()],
                opaque: opaque.clone(),
            })
        });
        let from_claim = (self.claim.config.iter())
            .filter(|config| picks.clone().any(|pick| pick.request.is_among(&config.requests)));
        Allocation {
            devices: devices.clone().map(|(request, offer)| (request.clone(), offer.id())).collect(),
            config: from_classes.chain(from_claim.cloned()).collect(),
            node_selector: common_reach(devices.map(|(_, offer)| &offer.slice.reach), node),
        }
    }
}

fn blame(claim: &Claim, request: &Request, error: &str) -> String {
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
