//! Downloads pinned files over HTTP. The digest is all that is trusted, so any mirror will do.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::{Client, ClientBuilder};
use strongroom_protocol::{Check, Failure};

use super::{apart, side_by_side};
use crate::lock::Pin;
use crate::progress;

const CONNECTIONS: usize = 6;
const ATTEMPTS: u32 = 3;

pub(crate) trait Mirror: Sync {
    /// Completes "fetching 3 …".
    const HOLDS: &str;
    /// What else to do about a file that it has dropped.
    const IF_GONE: &str;

    /// `file` is a pin's.
    fn address_of(&self, file: &str) -> Result<String, Failure>;

    /// One that comes before those of the environment.
    fn proxy(&self) -> Option<&str> {
        None
    }
}

/// The pins' files, in their order. No mirror is needed for those that the cache has.
pub(crate) fn fetch<M: Mirror>(
    pins: &[Pin],
    mirror: impl FnOnce() -> Result<M, Failure>,
) -> Result<Vec<PathBuf>, Failure> {
    let missing = super::missing(pins);
    if !missing.is_empty() {
        let mirror = mirror()?;
        let progress = progress::begin(format!("fetching {} {}", missing.len(), M::HOLDS), missing.len());
        apart(|| {
            let proxy = mirror.proxy().map(reqwest::Proxy::http).transpose();
            let client = proxy.and_then(|proxy| proxy.into_iter().fold(client(), ClientBuilder::proxy).build());
            let client = client.map_err(|error| Failure::unavailable(Check::Mirror, error))?;
            side_by_side(&missing, CONNECTIONS, |pin| download(&client, &mirror, pin).map(|()| progress.inc(1)))
        })?;
    }
    pins.iter().map(|pin| super::path(&pin.sha256)).collect()
}

/// The second limit is on each wait, so a large file may take longer.
pub(crate) fn client() -> ClientBuilder {
    let agent = concat!("strongroom/", env!("CARGO_PKG_VERSION"));
    Client::builder().connect_timeout(Duration::from_secs(15)).timeout(Duration::from_secs(120)).user_agent(agent)
}

/// What lies at the bottom of it. The address is left out, as it may hold a credential.
pub(crate) fn cause_of(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(error.source(), |cause| Error::source(*cause));
    causes.last().map_or_else(|| error.to_string(), ToString::to_string)
}

fn download<M: Mirror>(client: &Client, mirror: &M, pin: &Pin) -> Result<(), Failure> {
    // Object stores read a plus in a path as a space.
    let address = mirror.address_of(&pin.file.replace('+', "%2B"))?;
    let failed = |cause: &str| Failure::unavailable(Check::Mirror, format!("cannot fetch {}: {cause}", pin.file));
    let mut cause = String::new();
    for attempt in 0..ATTEMPTS {
        std::thread::sleep(Duration::from_millis(500) * attempt);
        cause = match client.get(&address).send().and_then(|response| response.error_for_status()) {
            Ok(response) => match super::store(response) {
                Ok(digest) if digest == pin.sha256 => return Ok(()),
                Ok(_) => return Err(super::mismatch(pin)),
                Err(error) => error.to_string(),
            },
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => {
                let remedy = format!("run `strongroom lock --update`, or {}", M::IF_GONE);
                return Err(failed(&format!("the mirror no longer has this version; {remedy}")));
            }
            Err(error) => cause_of(error),
        };
    }
    Err(failed(&cause))
}
