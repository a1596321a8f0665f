//! The exit statuses that every command shares.

use berth_kube::{api, connect};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    /// The command ran and its answer is negative, as when a check or a cycle has failed.
    Failure = 1,
    /// The flags, the input or the credentials are wrong, so running it again will not help.
    BadInput = 2,
    /// The API server is unreachable or overloaded, so running it again may help.
    Unavailable = 3,
}

impl Exit {
    pub fn failure_if(has_failed: bool) -> Self {
        if has_failed { Self::Failure } else { Self::Success }
    }

    /// The status for an error that a command has not handled itself.
    pub fn of(error: &anyhow::Error) -> Self {
        if error.chain().any(is_outage) { Self::Unavailable } else { Self::BadInput }
    }
}

fn is_outage(error: &(dyn std::error::Error + 'static)) -> bool {
    matches!(error.downcast_ref(), Some(connect::Error::Unreachable { .. }))
        || error.downcast_ref().is_some_and(api::Error::is_transient)
}
