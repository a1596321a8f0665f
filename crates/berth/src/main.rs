//! berth's command line.
//!
//! [`commands`] has a module for each subcommand. The other modules hold what several of them share.

mod commands;
mod config;
mod exit;
#[cfg(test)]
mod fuzz;
mod input;
mod invocation;
mod output;
mod server;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{commands::*, exit::Exit, output::terminal};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Status(status::Args),
    Explain(explain::Args),
    Requests(requests::Args),
    Simulate(simulate::Args),
    Replay(replay::Args),
    Snapshot(snapshot::Args),
    Webhook(webhook::Args),
    Cycle(cycle::Args),
    Gateway(gateway::Args),
    Scale(scale::Args),
    Convert(convert::Args),
    Completion(invocation::Completion),
}

fn main() -> ExitCode {
    let arguments = invocation::subcommand_first(std::env::args_os().collect());
    let matches = Cli::command().bin_name(invocation::name(&arguments)).get_matches_from(arguments);
    let result = match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command {
        Command::Run(args) => run::run(args),
        Command::Status(args) => status::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Requests(args) => requests::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Snapshot(args) => snapshot::run(args),
        Command::Webhook(args) => webhook::run(args),
        Command::Cycle(args) => cycle::run(args),
        Command::Gateway(args) => gateway::run(args),
        Command::Scale(args) => scale::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Completion(args) => invocation::print_completion(args, Cli::command()),
    };
    let exit = result.unwrap_or_else(|error| {
        terminal::complain(&format_args!("{error:#}"));
        Exit::of(&error)
    });
    ExitCode::from(exit as u8)
}
