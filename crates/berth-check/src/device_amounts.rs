//! No device is allocated twice, or shared beyond its capacity, and no pool's counter is overdrawn.

use serde_json::Value;

use crate::{
    devices::{device_of, is_held, results},
    quantity::nanos,
    raw,
};

/// What is wrong with the device of this result, given what all the claims hold.
pub fn overdraft(result: &Value, claims: &[&Value], slices: &[&Value]) -> Option<&'static str> {
    let [driver, pool, name] = device_of(result);
    let specs = slices.iter().map(|slice| &slice["spec"]);
    let specs: Vec<_> =
        specs.filter(|spec| spec["driver"] == *driver && spec["pool"]["name"] == *pool).collect();
    let devices = || specs.iter().flat_map(|spec| raw::items(&spec["devices"]));
    let holders = |name| {
        claims
            .iter()
            .flat_map(|claim| results(claim))
            .filter(is_held)
            .filter(move |it| device_of(it) == [driver, pool, name])
    };
    if holders(name).count() > 1 && holders(name).any(|holder| holder["shareID"].is_null()) {
        return Some("has a device that is allocated twice");
    }

    let (device, amount) =
        (devices().find(|device| device["name"] == *name)?, |value: &Value| nanos(value).unwrap_or(0));
    let consumed =
        |capacity: &str| holders(name).map(|it| amount(&it["consumedCapacity"][capacity])).sum::<i128>();
    if raw::entries(&device["capacity"]).any(|(capacity, all)| consumed(capacity) > amount(&all["value"])) {
        return Some("shares a device beyond its capacity");
    }

    let is_overdrawn = |set: &Value, counter: &str| {
        let of = |sets: &Value, key: &str| {
            amount(&raw::find(sets, |it| it[key] == *set)["counters"][counter]["value"])
        };
        let in_use = devices().filter(|device| holders(&device["name"]).next().is_some());
        let drawn: i128 = in_use.map(|device| of(&device["consumesCounters"], "counterSet")).sum();
        drawn > specs.iter().map(|spec| of(&spec["sharedCounters"], "name")).sum()
    };
    let mut sets = raw::items(&device["consumesCounters"]).iter();
    sets.any(|set| {
        raw::entries(&set["counters"]).any(|(counter, _)| is_overdrawn(&set["counterSet"], counter))
    })
    .then_some("has a partition whose counter is overdrawn")
}
