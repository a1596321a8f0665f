//! `berth requests`: Autopilot's request rules on manifests.

mod report;
mod table;
mod templates;

use std::path::PathBuf;

use berth_core::config::RequestRules;
use berth_objects::manifest::{Keep, Packed};
use berth_requests::{BUILTIN, Rules};
use serde::Serialize;

use self::report::{Outcome, Report};
use crate::{config::RulesFlags, exit::Exit, input::files, output::terminal};

const EXAMPLES: &str = "Examples:
  berth requests manifests/examples/requests.yaml
  helm template ./chart | berth requests - -o yaml > adjusted.yaml
  berth requests --print-rules > rules.yaml

Exit status: 0 nothing is refused, 1 a workload is refused, 2 bad input.";

/// Show what GKE Autopilot's request rules would do to manifests
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Manifests: files, folders, or - for standard input
    #[arg(required_unless_present = "print_rules", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// What to print
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    rules: RulesFlags,

    /// Print the rules file, and do nothing else
    #[arg(long, conflicts_with = "files")]
    print_rules: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    /// A table of the changes
    Text,
    /// The adjusted manifests
    Yaml,
    /// The adjusted manifests as a List, with the changes under "report"
    Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<'a> {
    api_version: &'a str,
    items: &'a [Packed],
    kind: &'a str,
    report: &'a Report,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let mut settings = RequestRules::default();
    args.rules.apply([&mut settings])?;
    let text = settings.tables.as_deref().unwrap_or(BUILTIN);
    if args.print_rules {
        terminal::print(|out| out.write_all(text.as_bytes()))?;
        return Ok(Exit::Success);
    }

    let rules = Rules::parse(text)?;
    let (objects, report) = Report::adjust(&rules, settings.bursting, files::read(&args.files, Keep::Whole));
    report.problems.iter().for_each(terminal::complain);
    if args.output != Output::Text {
        for outcome @ Outcome { file, refusals, not_judged, .. } in &report.workloads {
            for message in refusals {
                terminal::complain(&format_args!("{file}: {}: refused: {message}", outcome.title()));
            }
            if let Some(why) = not_judged {
                terminal::warn(&format_args!("{file}: {}: not judged: {why}", outcome.title()));
            }
        }
    }
    terminal::print(|out| match args.output {
        Output::Text if objects.is_empty() => Ok(()),
        Output::Text => table::write(out, &report),
        Output::Yaml => objects.iter().try_for_each(|object| terminal::write_yaml(out, object)),
        Output::Json => {
            let list = List { api_version: "v1", items: &objects, kind: "List", report: &report };
            terminal::write_json(out, &list)
        }
    })?;
    // Empty input is an error, since it may come from a command that failed earlier in a pipe.
    anyhow::ensure!(!objects.is_empty(), "found no Kubernetes objects");
    let is_refused = report.summary.refused > 0;
    Ok(if report.problems.is_empty() { Exit::failure_if(is_refused) } else { Exit::BadInput })
}
