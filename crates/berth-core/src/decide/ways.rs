//! The ways to find one member a seat. Each looks, and leaves the sitting to its caller.

use std::time::Duration;

use super::{Member, Seat, Trial, fit};
use crate::{
    filter::Site,
    preempt::{self, Prospect, Victim},
};

impl Trial<'_> {
    /// In free room on the node that it was nominated to, or held.
    pub(super) fn at_home(&mut self, member: &Member) -> Option<Seat> {
        let home = self.snapshot.existing_node(member.before.node()?)?;
        let fit = fit(self.snapshot, member.id)?.outside(&self.ruled_out);
        let site = fit.site(home);
        fit.check(&site).is_ok().then(|| Seat { needs: fit.needs(&site), ..Seat::new(member.id, home.id) })
    }

    /// In free room on the best node.
    pub(super) fn anywhere(&mut self, member: &Member) -> Option<Seat> {
        let fit = fit(self.snapshot, member.id)?.outside(&self.ruled_out);
        let node = self.placer.best(&fit)?;
        Some(Seat { needs: fit.needs(&fit.site(self.snapshot.node(node))), ..Seat::new(member.id, node) })
    }

    /// A nomination stands while the pod would fit once the leaving pods and its victims have gone.
    pub(super) fn still_waiting(&mut self, member: &Member) -> Option<Seat> {
        let home = self.snapshot.existing_node(member.before.nominated_to()?)?;
        let fit = fit(self.snapshot, member.id)?.outside(&self.ruled_out);
        let victims = member.planned.iter().filter_map(|victim| self.still_evictable(victim)).collect();
        let seat = Seat { victims, new: false, ..Seat::new(member.id, home.id) };
        if !preempt::is_still_fair(&seat.victims, self.snapshot, self.unit.priority) {
            return None;
        }
        let site = fit.site(home);
        let mut gone = self.leaving(&fit, &site, Duration::MAX);
        let waits = gone.iter().filter_map(|&id| self.rules.leaves_in(self.snapshot.pod(id)));
        let waits = waits.chain(seat.victim_pods().map(|id| self.snapshot.pod(id).pod.grace_period));
        let patience = waits.fold(self.patience, Duration::max);
        gone.extend(seat.victim_pods());
        // Until its evictions are sent, a plan is judged as it was made: nothing has been left behind yet.
        // What victims do leave behind, such as an attached volume, gets as long as a stuck victim.
        let settling = member.planned.is_empty()
            && self.rules.now < member.room_due + self.rules.settings.stuck_victim_timeout;
        fit.check(&Site { settling, ..site.without(&gone) }).ok()?;
        self.patience = patience;
        Some(seat)
    }

    /// In room that a new plan frees.
    pub(super) fn by_plan(&mut self, member: &Member) -> Option<Seat> {
        let fit = fit(self.snapshot, member.id)
            .filter(|fit| !fit.pod.shape.never_preempts)?
            .outside(&self.ruled_out);
        match preempt::plan(&fit, self.rules, member.before.node(), self.patience, self.memory) {
            Ok(plan) => {
                self.patience = self.patience.max(plan.wait);
                Some(Seat { victims: plan.victims, ..Seat::new(member.id, plan.node) })
            }
            Err(no_plan) => {
                self.no_plan = Some(no_plan);
                None
            }
        }
    }

    /// What is left to evict of a victim that was chosen earlier. `None` if the rules now protect it.
    fn still_evictable(&self, victim: &Victim) -> Option<Victim> {
        let mut pods = Vec::new();
        for &id in &victim.pods {
            let Some(state) = self.snapshot.get_pod(id).filter(|state| state.place.resident_on().is_some())
            else {
                continue;
            };
            match self.rules.prospect_in(self.snapshot, state) {
                _ if state.leaves_for(self.rules.priority).is_some() => {}
                Prospect::Evictable => pods.push(id),
                _ => return None,
            }
        }
        (!pods.is_empty()).then(|| Victim { pods, ..victim.clone() })
    }
}
