//! Gathers a report's certificates from files and, only when asked, from AMD's key service.

use std::path::{Path, PathBuf};
use std::time::Duration;

use strongroom_attestation::InputError;
use strongroom_attestation::snp::{Certificates, Report, Roots, Signer};
use strongroom_broker::kds::{AMD_URL, KeyService, Settings};
use strongroom_local::user_cache;
use strongroom_protocol::{Check, Failure};

use super::input;

const FETCH_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
#[command(next_help_heading = "Certificates")]
pub(super) struct Sources {
    /// The VCEK or VLEK that signed the report, or the host's certificate table
    #[arg(long, value_name = "FILE", required_unless_present_any = ["fetch", "offline"])]
    vek: Option<PathBuf>,
    /// Its intermediate and root, in either order. A VLEK needs them. They never add trust
    #[arg(long, value_name = "FILE")]
    chain: Vec<PathBuf>,
    /// AMD's revocation list for the product
    #[arg(long, value_name = "FILE")]
    crl: Option<PathBuf>,
    /// Get missing certificates and the revocation list from the cache or AMD's key service
    #[arg(long)]
    fetch: bool,
    /// Get them from the cache alone; `verify import` fills it
    #[arg(long)]
    offline: bool,
    /// The key service, or a mirror of it
    #[arg(long, value_name = "URL", env = "STRONGROOM_KDS_URL", default_value = AMD_URL)]
    kds_url: url::Url,
    #[command(flatten)]
    cache: CacheFolder,
}

#[derive(clap::Args)]
pub(super) struct CacheFolder {
    /// The certificate cache [default: ~/.cache/strongroom/kds]
    #[arg(long, value_name = "DIR", env = "STRONGROOM_KDS_CACHE")]
    kds_cache: Option<PathBuf>,
}

impl CacheFolder {
    pub(super) fn open(&self, url: Option<String>, roots: Roots) -> Result<KeyService, Failure> {
        let cache = self.kds_cache.clone().or_else(|| user_cache("kds").ok());
        Ok(KeyService::new(Settings { url, cache, patience: FETCH_TIMEOUT }, roots)?)
    }
}

impl Sources {
    pub(super) fn gather(&self, report: &Report, roots: &Roots) -> Result<Certificates, Failure> {
        let has_key = |file: &Certificates| file.has_key(Signer::Vcek) || file.has_key(Signer::Vlek);
        let mut certificates = Certificates::default();
        if let Some(path) = &self.vek {
            // A host's table may be empty, and fetching makes up for that.
            let is_optional = self.fetch || self.offline;
            certificates.merge(read("--vek", path, "VCEK or VLEK", |file| is_optional || has_key(file))?);
        }
        for path in &self.chain {
            certificates.merge(read("--chain", path, "chain", |file| {
                file.has_intermediate() || !(has_key(file) || file.has_crl())
            })?);
        }
        if let Some(path) = &self.crl {
            certificates.merge(read("--crl", path, "revocation list", Certificates::has_crl)?);
        }
        if self.fetch || self.offline { self.complete(report, certificates, roots) } else { Ok(certificates) }
    }

    fn complete(&self, report: &Report, given: Certificates, roots: &Roots) -> Result<Certificates, Failure> {
        let service = self.cache.open((!self.offline).then(|| self.kds_url.to_string()), roots.clone())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Failure::unavailable(Check::Runtime, error))?;
        let completed = runtime.block_on(service.complete(report, given))?;
        match completed.missing_crl {
            Some(error) if !self.offline => Err(error.into()),
            _ => Ok(completed.certificates),
        }
    }
}

pub(super) fn roots(emulated_root: Option<&Path>) -> Result<Roots, Failure> {
    emulated_root.map_or(Ok(Roots::amd()), |path| input::parse("--emulated-root", path, Roots::emulated))
}

fn read(
    option: &str,
    path: &Path,
    what: &'static str,
    fits: impl Fn(&Certificates) -> bool,
) -> Result<Certificates, Failure> {
    input::parse(option, path, |bytes| match Certificates::parse(bytes)? {
        file if fits(&file) => Ok(file),
        file => Err(InputError::WrongKind { what, found: format!("a file that holds {}", file.describe()) }),
    })
}
