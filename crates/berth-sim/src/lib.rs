//! Internal to berth: this API may change in any release.
