//! Certificates from AMD's Key Distribution Service, with a cache in memory and on disk.
//!
//! Nothing here adds trust: a verifier checks whatever this module returns.

mod cache;
mod client;
mod disk;
mod resource;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use strongroom_attestation::snp::{Certificates, Cpuid, Product, Report, ReportData, Roots, Signer, Subject};
use strongroom_protocol::{Check, Failure};

use cache::{Cache, Need};
use resource::Resource;

pub const AMD_URL: &str = "https://kdsintf.amd.com";

#[derive(Clone, Debug)]
pub struct Settings {
    /// AMD's service or a mirror of it. Without one, only the cache is used.
    pub url: Option<String>,
    /// Without a folder, the cache lasts as long as the process.
    pub cache: Option<PathBuf>,
    /// How long to keep asking for something essential while the service is busy or failing.
    pub patience: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KdsError {
    /// Says nothing about the evidence. The same request may work later.
    #[error("{0}")]
    Unavailable(String),
    /// No certificate exists for this evidence, or an import does not verify.
    #[error("{0}")]
    Invalid(String),
}

impl From<KdsError> for Failure {
    fn from(error: KdsError) -> Self {
        match error {
            KdsError::Unavailable(message) => Failure::unavailable(Check::KeyService, message),
            KdsError::Invalid(message) => Failure::refused(Check::KeyLookup, message),
        }
    }
}

/// What a host sent, with the rest added.
#[derive(Debug)]
pub struct Completed {
    pub certificates: Certificates,
    /// Why there is no revocation list, if there is none. Whether that matters is the policy's decision.
    pub missing_crl: Option<KdsError>,
}

/// Share one between tasks: it sends one request at a time for each certificate, and limits them all.
pub struct KeyService {
    roots: Roots,
    cache: Cache,
}

impl KeyService {
    /// Contacts nobody yet.
    pub fn new(settings: Settings, roots: Roots) -> Result<Self, KdsError> {
        Ok(Self { cache: Cache::new(settings, roots.clone())?, roots })
    }

    /// Adds the VCEK and the intermediate if `given` lacks them, and the newest revocation list in any case.
    ///
    /// Read the clock after this returns, as AMD may date a certificate from the moment it is fetched.
    pub async fn complete(&self, report: &Report, given: Certificates) -> Result<Completed, KdsError> {
        let Some(signer) = report.signer() else {
            return Err(KdsError::Invalid("the report is unsigned, so no certificate exists for it".into()));
        };
        let (product, mut certificates) = match given.claimed_product(signer) {
            Some(product) if signer == Signer::Vlek || given.has_key_for(report) => (product, Certificates::default()),
            Some(product) => self.vcek(report, Need::Wanted).await.unwrap_or((product, Certificates::default())),
            // The verifier will name the unknown product.
            None if given.has_key(signer) => return Ok(Completed { certificates: given, missing_crl: None }),
            None if signer == Signer::Vcek => self.vcek(report, Need::Essential).await?,
            None => return Err(KdsError::Invalid("only the host can supply a VLEK, and it sent none".into())),
        };
        certificates.merge(given);
        if !certificates.has_intermediate() {
            certificates.merge(self.intermediate(product, signer).await?);
        }
        let crl = self.cache.get(&Resource::Crl(product, signer), &Certificates::default(), Need::Wanted).await;
        let missing_crl = crl.map(|crl| certificates.merge(crl)).err().filter(|_| !certificates.has_crl());
        Ok(Completed { certificates, missing_crl })
    }

    /// Checks VCEKs, chains and revocation lists that were fetched elsewhere, and puts them in the cache's folder.
    /// Returns what it stored. If any of them does not verify, it stores none.
    pub fn import(&self, bundle: &Certificates) -> Result<Vec<String>, KdsError> {
        let parts = self.roots.split(bundle).map_err(|refusal| KdsError::Invalid(refusal.to_string()))?;
        let mut stored = Vec::new();
        for part in parts {
            let resources = match &part.subject {
                Subject::Vcek(chip, tcb) => vec![Resource::Vcek(part.product, chip.clone(), *tcb)],
                Subject::Intermediate(signer) => vec![Resource::Chain(part.product, *signer)],
                // The root signs it, so it speaks for both intermediates.
                Subject::Crl => [Signer::Vcek, Signer::Vlek].map(|signer| Resource::Crl(part.product, signer)).into(),
            };
            for resource in resources {
                if self.cache.import(&resource, &part)? {
                    stored.push(resource.to_string());
                }
            }
        }
        Ok(stored)
    }

    /// The current ASKs are built in, so only a VLEK cannot do without the service's chain.
    async fn intermediate(&self, product: Product, signer: Signer) -> Result<Certificates, KdsError> {
        let (chain, none) = (Resource::Chain(product, signer), Certificates::default());
        match signer {
            Signer::Vcek => Ok(self.cache.get(&chain, &none, Need::Wanted).await.unwrap_or_default()),
            Signer::Vlek => self.cache.get(&chain, &none, Need::Essential).await,
        }
    }

    /// A version 2 report does not name its product, so each that fits is tried.
    async fn vcek(&self, report: &Report, need: Need) -> Result<(Product, Certificates), KdsError> {
        if report.chip_id() == [0; 64] {
            return Err(KdsError::Invalid("the host masks the chip id, so the host must supply the VCEK".into()));
        }
        let lookup = |product: Product| {
            let chip = report.chip_id()[..product.chip_id_size()].into();
            (product, Resource::Vcek(product, chip, report.reported_tcb(product)))
        };
        let mut lookups: Vec<_> = report.possible_products().into_iter().map(lookup).collect();
        lookups.sort_by_cached_key(|(_, resource)| !self.cache.is_stored(resource));

        let cpuid = report.cpuid().map(String::from).unwrap_or_default();
        let mut error = KdsError::Invalid(match report.cpuid().and_then(Cpuid::unsupported_product) {
            Some(name) => format!("the processor {cpuid} is a {name}, which this release cannot verify"),
            None => format!("the processor {cpuid} is of no product that this release knows"),
        });
        for (product, resource) in lookups {
            let issuer = self.intermediate(product, Signer::Vcek).await?;
            match self.cache.get(&resource, &issuer, need).await {
                Ok(mut certificates) => {
                    certificates.merge(issuer);
                    self.cache.keep_if(&resource, || self.is_signed_by(report, &certificates));
                    return Ok((product, certificates));
                }
                Err(invalid @ KdsError::Invalid(_)) => error = invalid,
                Err(unavailable) => return Err(unavailable),
            }
        }
        Err(error)
    }

    fn is_signed_by(&self, report: &Report, certificates: &Certificates) -> bool {
        let endorsement = self.roots.endorse(certificates, Signer::Vcek).map(Arc::new);
        endorsement.and_then(|key| key.verify(report, ReportData::Unchecked, Timestamp::now())).is_ok()
    }
}
