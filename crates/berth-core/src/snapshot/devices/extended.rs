//! How much of each extended resource a node's DRA devices stand for.
//!
//! That is added to what the node can allocate, so that packing, the planner's bounds and reservations treat such a
//! request like any other. The device filter has the last word, since claims can hold the same devices.

use super::AvailableDevice;
use crate::{
    model::{
        Amount, Name,
        devices::{Class, served_resources},
    },
    snapshot::{NodeId, Snapshot},
};

impl Snapshot {
    /// False if nothing has changed.
    pub(crate) fn set_device_class(&mut self, name: Name, class: Option<Class>) -> bool {
        if self.devices.classes.get(&name) == class.as_ref() {
            return false;
        }
        self.devices.classes.remove(&name);
        self.devices.classes.extend(class.map(|class| (name, class)));
        self.devices.served = served_resources(&self.devices.classes);
        self.order.clone().into_iter().for_each(|id| self.recount_allocatable(id));
        self.changes.record_all();
        true
    }

    /// Call it after each change to the node, the slices that it reaches, or the classes.
    pub(in crate::snapshot) fn recount_allocatable(&mut self, id: NodeId) {
        let node = &self.nodes[id].node;
        let (mut allocatable, available) =
            (node.allocatable.clone(), self.devices.inventory.available(node).devices);
        for (resource, class) in self.devices.served.iter().filter(|(it, _)| node.allocatable.get(it) == 0) {
            allocatable.add_one(
                resource,
                available.iter().filter(|it| self.is_of_class(it, class)).count() as Amount,
            );
        }
        if self.nodes[id].allocatable != allocatable {
            self.nodes[id].allocatable = allocatable;
            self.topology.version += 1;
            self.changes.record(id);
        }
    }

    fn is_of_class(
        &self,
        &AvailableDevice { slice, device, verdicts }: &AvailableDevice,
        class: &Name,
    ) -> bool {
        let (interpreter, budget) = (&self.devices.interpreter, &self.work_budget);
        self.devices.classes[class].selectors.iter().all(|source| {
            let selector = interpreter.selector(source, budget);
            // A selector that fails counts as met, so that the device filter gets to report the error.
            selector.and_then(|it| interpreter.selects(&it, &slice.pool.driver, device, verdicts, budget))
                != Ok(false)
        })
    }
}
