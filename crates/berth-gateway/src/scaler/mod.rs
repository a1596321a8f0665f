//! How many replicas a load needs, by the rules of Knative's autoscaler (`pkg/autoscaler/scaling` in Knative
//! Serving).

mod window;

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use self::window::Window;
use crate::settings::{Metric, Settings};

/// Absorbs floating-point error, so that 7 requests at 70% of a target of 10 need one replica.
const ROUNDING: f64 = 1e-9;

/// The load since the last decision. Requests that wait count too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    /// The requests in flight, averaged over the time.
    pub concurrency: f64,
    pub per_second: f64,
}

impl Load {
    pub fn raise_to(&mut self, other: Self) {
        self.concurrency = self.concurrency.max(other.concurrency);
        self.per_second = self.per_second.max(other.per_second);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Replicas {
    /// The Deployment's `spec.replicas`.
    pub wanted: u32,
    pub ready: u32,
}

/// Call [`decide`](Self::decide) about once a second, with a time that never goes back.
pub struct Scaler {
    concurrency: Window,
    per_second: Window,
    last_decision: Instant,
    /// Since when this gateway has seen all the load.
    observed_since: Instant,
    /// Since when the initial scale has been aimed at. `None` once it has been reached or given up.
    initial_since: Option<Instant>,
    /// Since when there have been replicas, and none that is Ready.
    starting_since: Option<Instant>,
    was_at_zero: bool,
    panic: Option<Panic>,
    /// The decisions within the scale-down delay that are higher than every later one, the highest first.
    delayed: VecDeque<(Instant, u32)>,
    idle_since: Option<Instant>,
}

struct Panic {
    last_over_threshold: Instant,
    highest: u32,
}

impl Scaler {
    /// The initial scale is for a Deployment that `is_new`, and not for one that a restarted gateway finds at zero.
    pub fn new(is_new: bool, now: Instant) -> Self {
        Self {
            concurrency: Window::default(),
            per_second: Window::default(),
            last_decision: now,
            observed_since: now,
            initial_since: is_new.then_some(now),
            starting_since: None,
            was_at_zero: false,
            panic: None,
            delayed: VecDeque::new(),
            idle_since: None,
        }
    }

    /// Allows no scale-down for a stable window from now, as when another gateway may have had requests.
    pub fn defer_scale_down(&mut self, now: Instant) {
        self.observed_since = now;
    }

    pub fn is_panicking(&self) -> bool {
        self.panic.is_some()
    }

    pub fn decide(&mut self, settings: &Settings, load: Load, replicas: Replicas, now: Instant) -> u32 {
        let [stable, panic] = self.needs(settings, load, now);
        let ready = f64::from(replicas.ready.max(1));
        let limited = |need: u32| {
            let least = (ready / settings.max_scale_down_rate).floor() as u32;
            let most = (ready * settings.max_scale_up_rate).ceil() as u32;
            // Below the activation scale there is only zero.
            match need.max(least).min(most) {
                few if need == 0 && few < settings.activation_scale => 0,
                replicas => replicas.max(settings.activation_scale),
            }
        };
        let is_over_threshold = 100.0 * f64::from(panic) / ready >= settings.panic_threshold_percentage;
        let desired = self.with_panic(settings.window, [stable, panic].map(limited), is_over_threshold, now);
        let desired = desired.max(self.initial_minimum(settings, replicas, now));
        let desired = self.with_delay(settings, desired, now);
        self.protect_start(settings, replicas, now);
        let desired = self.with_last_pod(settings, desired, replicas, now);
        let has_observed_a_window = now.duration_since(self.observed_since) >= settings.window;
        settings.clamp(if has_observed_a_window { desired } else { desired.max(replicas.wanted) })
    }

    /// The replicas that the stable window and the panic window call for.
    fn needs(&mut self, settings: &Settings, load: Load, now: Instant) -> [u32; 2] {
        let elapsed = now.duration_since(std::mem::replace(&mut self.last_decision, now));
        let (seconds, stable) =
            ((elapsed.as_secs_f64().round() as usize).max(1), settings.window.as_secs() as usize);
        self.concurrency.record(load.concurrency, seconds, stable);
        self.per_second.record(load.per_second, seconds, stable);
        let window = if settings.metric == Metric::Rps { &self.per_second } else { &self.concurrency };
        let panic = ((stable as f64 * settings.panic_window_percentage / 100.0).round() as usize).max(1);
        [stable, panic].map(|seconds| {
            let average = match settings.weighs_recent_seconds {
                true => window.weighted_average(seconds),
                false => window.average(seconds),
            };
            // A long request needs its replica, even if the metric counts only arrivals.
            let is_in_use = self.concurrency.average(seconds) > 0.0;
            ((average / settings.target() - ROUNDING).ceil() as u32).max(is_in_use.into())
        })
    }

    /// A panic never scales down, and lasts until a whole stable window has stayed under the threshold.
    fn with_panic(
        &mut self,
        window: Duration,
        [stable, panic]: [u32; 2],
        is_over: bool,
        now: Instant,
    ) -> u32 {
        if is_over {
            let highest = self.panic.as_ref().map_or(0, |panic| panic.highest);
            self.panic = Some(Panic { last_over_threshold: now, highest });
        }
        self.panic.take_if(|panic| now.duration_since(panic.last_over_threshold) > window);
        let Some(Panic { highest, .. }) = &mut self.panic else { return stable };
        *highest = stable.max(panic).max(*highest);
        *highest
    }

    fn with_delay(&mut self, settings: &Settings, desired: u32, now: Instant) -> u32 {
        self.delayed
            .retain(|&(at, earlier)| earlier > desired && now.duration_since(at) < settings.scale_down_delay);
        self.delayed.push_back((now, desired));
        self.delayed.front().map_or(desired, |&(_, highest)| highest)
    }

    /// Replicas that are starting stay until one is Ready or the progress deadline has passed, and for a stable
    /// window after that, since their first caller may have given up and try again.
    fn protect_start(&mut self, settings: &Settings, replicas: Replicas, now: Instant) {
        let has_woken = std::mem::replace(&mut self.was_at_zero, replicas.wanted == 0) && replicas.wanted > 0;
        let is_starting = replicas.wanted > 0 && replicas.ready == 0;
        self.starting_since = is_starting.then(|| self.starting_since.unwrap_or(now));
        if has_woken || self.starting_since.is_some_and(|since| now < since + settings.progress_deadline) {
            self.defer_scale_down(now);
        }
    }

    /// Keeps the last pods for the longer of the grace period and the retention period.
    fn with_last_pod(&mut self, settings: &Settings, desired: u32, replicas: Replicas, now: Instant) -> u32 {
        if desired > 0 || !settings.enable_scale_to_zero {
            self.idle_since = None;
            return desired.max(1);
        }
        let idle = now.duration_since(*self.idle_since.get_or_insert(now));
        let kept = settings.scale_to_zero_grace_period.max(settings.scale_to_zero_pod_retention_period);
        if idle < kept { replicas.wanted.min(settings.activation_scale) } else { 0 }
    }

    fn initial_minimum(&mut self, settings: &Settings, replicas: Replicas, now: Instant) -> u32 {
        let Some((since, initial)) = self.initial_since.zip(settings.initial_scale) else {
            self.initial_since = None;
            return 0;
        };
        if replicas.ready >= settings.clamp(initial) || now >= since + settings.progress_deadline {
            self.initial_since = None;
            // The pods get a stable window in which to be used.
            self.defer_scale_down(now);
        }
        initial
    }
}
