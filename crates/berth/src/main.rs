//! berth's command line.

mod config;
mod kubeconfig;
mod logging;
mod requests;
mod run;
mod serving;
mod simulate;
mod terminal;
mod webhook;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The exit status for bad usage or input.
const BAD_INPUT: u8 = 2;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Requests(requests::Args),
    Simulate(simulate::Args),
    Webhook(webhook::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(args) => run::run(args),
        Command::Requests(args) => requests::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Webhook(args) => webhook::run(args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(BAD_INPUT)
    })
}
