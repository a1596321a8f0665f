//! A cluster as `explain` and `status` see it: from files, live, or as much of it as a tenant may read.

use std::path::PathBuf;

use anyhow::Result;
use berth_core::Config;
use berth_objects::manifest::{Input, Keep, Problem};
use berth_sim::cluster::Cluster;

use super::{
    files,
    source::{self, Forbidden, Source},
};
use crate::{config, exit::Exit, output::terminal};

/// Where the objects and the configuration come from.
#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Read dumps or manifests instead of a cluster: files, folders, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE", num_args = 1..,
          conflicts_with_all = ["kubeconfig", "context", "scheduler_namespace"])]
    pub files: Vec<PathBuf>,

    #[command(flatten)]
    cluster: source::Flags,

    #[command(flatten)]
    config: config::Flags,
}

pub struct View {
    pub input: Input,
    /// `None` for files.
    pub source: Option<Source>,
    /// Set if the input is only the pods of one namespace.
    pub restriction: Option<Restriction>,
}

pub struct Restriction {
    pub namespace: String,
    /// The resource that may not be listed across the cluster.
    pub forbidden: String,
}

impl View {
    /// A tenant gets the pods of the `namespace`, or else of the context's.
    pub fn read(flags: &Flags, namespace: Option<&str>) -> Result<Self> {
        if !flags.files.is_empty() {
            let input = files::read(&flags.files, Keep::Slim);
            input.unexpanded.iter().for_each(terminal::warn);
            return Ok(Self { input, source: None, restriction: None });
        }
        let source = Source::connect(&flags.cluster.kubeconfig)?;
        let (input, restriction) = match source.cluster(&[]).map_err(anyhow::Error::downcast) {
            Ok(input) => (input, None),
            Err(Ok(Forbidden(forbidden))) => {
                let namespace = namespace.unwrap_or(source.namespace()).to_owned();
                (source.pods_of(&namespace)?, Some(Restriction { namespace, forbidden }))
            }
            Err(Err(error)) => return Err(error),
        };
        Ok(Self { input, source: Some(source), restriction })
    }

    /// That of the running scheduler, if there is one and no file is named.
    pub fn config(&self, flags: &Flags, preferred: &str) -> Result<Config> {
        let namespace = flags.cluster.scheduler_namespace.as_deref();
        match self.source.as_ref().filter(|_| self.restriction.is_none()) {
            Some(live) => flags.config.load_over(|| live.running_configs(namespace), preferred),
            None => flags.config.load(),
        }
    }

    /// Stores the objects, and tells the user what is wrong with them. No engine has seen them yet.
    pub fn load(&mut self) -> (Cluster, Vec<Problem>) {
        let (cluster, problems) = Cluster::load(Config::default(), std::mem::take(&mut self.input));
        for problem in &problems {
            if problem.object.is_some() { terminal::warn(problem) } else { terminal::complain(problem) }
        }
        (cluster, problems)
    }
}

/// One bad object is no reason to fail. With a whole file missing, the answer may be about another cluster.
pub fn exit(problems: &[Problem]) -> Exit {
    if problems.iter().any(|problem| problem.object.is_none()) { Exit::BadInput } else { Exit::Success }
}
