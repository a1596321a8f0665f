//! One contestant's run, on a control plane that holds the workload.

use std::{
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use super::{
    audit,
    contestant::{Contestant, Scheduler},
    report::{Figures, SchedulerFigures},
    traffic,
    usage::{cpu_seconds, peak_mebibytes},
    workload::Workload,
};
use crate::harness::{Api, ControlPlane, PATIENCE, eventually};

const POLL: Duration = Duration::from_millis(500);
/// After this long with no new event, the missing ones count as lost.
const EVENTS_PATIENCE: Duration = Duration::from_secs(10);
/// The share of a core below which the control plane has finished starting.
const IDLE: f64 = 0.2;

pub fn measure(
    control_plane: &ControlPlane,
    workload: &Workload,
    contestant: Contestant,
    berth: &Path,
) -> Figures {
    let api = &control_plane.api;
    let server_cpu = || control_plane.process_ids().map(cpu_seconds).sum::<f64>();
    let driver_cpu = || cpu_seconds(std::process::id());
    eventually("the control plane is warm", || traffic::is_warm(api));
    eventually("the control plane is idle", || {
        let before = server_cpu();
        sleep(POLL);
        server_cpu() - before < IDLE * POLL.as_secs_f64()
    });

    let (watch, waiting) = (traffic::watch_binds(api), workload.waiting().count());
    let (start, server_before, driver_before) = (Instant::now(), server_cpu(), driver_cpu());
    let mut scheduler = contestant.start(control_plane, berth);
    if scheduler.is_none() {
        traffic::bind_in_turn(api, workload);
    }
    let (mut binds, mut faults) = (Vec::new(), Vec::new());
    while binds.len() < waiting && binds.last().unwrap_or(&start).elapsed() < PATIENCE {
        sleep(POLL);
        binds.extend(watch.try_iter());
        scheduler.iter_mut().for_each(|scheduler| scheduler.process.assert_running());
    }
    if binds.len() != waiting {
        faults.push(format!("the watch showed {} binds of {waiting}", binds.len()));
    }
    let scheduler = scheduler.map(|scheduler| finish(scheduler, api, binds.len()));
    let (server_after, driver_after) = (server_cpu(), driver_cpu());

    let placement = traffic::placement(api, workload);
    faults.extend(audit::faults(workload, &placement));
    // kube-scheduler drops events under load by design. berth must not save CPU that way.
    if contestant == Contestant::Berth {
        let announced = traffic::count_scheduled_events(api);
        faults.extend(
            (announced != waiting).then(|| format!("{announced} Scheduled events for {waiting} pods")),
        );
    }
    let victims = audit::victims(workload, &placement);
    let [first, last] =
        [binds.first(), binds.last()].map(|bind| (*bind.unwrap_or(&start) - start).as_secs_f64());
    Figures {
        contestant,
        pods_per_second: if last > first { (binds.len() - 1) as f64 / (last - first) } else { 0.0 },
        first_bound_seconds: first,
        all_bound_seconds: last,
        scheduler,
        control_plane_cpu_seconds: server_after - server_before,
        driver_cpu_seconds: driver_after - driver_before,
        victims: victims.len(),
        highest_victim_priority: victims.iter().map(|victim| victim.priority).max(),
        gpu_hours_lost: victims.iter().fold(0.0, |sum, victim| sum + victim.gpu_hours()),
        faults,
    }
}

/// Stops the scheduler once its events have arrived, so that the CPU time of delayed events is counted too.
fn finish(mut scheduler: Scheduler, api: &Api, binds: usize) -> SchedulerFigures {
    let (mut events, mut grew) = (0, Instant::now());
    while grew.elapsed() < if events < binds { EVENTS_PATIENCE } else { 2 * POLL } {
        sleep(POLL);
        let count = traffic::count_events(api);
        if count > events {
            (events, grew) = (count, Instant::now());
        }
    }
    scheduler.process.assert_running();
    let id = scheduler.process.id();
    SchedulerFigures { cpu_seconds: cpu_seconds(id), peak_mebibytes: peak_mebibytes(id), events }
}
