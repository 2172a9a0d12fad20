//! Downloads pinned packages. The digest is all that is trusted, so any mirror will do and apt is not needed.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::Client;
use strongroom_protocol::{Check, Failure};

use super::mirrors::Mirrors;
use crate::lock::Pin;
use crate::{downloads, progress};

const CONNECTIONS: usize = 6;
const ATTEMPTS: u32 = 3;

/// The packages' files, in the pins' order.
pub(crate) fn fetch(pins: &[Pin]) -> Result<Vec<PathBuf>, Failure> {
    let missing = downloads::missing(pins);
    if !missing.is_empty() {
        let mirrors = Mirrors::of_this_machine()?;
        let progress = progress::begin(format!("fetching {} Debian packages", missing.len()), missing.len());
        let queue = Mutex::new(missing.into_iter());
        let next = || queue.lock().expect("no worker panics with the queue").next();
        // Each worker has its own client, as a blocking one cannot be made on a thread of an async runtime.
        let work = || {
            let client = client(&mirrors).map_err(|error| Failure::unavailable(Check::Mirror, error))?;
            std::iter::from_fn(next).try_for_each(|pin| download(&client, &mirrors, pin).map(|()| progress.inc(1)))
        };
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..CONNECTIONS).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
        })?;
    }
    pins.iter().map(|pin| downloads::path(&pin.sha256)).collect()
}

fn client(mirrors: &Mirrors) -> reqwest::Result<Client> {
    let builder = Client::builder().connect_timeout(Duration::from_secs(15)).timeout(Duration::from_secs(120));
    match mirrors.proxy() {
        Some(proxy) => builder.proxy(reqwest::Proxy::http(proxy)?).build(),
        None => builder.build(),
    }
}

fn download(client: &Client, mirrors: &Mirrors, pin: &Pin) -> Result<(), Failure> {
    // Object stores read a plus in a path as a space.
    let address = mirrors.address_of(&pin.file.replace('+', "%2B"))?;
    let failed = |cause: &str| Failure::unavailable(Check::Mirror, format!("cannot fetch {}: {cause}", pin.file));
    let mut cause = String::new();
    for attempt in 0..ATTEMPTS {
        std::thread::sleep(Duration::from_millis(500) * attempt);
        cause = match client.get(&address).send().and_then(|response| response.error_for_status()) {
            Ok(response) => match downloads::store(response) {
                Ok(digest) if digest == pin.sha256 => return Ok(()),
                Ok(_) => return Err(downloads::mismatch(pin)),
                Err(error) => error.to_string(),
            },
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => {
                return Err(failed(
                    "the mirror no longer has this version; run `strongroom lock --update`, or set \
                     STRONGROOM_DEBIAN_MIRROR to a snapshot from the lock's date",
                ));
            }
            Err(error) => error.without_url().to_string(),
        };
    }
    Err(failed(&cause))
}
