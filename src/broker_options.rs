//! Which broker an owner's command talks to, as whom, and about which deployment.

use std::path::{Path, PathBuf};

use strongroom_client::owner::Client;
use strongroom_image::Manifest;
use strongroom_local::files;
use strongroom_project::project::{Project, Role};
use strongroom_project::stack::Running;
use strongroom_protocol::{Check, Failure, PublicKey, SigningKey};

use crate::cli::Global;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "The broker")]
pub(crate) struct BrokerOptions {
    /// Its owner port; with several, the first that answers [default: the stack that `up` runs]
    #[arg(long, env = "STRONGROOM_BROKER", value_name = "HOST:PORT", value_delimiter = ',')]
    broker: Vec<String>,
    /// Your private key, from `keygen`
    #[arg(long, env = "STRONGROOM_OWNER_KEY", value_name = "FILE")]
    key: Option<PathBuf>,
    /// Its public key, as a file or `ed25519:…`. May be repeated [default: the manifest's]
    #[arg(long, env = "STRONGROOM_BROKER_KEY", value_name = "KEY", value_delimiter = ',')]
    broker_key: Vec<String>,
}

pub(crate) struct Target {
    addresses: Vec<String>,
    owner: SigningKey,
    pub(crate) keys: Vec<PublicKey>,
    /// What the stack that `up` runs was launched from, if that is the target.
    pub(crate) running_build: Option<PathBuf>,
}

impl BrokerOptions {
    /// For a command that is an owner's only with some flag, and so must not have these set by the environment otherwise.
    pub(crate) fn from_flags(broker: Vec<String>, key: Option<PathBuf>, broker_key: Vec<String>) -> Self {
        let or_variable = |given: Vec<String>, name| match std::env::var(name) {
            Ok(listed) if given.is_empty() && !listed.is_empty() => listed.split(',').map(String::from).collect(),
            _ => given,
        };
        Self {
            broker: or_variable(broker, "STRONGROOM_BROKER"),
            key: key.or_else(|| std::env::var_os("STRONGROOM_OWNER_KEY").map(PathBuf::from)),
            broker_key: or_variable(broker_key, "STRONGROOM_BROKER_KEY"),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.broker.is_empty()
    }

    /// With `--broker-key` the manifest is not read, so that a broken one cannot stand in the way of a revocation.
    pub(crate) fn broker_keys(&self, global: &Global) -> Result<Vec<PublicKey>, Failure> {
        if !self.broker_key.is_empty() {
            return self.broker_key.iter().map(|given| files::public_key_at(given, Path::new(""))).collect();
        }
        let unknown = || {
            Failure::usage(
                Check::Usage,
                "the broker's public key is needed: give --broker-key, or a manifest with [broker] keys",
            )
        };
        if !global.manifest.exists() {
            return Err(unknown());
        }
        let project = Project::open(&global.manifest)?;
        let mut keys = project.manifest.broker.keys.clone();
        if self.is_local() && project.local_key_path(Role::Broker).exists() {
            keys.push(project.local_key(Role::Broker)?.public());
        }
        Some(keys).filter(|keys| !keys.is_empty()).ok_or_else(unknown)
    }

    pub(crate) fn target(&self, global: &Global) -> Result<Target, Failure> {
        let given = self.key.as_deref().map(files::read_signing_key).transpose()?;
        let (addresses, owner, build) = if self.is_local() {
            let none = || {
                Failure::unavailable(
                    Check::Broker,
                    "no stack is running here; start one with `strongroom up`, or give --broker",
                )
            };
            let project = global.manifest.exists().then(|| Project::open(&global.manifest)).ok_or_else(none)??;
            let Running { owner_address, build, .. } = Running::find(&project)?.ok_or_else(none)?;
            let owner = given.map_or_else(|| project.local_key(Role::Owner), Ok)?;
            (vec![owner_address.to_string()], owner, Some(project.state.join(build)))
        } else {
            let missing = || {
                Failure::usage(Check::Usage, "--broker needs your private key: give --key, or set STRONGROOM_OWNER_KEY")
            };
            (self.broker.clone(), given.ok_or_else(missing)?, None)
        };
        Ok(Target { addresses, owner, running_build: build, keys: self.broker_keys(global)? })
    }

    pub(crate) async fn connect(&self, global: &Global) -> Result<Client, Failure> {
        self.target(global)?.connect().await
    }
}

impl Target {
    pub(crate) async fn connect(&self) -> Result<Client, Failure> {
        let (last, earlier) = self.addresses.split_last().expect("a target has an address");
        for address in earlier {
            match Client::connect(address, &self.owner, self.keys.clone()).await {
                Ok(client) => return Ok(client),
                Err(failure) => tracing::warn!("{failure}"),
            }
        }
        Client::connect(last, &self.owner, self.keys.clone()).await
    }
}

/// The deployment that is named, or else the manifest's, or else all of this owner's.
pub(crate) async fn deployments(
    named: Option<String>,
    global: &Global,
    client: &mut Client,
) -> Result<Vec<String>, Failure> {
    Ok(match named {
        Some(name) => vec![name],
        None if global.manifest.exists() => vec![Manifest::read(&global.manifest)?.name],
        None => client.list().await?.into_keys().collect(),
    })
}

/// For a command that changes one deployment.
pub(crate) async fn one_deployment(
    named: Option<String>,
    global: &Global,
    client: &mut Client,
) -> Result<String, Failure> {
    let [deployment] = <[_; 1]>::try_from(deployments(named, global, client).await?).map_err(|all| {
        Failure::usage(Check::Usage, format!("say which deployment with --deployment; yours are: {}", all.join(", ")))
    })?;
    Ok(deployment)
}
