//! From manifests to a cluster that holds them.

use berth_core::Config;
use berth_objects::manifest::{Input, Problem};

use super::{Cluster, validate};
use crate::admit::{Admitted, admit};

impl Cluster {
    /// Stores all that admission accepts. The engine sees it once the events are delivered.
    pub fn load(config: Config, input: Input) -> (Self, Vec<Problem>) {
        let taken_at = input.taken_at().unwrap_or_default();
        let Admitted { objects, latest, problems } = admit(input, validate);
        let mut cluster = Self::new(config, latest.max(taken_at));
        objects.into_iter().for_each(|object| cluster.store.apply(object.unpack()));
        (cluster, problems)
    }

    /// The engine, once it has seen every object and before it has decided anything, and the time.
    pub fn into_engine(mut self) -> (berth_core::Engine, berth_core::Time) {
        self.deliver_all();
        let now = self.time();
        (self.engine, now)
    }
}
