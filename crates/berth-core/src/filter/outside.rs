//! Keeps a gang out of the domains that it has been found not to fit.

use super::{Filter, Refusal, Site, Verdict, Wake};
use crate::model::Label;

const RULED_OUT: Refusal = Refusal::incurable("node(s) were in a domain too small for the gang", Wake::ROOM);

pub struct Outside<'a>(pub &'a [Label]);

impl Filter for Outside<'_> {
    fn check(&self, site: &Site) -> Verdict {
        RULED_OUT.unless(self.0.iter().all(|(key, value)| site.node().labels.get(key) != Some(value)))
    }
}
