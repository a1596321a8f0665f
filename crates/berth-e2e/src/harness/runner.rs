//! Runs the tests. Unlike the built-in runner, it can stop the shared control planes at the end, and
//! can report a test as ignored once it turns out to need a program that is not installed.

use std::{
    cell::RefCell,
    panic,
    process::ExitCode,
    sync::atomic::{AtomicUsize, Ordering},
};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use super::{binary::berth_binary, control_plane::ControlPlane, programs::Missing};

/// Each thread needs a control plane of its own.
const MAX_THREADS: usize = 4;

pub struct Test {
    pub path: &'static str,
    pub body: fn(),
}

struct Ignored(String);

/// Ends the running test as ignored, in CI too. Use it when installing programs would not help.
pub fn ignore(reason: String) -> ! {
    panic::resume_unwind(Box::new(Ignored(reason)))
}

/// Lists a file's tests. One that is left out is dead code, which the compiler reports.
#[macro_export]
macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        pub const TESTS: &[Test] =
            &[$(Test { path: concat!(module_path!(), "::", stringify!($name)), body: $name }),*];
    };
}

thread_local! {
    static REPORT: RefCell<Option<String>> = const { RefCell::new(None) };
}
static LEFT_OUT: AtomicUsize = AtomicUsize::new(0);

/// Adds to what is shown if the running test fails.
pub fn report(text: &str) {
    REPORT.with_borrow_mut(|report| match report {
        Some(report) => *report += &format!("{text}\n"),
        None => eprintln!("{text}"),
    });
}

/// A number from the environment, such as the size of a longer run.
pub fn setting(name: &str) -> Option<usize> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

pub fn run(files: &[&'static [Test]]) -> ExitCode {
    let mut arguments = Arguments::from_args();
    if !arguments.list {
        // A build error should end the run once, and not fail every test.
        berth_binary();
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // A test waits for a good part of its time, so one more thread than cores still leaves each enough.
    arguments.test_threads.get_or_insert(MAX_THREADS.min(cores + 1));
    panic::set_hook(Box::new(|panic| report(&panic.to_string())));

    let trials = files
        .iter()
        .copied()
        .flatten()
        .map(|test| Trial::ignorable_test(test.path.trim_start_matches("e2e::"), || run_one(test.body)));
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    ControlPlane::stop_idle();

    let left_out = LEFT_OUT.load(Ordering::Relaxed);
    if left_out > 0 {
        eprintln!(
            "Left out {left_out} end-to-end tests that need Kubernetes programs. Run tests/run with micromamba \
             or conda installed, or set KUBEBUILDER_ASSETS to a folder that holds etcd, kube-apiserver, \
             kube-scheduler and kube-controller-manager.\n"
        );
    }
    conclusion.exit_code()
}

fn run_one(body: fn()) -> Result<Completion, Failed> {
    REPORT.set(Some(String::new()));
    let outcome = panic::catch_unwind(body);
    let report = REPORT.take().unwrap_or_default();
    let Err(cause) = outcome else { return Ok(Completion::Completed) };
    if let Some(Ignored(reason)) = cause.downcast_ref() {
        return Ok(Completion::ignored_with(reason));
    }
    let Some(Missing(program)) = cause.downcast_ref() else { return Err(report.into()) };

    LEFT_OUT.fetch_add(1, Ordering::Relaxed);
    let reason = format!("{program} is not installed");
    if std::env::var_os("CI").is_some_and(|ci| !ci.is_empty()) {
        return Err(format!("{reason}, and CI may leave nothing out").into());
    }
    Ok(Completion::ignored_with(reason))
}
