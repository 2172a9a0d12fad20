//! `strongroom broker`: the commands that run where the broker does.

mod config;
mod federation;
mod init;
mod minting;
mod owners;
mod serve;
mod store;
mod webhooks;

use std::path::PathBuf;

use crate::cli::{Global, block_on};
use crate::outcome::CommandResult;

const EXAMPLES: &str = "\
Examples:
  strongroom broker init --owner keys/owner.pub
  strongroom broker serve
  strongroom broker backup broker-backup.jsonl";

/// Make, run, back up and restore a broker
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The broker's configuration; paths in it are taken from its folder
    #[arg(
        long,
        global = true,
        env = "STRONGROOM_BROKER_CONFIG",
        value_name = "FILE",
        default_value = "broker/broker.toml"
    )]
    config: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Init(init::Args),
    /// Make an empty store, where `init` could not. One that exists is left as it is
    #[command(after_help = "Example:\n  strongroom broker create-store --config /etc/strongroom/broker.toml")]
    CreateStore,
    /// Run the broker. SIGHUP reads its keys, its owners, its policy, its webhooks and what it may mint again, and SIGTERM stops it
    #[command(after_help = "Example:\n  strongroom broker serve --config /etc/strongroom/broker.toml")]
    Serve,
    /// Write a snapshot of the store, while brokers go on serving
    #[command(after_help = "Example:\n  strongroom broker backup broker-backup.jsonl")]
    Backup {
        /// The file to make. Secrets stay encrypted in it, so keep the storage key too, and elsewhere
        file: PathBuf,
    },
    /// Fill an empty store, of either kind, from a backup. It releases nothing until owners run `resume`
    #[command(after_help = "Example:\n  strongroom broker restore broker-backup.jsonl")]
    Restore {
        /// What `backup` wrote
        file: PathBuf,
    },
    /// Release nothing until owners run `resume`: for a store that you put back from a dump or a snapshot
    #[command(after_help = "Example:\n  strongroom broker hold")]
    Hold,
    /// Make a key for [federation], of this broker's kind
    #[command(after_help = "Example:\n  strongroom broker keygen broker/federation.key")]
    Keygen {
        /// The file to make
        file: PathBuf,
    },
    /// Write the two files of OpenID discovery, by which a cloud checks this broker's federated tokens
    #[command(after_help = "Example:\n  strongroom broker discovery public/")]
    Discovery {
        /// The folder to serve at the issuer's URL
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Those of the stack that `call` and `up` start for the manifest
        #[arg(long)]
        local: bool,
    },
}

impl Args {
    pub(crate) fn serves(&self) -> bool {
        matches!(self.action, Action::Serve)
    }
}

pub(crate) fn run(Args { config, action }: Args, global: &Global) -> CommandResult {
    match action {
        Action::Init(args) => init::run(args, &config),
        Action::CreateStore => store::create(&config),
        Action::Serve => block_on(serve::run(&config, global.json)),
        Action::Backup { file } => store::backup(&config, &file),
        Action::Restore { file } => store::restore(&config, &file),
        Action::Hold => store::hold(&config),
        Action::Keygen { file } => federation::keygen(&config, &file),
        Action::Discovery { folder, local } => federation::discovery(&config, &folder, local, global),
    }
}
