//! `broker.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use strongroom_attestation::Policy;
use strongroom_attestation::snp::Roots;
use strongroom_broker::kds::{self, KeyService};
use strongroom_broker::minting::{Issuer, Minting};
use strongroom_broker::store::{Location, PostgresAddress, StorageKey, StorageKeys, StoreSettings};
use strongroom_broker::{Addresses, Identity, LeastPolicy, Limits, Owner, Settings, Trust};
use strongroom_local::files;
use strongroom_project::owner::secrets;
use strongroom_project::stack::minting::read_issuer_key;
use strongroom_protocol::{Check, Failure};
use zeroize::Zeroizing;

use super::minting::{FederationEntry, MintingEntry};
use super::owners::OwnerEntry;
use super::webhooks::WebhooksEntry;

pub(super) const VERSION: u32 = 1;
const MAX_FILE_BYTES: usize = 1 << 20;
/// An enclave waits 20 s for its verdict, and asks again.
const KEY_SERVICE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Config {
    #[serde(skip)]
    path: PathBuf,
    #[serde(rename = "version")]
    _version: u32,
    kind: Kind,
    emulated_root: Option<PathBuf>,
    key: PathBuf,
    #[serde(default)]
    other_keys: Vec<String>,
    listen: Listen,
    store: Store,
    owners: BTreeMap<String, OwnerEntry>,
    policy: Option<Policy>,
    #[serde(default)]
    waivers: WaiversEntry,
    #[serde(default)]
    key_service: KeyServiceEntry,
    #[serde(default)]
    limits: LimitsEntry,
    #[serde(default)]
    minting: MintingEntry,
    federation: Option<FederationEntry>,
    #[serde(default)]
    webhooks: WebhooksEntry,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Production,
    Emulated,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listen {
    admission: SocketAddr,
    owner: SocketAddr,
    operations: Option<SocketAddr>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Store {
    url: String,
    keys: Vec<PathBuf>,
    password_file: Option<PathBuf>,
    ca: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct WaiversEntry {
    forbidden: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct KeyServiceEntry {
    url: Option<String>,
    cache: Option<PathBuf>,
    offline: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct LimitsEntry {
    enclaves: Option<NonZeroU32>,
    unproven_connections: Option<NonZeroU32>,
    attestation_time: Option<String>,
}

impl Config {
    pub(super) fn read(path: &Path) -> Result<Self, Failure> {
        if !path.exists() {
            return Err(files::unreadable(path, "it does not exist; run `strongroom broker init`, or give --config"));
        }
        Ok(Self { path: path.into(), ..files::read_versioned_toml(path, VERSION)? })
    }

    fn error(&self, message: impl std::fmt::Display) -> Failure {
        Failure::usage(Check::Config, format!("{}: {message}", self.path.display()))
    }

    fn beside(&self, path: impl AsRef<Path>) -> PathBuf {
        self.path.parent().unwrap_or(Path::new(".")).join(path)
    }

    pub(super) fn is_emulated(&self) -> bool {
        self.kind == Kind::Emulated
    }

    pub(super) fn settings(&self) -> Result<Settings, Failure> {
        let Listen { admission, owner, operations } = self.listen;
        let addresses = Addresses { admission, owner, operations };
        Ok(Settings {
            trust: self.trust()?,
            identity: self.identity()?,
            store: self.store()?,
            local_logins: None,
            local_volumes: None,
            addresses,
            limits: self.limits()?,
        })
    }

    pub(super) fn identity(&self) -> Result<Identity, Failure> {
        let public = |given: &String| files::public_key_at(given, &self.beside(""));
        let mut owners = BTreeMap::<String, Owner>::new();
        for (name, entry) in &self.owners {
            let key = public(&entry.key)?;
            if let Some((twin, _)) = owners.iter().find(|(_, owner)| owner.key == key) {
                return Err(self.error(format!("owners `{twin}` and `{name}` have the same key; give each its own")));
            }
            let access = entry.access().map_err(|cause| self.error(format!("owner `{name}` {cause}")))?;
            owners.insert(name.clone(), Owner { key, access });
        }
        if owners.is_empty() {
            return Err(self.error("[owners] is empty, so nobody could push or revoke; add one"));
        }
        let other_keys = self.other_keys.iter().map(public).collect::<Result<_, _>>()?;
        let reach =
            self.minting.reach(self.is_emulated()).map_err(|cause| self.error(format!("[minting]: {cause}")))?;
        let minting = Minting { reach, issuer: self.issuer()? }.into();
        let least_policy = LeastPolicy::new(self.policy.clone(), self.waivers.forbidden.clone());
        let least_policy = least_policy.map_err(|cause| self.error(cause))?.into();
        let key = files::read_signing_key(&self.beside(&self.key))?;
        let webhooks = self.webhooks.read(&self.beside("")).map_err(|cause| self.error(cause))?;
        Ok(Identity { key, other_keys, owners, minting, least_policy, webhooks })
    }

    pub(super) fn issuer(&self) -> Result<Option<Issuer>, Failure> {
        let Some(FederationEntry { issuer, keys }) = &self.federation else { return Ok(None) };
        let keys = keys.iter().map(|path| read_issuer_key(&self.beside(path))).collect::<Result<_, _>>()?;
        Issuer::new(issuer, keys, self.is_emulated())
            .map(Some)
            .map_err(|cause| self.error(format!("[federation]: {cause}")))
    }

    pub(super) fn store(&self) -> Result<StoreSettings, Failure> {
        let mut keys = self.store.keys.iter().map(|path| {
            let path = self.beside(path);
            StorageKey::from_file_bytes(&Zeroizing::new(files::read(&path, MAX_FILE_BYTES)?)).ok_or_else(|| {
                files::unreadable(&path, "a storage key is 64 hex digits, as `openssl rand -hex 32` prints")
            })
        });
        let current = keys.next().ok_or_else(|| self.error("[store] keys needs at least one storage key"))??;
        let keys = StorageKeys { current, others: keys.collect::<Result<_, _>>()? };
        let location = match self.store.url.split_once(':') {
            Some(("sqlite", path)) if !path.is_empty() => Location::Sqlite(self.beside(path)),
            Some(("postgres" | "postgresql", _)) => {
                Location::Postgres { address: Box::new(self.postgres()?), witness: self.path.with_extension("witness") }
            }
            _ => return Err(self.error("[store] url is `sqlite:FILE` or `postgres://USER@HOST/DATABASE`")),
        };
        Ok(StoreSettings { location, keys })
    }

    /// As [`Self::store`], for a command that may make the store's files.
    pub(super) fn store_to_fill(&self) -> Result<StoreSettings, Failure> {
        let settings = self.store()?;
        let ignored = settings.location.files().iter().try_for_each(|path| files::keep_out_of_git(path));
        // With PostgreSQL nothing private is written, and the folder may be read-only.
        if matches!(settings.location, Location::Sqlite(_)) {
            ignored?;
        }
        Ok(settings)
    }

    fn postgres(&self) -> Result<PostgresAddress, Failure> {
        let Store { url, password_file, ca, .. } = &self.store;
        let password = password_file.as_ref().map(|path| secrets::from_file(&self.beside(path))).transpose()?;
        let mut roots = Vec::new();
        if let Some(path) = ca.as_ref().map(|path| self.beside(path)) {
            let file = files::read(&path, MAX_FILE_BYTES)?;
            roots.extend(CertificateDer::pem_slice_iter(files::without_bom(&file)).flatten());
            if roots.is_empty() {
                return Err(files::unreadable(&path, "it holds no PEM certificate"));
            }
        }
        PostgresAddress::new(url, password.as_ref(), roots).map_err(|error| self.error(error))
    }

    fn trust(&self) -> Result<Trust, Failure> {
        let roots = match (self.kind, &self.emulated_root) {
            (Kind::Production, None) => Roots::amd(),
            (Kind::Production, Some(_)) => {
                return Err(self.error("a production broker trusts only AMD; remove `emulated_root`"));
            }
            (Kind::Emulated, None) => return Err(self.error("an emulated broker needs `emulated_root`")),
            (Kind::Emulated, Some(path)) => {
                let path = self.beside(path);
                Roots::emulated(&files::read(&path, MAX_FILE_BYTES)?)
                    .map_err(|error| files::unreadable(&path, error))?
            }
        };
        let KeyServiceEntry { url, cache, offline } = &self.key_service;
        // AMD knows nothing of emulated chips.
        let url = url.clone().or_else(|| (!self.is_emulated()).then(|| kds::AMD_URL.into())).filter(|_| !offline);
        let cache = cache.as_ref().map(|folder| self.beside(folder));
        let wanted = url.is_some() || cache.is_some();
        let settings = kds::Settings { url, cache, patience: KEY_SERVICE_TIMEOUT };
        let key_service = wanted.then(|| KeyService::new(settings, roots.clone())).transpose();
        Ok(Trust::new(roots, key_service.map_err(|error| self.error(format!("[key_service]: {error}")))?))
    }

    fn limits(&self) -> Result<Limits, Failure> {
        let (given, usual) = (&self.limits, Limits::default());
        let count = |given: Option<NonZeroU32>, usual| given.map_or(usual, |count| count.get() as usize);
        let attestation_time = match &given.attestation_time {
            None => usual.attestation_time,
            Some(text) => humantime::parse_duration(text)
                .ok()
                .filter(|time| (Duration::from_millis(100)..=Duration::from_secs(600)).contains(time))
                .ok_or_else(|| self.error("[limits] attestation_time is from \"100ms\" to \"10m\", with its unit"))?,
        };
        let (enclaves, unproven) =
            (count(given.enclaves, usual.enclaves), count(given.unproven_connections, usual.unproven));
        Ok(Limits { enclaves, unproven, attestation_time })
    }
}
