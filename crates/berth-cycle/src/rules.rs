//! What the operator allows a cycle to do.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::pod::Pod;

/// The limit of Oracle's OKE. It counts from the start, or from the resumption of a cycle that has failed.
pub const LONGEST_CYCLE: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    #[default]
    Replace,
    Reimage,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Replace { "replace" } else { "reimage" })
    }
}

/// A number of nodes, or a share of the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Nodes(usize),
    Percent(u8),
}

impl Amount {
    /// The number of nodes in a pool of this size. A percentage is rounded up.
    pub fn of(self, size: usize) -> usize {
        match self {
            Self::Nodes(nodes) => nodes.min(size),
            Self::Percent(percent) => (size * usize::from(percent)).div_ceil(100),
        }
    }

    fn is_zero(self) -> bool {
        self.of(1) == 0
    }
}

impl FromStr for Amount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let amount = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|&percent| percent <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Nodes),
        };
        amount.ok_or("expected a number of nodes, or a percentage from 0% to 100%")
    }
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub mode: Mode,
    pub max_surge: Amount,
    pub max_unavailable: Amount,
    pub drain_timeout: Duration,
    /// How long a node may take to register, turn Ready, leave or restart.
    pub node_timeout: Duration,
    /// How long after the start of the cycle protected pods are waited for.
    pub do_not_disrupt_timeout: Duration,
    /// How long a `remove` or `reimage` that was interrupted could still take effect. `None` if the
    /// provider's calls are safe to repeat at once.
    pub repeat_delay: Option<Duration>,
    /// After the drain timeout, ignore disruption budgets, a lack of room and workloads that have not recovered.
    pub force: bool,
    pub delete_emptydir_data: bool,
    pub delete_unmanaged: bool,
    pub allow_smaller_nodes: bool,
    /// Pods of a lower priority are fillers.
    pub fillers_below: i32,
}

impl Rules {
    /// Uses OKE's defaults for the budgets that are not given.
    pub fn new(mode: Mode, surge: Option<Amount>, unavailable: Option<Amount>) -> Result<Self, &'static str> {
        let replaces = mode == Mode::Replace;
        let max_surge = surge.unwrap_or(Amount::Nodes(replaces.into()));
        let max_unavailable = unavailable.unwrap_or(Amount::Nodes((!replaces).into()));
        match (mode, max_surge.is_zero(), max_unavailable.is_zero()) {
            (Mode::Replace, true, true) => Err("--max-surge and --max-unavailable cannot both be 0"),
            (Mode::Reimage, false, _) => {
                Err("--max-surge does not apply to --mode reimage, which adds no node")
            }
            (Mode::Reimage, _, true) => Err("--max-unavailable cannot be 0 with --mode reimage"),
            _ => Ok(Self {
                mode,
                max_surge,
                max_unavailable,
                drain_timeout: Duration::from_secs(3600),
                node_timeout: Duration::from_secs(1800),
                do_not_disrupt_timeout: Duration::from_secs(7 * 24 * 3600),
                repeat_delay: None,
                force: false,
                delete_emptydir_data: false,
                delete_unmanaged: false,
                allow_smaller_nodes: false,
                fillers_below: 0,
            }),
        }
    }

    /// A filler only takes free room, so a cycle neither finds room for it nor waits for it.
    pub fn is_filler(&self, pod: &Pod) -> bool {
        pod.priority < self.fillers_below
    }

    pub fn most_nodes(&self, size: usize) -> usize {
        size + self.max_surge.of(size)
    }

    pub fn fewest_usable(&self, size: usize) -> usize {
        size - self.max_unavailable.of(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(mode: Mode, surge: &str, unavailable: &str) -> Result<Rules, &'static str> {
        Rules::new(mode, surge.parse().ok(), unavailable.parse().ok())
    }

    fn bounds(mode: Mode, surge: &str, unavailable: &str) -> (usize, usize) {
        let rules = rules(mode, surge, unavailable).unwrap();
        (rules.fewest_usable(11), rules.most_nodes(11))
    }

    #[test]
    fn each_default_stands_when_only_the_other_budget_is_given() {
        assert_eq!(bounds(Mode::Replace, "", ""), (11, 12));
        assert_eq!(bounds(Mode::Replace, "", "2"), (9, 12));
        assert_eq!(bounds(Mode::Replace, "3", ""), (11, 14));
        assert_eq!(bounds(Mode::Reimage, "", ""), (10, 11));
    }

    #[test]
    fn percentages_round_up_and_counts_stop_at_the_size() {
        assert_eq!(bounds(Mode::Replace, "10%", "10%"), (9, 13));
        assert_eq!(bounds(Mode::Replace, "99", "99"), (0, 22));
    }

    #[test]
    fn budgets_that_allow_no_progress_are_refused() {
        assert!(rules(Mode::Replace, "0", "").is_err());
        assert!(rules(Mode::Replace, "0%", "0%").is_err());
        assert!(rules(Mode::Reimage, "", "0").is_err());
        assert!(rules(Mode::Reimage, "1", "").is_err());
    }

    #[test]
    fn an_amount_is_whole_and_at_most_all() {
        for text in ["-1", "1.5", "101%", "%", "one"] {
            assert!(text.parse::<Amount>().is_err(), "{text}");
        }
    }
}
