//! A channel's `repodata.json`: every package that it has for linux-64.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::value::RawValue;
use strongroom_protocol::{Check, Digest, Failure};

use crate::archive::decompressed;
use crate::downloads::{self, Mirror};
use crate::memo::Recipe;
use crate::{disk, progress};

const MIRROR_VARIABLE: &str = "STRONGROOM_CONDA_MIRROR";
const CHANNEL: &str = "https://conda.anaconda.org/conda-forge";
pub(super) const PLATFORM: &str = "linux-64";
const LIFETIME: Duration = Duration::from_hours(6);
const MAX_BYTES: u64 = 2 << 30;

pub(super) struct Channel(String);

impl Mirror for Channel {
    const HOLDS: &str = "packages from conda-forge";
    const IF_GONE: &str = "set STRONGROOM_CONDA_MIRROR to a mirror that has it";

    fn address_of(&self, file: &str) -> Result<String, Failure> {
        match file.split_once('/') {
            Some((PLATFORM, name)) if !name.contains(['/', '\\', '?', '#']) => Ok(format!("{}/{file}", self.0)),
            _ => Err(Failure::usage(Check::Lock, format!("`{file}` in the lock is not a file of conda-forge"))),
        }
    }
}

impl Channel {
    pub(super) fn of_this_machine() -> Self {
        let mirror = std::env::var(MIRROR_VARIABLE).ok().filter(|mirror| !mirror.is_empty());
        Self(mirror.as_deref().unwrap_or(CHANNEL).trim_end_matches('/').into())
    }

    /// Brings the index among the downloads, unless a recent one is there.
    pub(super) fn index(&self, refresh: bool) -> Result<Digest, Failure> {
        let recipe = Recipe::new(("conda index", &self.0));
        let earlier = recipe.recall::<(Digest, SystemTime)>();
        let is_recent = |(digest, fetched): &(Digest, SystemTime)| {
            !refresh && fetched.elapsed().is_ok_and(|age| age < LIFETIME) && downloads::has(digest)
        };
        let (digest, _) =
            recipe.remember(is_recent, || Ok((downloads::apart(|| self.download())?, SystemTime::now())))?;
        // Each is tens of megabytes, and no lock names it.
        if let Some((stale, _)) = earlier.filter(|(earlier, _)| *earlier != digest) {
            disk::discard(&downloads::path(&stale)?);
        }
        Ok(digest)
    }

    fn download(&self) -> Result<Digest, Failure> {
        let _progress = progress::begin("reading conda-forge's index", 0);
        let failed = |cause: String| {
            let message = format!("cannot read conda-forge's index: {cause}; {MIRROR_VARIABLE} names a mirror");
            Failure::unavailable(Check::Mirror, message)
        };
        let client = downloads::client().build().map_err(|error| failed(error.to_string()))?;
        let get = |name: &str| client.get(format!("{}/{PLATFORM}/{name}", self.0)).send()?.error_for_status();
        // Not every mirror has the compressed one.
        let response =
            get("repodata.json.zst").or_else(|error| error.status().map_or(Err(error), |_| get("repodata.json")));
        downloads::store(response.map_err(|error| failed(downloads::cause_of(error)))?)
            .map_err(|error| failed(error.to_string()))
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Failure {
    Failure::unavailable(
        Check::Mirror,
        format!("conda-forge's index is not usable: {cause:.200}; check {MIRROR_VARIABLE}"),
    )
}

pub(super) fn read(index: &Digest) -> Result<Vec<u8>, Failure> {
    let text = File::open(downloads::path(index)?).and_then(decompressed);
    text.and_then(|text| disk::read_all(text, MAX_BYTES)).map_err(unreadable)
}

/// Records by file name. Of hundreds of thousands, only those of a few packages are ever read.
#[derive(Deserialize)]
pub(super) struct Index<'a> {
    #[serde(borrow, rename = "packages.conda")]
    records: BTreeMap<&'a str, &'a RawValue>,
}

#[derive(Deserialize)]
pub(super) struct Record {
    #[serde(skip)]
    pub(super) file: String,
    pub(super) name: String,
    pub(super) version: String,
    pub(super) build: String,
    #[serde(default)]
    pub(super) build_number: u64,
    #[serde(default)]
    pub(super) timestamp: u64,
    #[serde(default)]
    pub(super) depends: Vec<String>,
    /// What it asks of other packages if they are there.
    #[serde(default)]
    pub(super) constrains: Vec<String>,
    /// Set on a variant that is taken only on request, such as a debugging build.
    pub(super) track_features: Option<String>,
    pub(super) sha256: Digest,
}

impl<'a> Index<'a> {
    pub(super) fn parse(text: &'a [u8]) -> Result<Self, Failure> {
        serde_json::from_slice(text).map_err(unreadable)
    }

    pub(super) fn records_of(&self, name: &str) -> Vec<Record> {
        let start = format!("{name}-");
        let from_start = (std::ops::Bound::Included(start.as_str()), std::ops::Bound::Unbounded);
        let named = self.records.range::<str, _>(from_start).take_while(|(file, _)| file.starts_with(&start));
        let own = named.filter(|(file, _)| file.rsplitn(3, '-').last() == Some(name));
        own.filter_map(|(file, record)| {
            Some(Record { file: file.to_string(), ..serde_json::from_str(record.get()).ok()? })
        })
        .collect()
    }
}
