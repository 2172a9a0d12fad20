use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::json;
use strongroom_attestation::snp::Roots;
use strongroom_broker::minting::{Issuer, IssuerKey};
use strongroom_broker::store::{self, Location, PostgresAddress, StorageKey, StoreError};
use strongroom_local::{files, note};
use strongroom_protocol::{Check, Failure, PublicKey, SigningKey};
use zeroize::Zeroizing;

use super::config::{self, Config};
use crate::outcome::{CommandResult, Outcome};

const EXAMPLES: &str = "\
Examples:
  strongroom broker init --owner keys/owner.pub
  strongroom broker init --owner keys/owner.pub --store postgres://strongroom@db.internal/strongroom
  strongroom broker init --owner keys/owner.pub --emulated    # for trying the flow without hardware";

const KEY: &str = "broker.key";
const PUBLIC_KEY: &str = "broker.pub";
const STORAGE_KEY: &str = "storage.key";
const FEDERATION_KEY: &str = "federation.key";
const ROOT: &str = "emulated-root.pem";

/// Write a new broker's configuration and keys, and make its store
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// An owner's public key, from `keygen`; the file's name becomes the owner's. May be repeated
    #[arg(long, value_name = "FILE", required = true)]
    owner: Vec<PathBuf>,
    /// Trust this machine's emulator in place of AMD. A broker never changes its kind
    #[arg(long)]
    emulated: bool,
    /// Trust the emulator that has this root certificate
    #[arg(long, value_name = "FILE")]
    emulated_root: Option<PathBuf>,
    /// `sqlite:FILE`, or `postgres://…` for several brokers
    #[arg(long, value_name = "URL", default_value = "sqlite:broker.db")]
    store: String,
    /// Issue federated tokens as this https:// URL, at which you will serve what `broker discovery` writes
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// Where enclaves connect [default: 0.0.0.0:7440, or loopback if emulated]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Where owners connect
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7441")]
    listen_owner: SocketAddr,
    /// Where probes, metrics and the public keys are served over HTTP
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7442")]
    listen_operations: SocketAddr,
}

pub(super) fn run(args: Args, path: &Path) -> CommandResult {
    let beside = |name| path.with_file_name(name);
    let (owners, root) = (owners(&args.owner)?, emulated_root(&args)?);
    if !args.store.starts_with("sqlite:") {
        PostgresAddress::new(&args.store, None, Vec::new())?;
    }
    let exists = |taken: &Path| {
        let remedy = "a broker is never overwritten; give --config a path in another folder";
        Failure::usage(Check::Exists, format!("{} exists, and {remedy}", taken.display()))
    };
    let federation_key = args.issuer.as_deref().map(|url| federation_key(url, root.is_some())).transpose()?;
    let keys = [KEY, PUBLIC_KEY, STORAGE_KEY].into_iter().chain(federation_key.as_ref().map(|_| FEDERATION_KEY));
    if let Some(taken) = &[path.into()].into_iter().chain(keys.map(beside)).find(|path| path.exists()) {
        return Err(exists(taken));
    }
    let create_private =
        |path: &Path, bytes: &[u8]| files::create_private(path, bytes)?.then_some(()).ok_or_else(|| exists(path));
    let key = SigningKey::generate();
    create_private(&beside(KEY), key.expose_pem().as_bytes())?;
    files::replace(&beside(PUBLIC_KEY), key.public().to_pem().as_bytes(), 0o644)?;
    create_private(&beside(STORAGE_KEY), StorageKey::generate().expose_hex().as_bytes())?;
    federation_key.map(|key| create_private(&beside(FEDERATION_KEY), key.as_bytes())).transpose()?;
    root.as_ref().map(|root| files::replace(&beside(ROOT), root, 0o644)).transpose()?;
    let listen = args.listen.unwrap_or((if root.is_some() { [127, 0, 0, 1] } else { [0; 4] }, 7440).into());
    // The store's URL may hold a password.
    create_private(path, configuration(&args, listen, root.is_some(), &owners).as_bytes())?;
    let has_store = create_store(path, root.is_some())?;

    let (kind, key, port) = (if root.is_some() { "emulated" } else { "production" }, key.public(), listen.port());
    let host = if listen.ip().is_unspecified() { format!("BROKER-HOST:{port}") } else { listen.to_string() };
    let text = format!(
        "made a broker ({kind}) in {}\nKeep a copy of {}: without it no backup can be opened.\n\n\
         In each project's strongroom.toml:\n\n[broker]\nurls = [\"{host}\"]\nkeys = [\"{key}\"]",
        path.display(),
        beside(STORAGE_KEY).display(),
    );
    Ok(Outcome::text(text)
        .with_json(json!({ "config": path.display().to_string(), "kind": kind, "key": key, "store": has_store })))
}

