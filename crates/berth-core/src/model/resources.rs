//! Amounts of the resources that a scheduler accounts for.

use super::{Name, ResourceList};

/// Millicores of CPU, or whole units of anything else. Wide enough that sums cannot overflow.
pub type Amount = i128;

pub const PODS: &str = "pods";
pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub pods: Amount,
    pub cpu: Amount,
    pub memory: Amount,
    pub ephemeral_storage: Amount,
    /// Extended resources and huge pages: sorted by name, and never zero.
    scalars: Vec<(Name, Amount)>,
}

impl Resources {
    #[inline]
    pub fn get(&self, name: &str) -> Amount {
        match name {
            PODS => self.pods,
            CPU => self.cpu,
            MEMORY => self.memory,
            EPHEMERAL_STORAGE => self.ephemeral_storage,
            _ => self.scalars.iter().find(|(known, _)| known == name).map_or(0, |(_, amount)| *amount),
        }
    }

    /// The amounts that are not zero, in the order in which kube-scheduler reports them.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Amount)> {
        let fixed = [
            (PODS, self.pods),
            (CPU, self.cpu),
            (MEMORY, self.memory),
            (EPHEMERAL_STORAGE, self.ephemeral_storage),
        ];
        let scalars = self.scalars.iter().map(|(name, amount)| (name.as_str(), *amount));
        fixed.into_iter().filter(|(_, amount)| *amount != 0).chain(scalars)
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Only the amounts that are above zero.
    pub fn positive(&self) -> Self {
        let mut positive = Self::default();
        self.iter()
            .filter(|(_, amount)| *amount > 0)
            .for_each(|(name, amount)| positive.add_one(name, amount));
        positive
    }

    pub fn fit_within(&self, room: &Resources) -> bool {
        self.iter().all(|(name, amount)| amount <= room.get(name))
    }

    /// Whether these fit what `used` leaves of `room`.
    pub fn fit_beside(&self, used: &Resources, room: &Resources) -> bool {
        let fits = |of: fn(&Self) -> Amount| of(self) == 0 || of(self) + of(used) <= of(room);
        fits(|it| it.cpu)
            && fits(|it| it.memory)
            && fits(|it| it.pods)
            && fits(|it| it.ephemeral_storage)
            && self.scalars.iter().all(|(name, amount)| amount + used.get(name) <= room.get(name))
    }

    /// CPU and memory keep their three highest bits.
    pub fn rounded_down(&self) -> Self {
        let round = |amount: Amount| {
            let dropped = amount.checked_ilog2().unwrap_or(0).saturating_sub(2);
            amount >> dropped << dropped
        };
        Self { cpu: round(self.cpu), memory: round(self.memory), ..self.clone() }
    }

    /// GPUs of all vendors and kinds together.
    pub fn gpus(&self) -> Amount {
        self.scalars.iter().filter(|(name, _)| is_gpu(name)).map(|(_, amount)| amount).sum()
    }

    /// Adds `other` this many times; -1 takes it away.
    pub fn add(&mut self, other: &Resources, times: Amount) {
        other.iter().for_each(|(name, amount)| self.add_one(name, amount * times));
    }

    pub(crate) fn add_one(&mut self, name: &str, amount: Amount) {
        match name {
            PODS => self.pods += amount,
            CPU => self.cpu += amount,
            MEMORY => self.memory += amount,
            EPHEMERAL_STORAGE => self.ephemeral_storage += amount,
            _ => {
                match self.scalars.binary_search_by(|(known, _)| known.as_str().cmp(name)) {
                    Ok(index) => self.scalars[index].1 += amount,
                    Err(index) => self.scalars.insert(index, (name.into(), amount)),
                }
                self.scalars.retain(|(_, amount)| *amount != 0);
            }
        }
    }
}

/// How much of a cluster a pod takes up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Footprint {
    pub cores: f64,
    /// In bytes.
    pub memory: f64,
    /// Pods that share a device each have a part of it.
    pub gpus: f64,
}

impl Footprint {
    /// Leaves out the devices of ResourceClaims, which only [`Snapshot::footprint`](crate::snapshot::Snapshot::footprint) knows.
    pub fn of_requests(requests: &Resources) -> Self {
        Self {
            cores: requests.cpu as f64 / 1000.0,
            memory: requests.memory as f64,
            gpus: requests.gpus() as f64,
        }
    }

    pub fn with_gpus(self, more: f64) -> Self {
        Self { gpus: self.gpus + more, ..self }
    }

    /// One number, in cores. Roughly as clouds price them, 8 GiB count as one core and a GPU as 64.
    pub fn size(self) -> f64 {
        self.cores + self.memory / (8u64 << 30) as f64 + 64.0 * self.gpus
    }
}

impl From<&ResourceList> for Resources {
    /// Rounds up to whole units, and drops the names that kube-scheduler does not track.
    fn from(list: &ResourceList) -> Self {
        let mut resources = Self::default();
        for (name, quantity) in list.iter().filter(|(name, _)| is_tracked(name)) {
            let amount = if name == CPU { quantity.millis() } else { quantity.units() };
            resources.add_one(name, amount.max(0));
        }
        resources
    }
}

/// An amount as a Kubernetes quantity, with nothing rounded.
pub fn format_amount(resource: &str, amount: Amount) -> String {
    let is_bytes = matches!(resource, MEMORY | EPHEMERAL_STORAGE) || resource.starts_with("hugepages-");
    let units: &[(Amount, &str)] = match resource {
        CPU => &[(1000, ""), (1, "m")],
        _ if is_bytes && amount != 0 => &[(1 << 40, "Ti"), (1 << 30, "Gi"), (1 << 20, "Mi"), (1 << 10, "Ki")],
        _ => &[],
    };
    let (size, suffix) = units.iter().find(|(size, _)| amount % size == 0).unwrap_or(&(1, ""));
    format!("{}{suffix}", amount / size)
}

/// Whether a scheduler accounts for a resource of this name.
pub fn is_tracked(name: &str) -> bool {
    matches!(name, PODS | CPU | MEMORY | EPHEMERAL_STORAGE)
        || name.contains('/')
        || name.starts_with("hugepages-")
        || name.starts_with("attachable-volumes-")
}

/// Whether a resource counts cards, or slices of them, as opposed to their memory or cores.
pub fn is_gpu(resource: &str) -> bool {
    resource.split_once('/').is_some_and(|(vendor, device)| {
        matches!(device, "gpu" | "gpu.shared" | "tpu" | "npu" | "gaudi" | "neuron" | "vgpu-number")
            || device.starts_with("mig-")
            || device.starts_with("Ascend")
            || (vendor == "gpu.intel.com" && matches!(device, "i915" | "xe"))
    })
}
