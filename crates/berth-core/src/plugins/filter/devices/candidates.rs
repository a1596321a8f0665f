//! Which of the devices that match a request can be allocated, and why none can.

use super::{CANNOT_ALLOCATE, REQUEUE_ON, TOO_FEW};
use crate::{
    model::devices::{Attribute, Request, ResourceClaim},
    plugins::{dra::Demand, filter::Refusal},
    snapshot::{AvailableDevice, AvailableDevices, Snapshot, Supply},
};

/// The demands, with only the candidates that berth can allocate, that the supply has enough of, and that pass the test.
pub fn among<'a>(
    demands: &[Demand<'a>],
    supply: &Supply,
    snapshot: &Snapshot,
    test: impl Fn(&AvailableDevice) -> bool,
) -> Vec<Demand<'a>> {
    let mut demands = demands.to_vec();
    for alternative in demands.iter_mut().flat_map(|demand| &mut demand.alternatives) {
        let request = alternative.request;
        alternative.candidates.retain(|draw| {
            let candidate = &supply.available[draw.device];
            candidate.device.unsupported.is_none()
                && (request.admin_access || (supply.admits(draw, [].iter()) && test(candidate)))
                && snapshot.devices.taints(candidate).all(|taint| request.tolerates(taint))
        });
    }
    demands
}

/// The refusal for a node that could never meet the demands. It names what rules out a device that matches.
pub fn unsatisfiable(demands: &[Demand], available: &AvailableDevices, snapshot: &Snapshot) -> Refusal {
    let why = |claim: &ResourceClaim, request: &Request, candidate: &AvailableDevice| {
        let mut constrained =
            claim.constraints.iter().filter_map(|it| candidate.device.attributes.get(&it.attribute));
        let on_list =
            constrained.any(|value| matches!(value, Attribute::List(_))).then_some("constraints on a list");
        let tainted = snapshot.devices.taints(candidate).find(|taint| !request.tolerates(taint));
        let unsupported = candidate
            .device
            .unsupported
            .or(on_list)
            .map(|feature| format!("berth does not support {feature}"));
        unsupported.or_else(|| Some(format!("a device has the untolerated taint {}", tainted?.key)))
    };
    let why = demands.iter().find_map(|demand| {
        let mut candidates = demand
            .alternatives
            .iter()
            .flat_map(|it| it.candidates.iter().map(|draw| (it.request, draw.device)));
        candidates.find_map(|(request, index)| why(demand.claim, request, &available.devices[index]))
    });
    match why {
        Some(why) => Refusal::because(format!("{CANNOT_ALLOCATE} ({why})"), REQUEUE_ON),
        None => TOO_FEW,
    }
}