/// Made before any file is, so that an issuer which cannot be used leaves nothing behind.
fn federation_key(url: &str, emulated: bool) -> Result<Zeroizing<String>, Failure> {
    let pem = IssuerKey::generate_pem(emulated);
    let key = IssuerKey::from_file_bytes(pem.as_bytes()).expect("a new key can be read");
    Issuer::new(url, vec![key], emulated)
        .map_err(|cause| Failure::usage(Check::Usage, format!("--issuer: {cause}")))?;
    Ok(pem)
}

/// PostgreSQL may need a password or a CA that is not configured yet, or be out of this machine's reach.
fn create_store(config: &Path, emulated: bool) -> Result<bool, Failure> {
    let settings = Config::read(config)?.store_to_fill()?;
    let is_postgres = matches!(settings.location, Location::Postgres { .. });
    match store::create(settings, emulated) {
        Err(error @ StoreError::Unavailable(_)) if is_postgres => {
            let remedy = "complete [store] in the configuration, then run `strongroom broker create-store`";
            note(format_args!("warning: {error}\nThe store is not made yet: {remedy}."));
            Ok(false)
        }
        made => Ok(made.map(super::store::warn_of_loss).map(|()| true)?),
    }
}

fn owners(paths: &[PathBuf]) -> Result<BTreeMap<String, PublicKey>, Failure> {
    let mut owners = BTreeMap::new();
    for path in paths {
        let (name, key) = (path.file_stem().unwrap_or_default().to_string_lossy(), files::read_public_key(path)?);
        if owners.values().any(|other| *other == key) || owners.insert(name.into_owned(), key).is_some() {
            return Err(files::unreadable(path, "an earlier --owner has the same key or file name"));
        }
    }
    Ok(owners)
}

fn emulated_root(args: &Args) -> Result<Option<Vec<u8>>, Failure> {
    let path = match &args.emulated_root {
        Some(path) => path.clone(),
        None if args.emulated => strongroom_emulator::root_certificate()?,
        None => return Ok(None),
    };
    let root = files::read(&path, 1 << 20)?;
    Roots::emulated(&root).map_err(|error| files::unreadable(&path, error))?;
    Ok(Some(root))
}

fn configuration(args: &Args, listen: SocketAddr, emulated: bool, owners: &BTreeMap<String, PublicKey>) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let (version, store, owner, operations) =
        (config::VERSION, quoted(&args.store), args.listen_owner, args.listen_operations);
    let (kind, key_service) = match emulated {
        true => (format!("kind = \"emulated\"\nemulated_root = \"{ROOT}\""), ""),
        false => ("kind = \"production\"".into(), "\n[key_service]\ncache = \"certificates\"\n"),
    };
    let owners =
        String::from_iter(owners.iter().map(|(name, key)| format!("\n[owners.{}]\nkey = \"{key}\"\n", quoted(name))));
    let federation = |url: &str| format!("\n[federation]\nissuer = {}\nkeys = [\"{FEDERATION_KEY}\"]\n", quoted(url));
    let federation = args.issuer.as_deref().map(federation).unwrap_or_default();
    format!(
        "version = {version}\n{kind}\nkey = \"{KEY}\"\nother_keys = []\n\n\
         [listen]\nadmission = \"{listen}\"\nowner = \"{owner}\"\noperations = \"{operations}\"\n\n\
         [store]\nurl = {store}\nkeys = [\"{STORAGE_KEY}\"]\n{key_service}{federation}{owners}"
    )
}
