//! The console's connections to the broker, which outlast its restarts.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use strongroom_client::owner::{Client, Whoami};
use strongroom_protocol::{Check, Failure};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::broker_options::{BrokerOptions, Target};
use crate::cli::Global;

const MAX_AT_ONCE: usize = 32;
const MAX_IDLE: usize = 4;
const PROBE_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Broker {
    options: BrokerOptions,
    global: Global,
    target: Mutex<Arc<Target>>,
    idle: Mutex<Vec<Client>>,
    places: Semaphore,
}

/// A connection that has just answered.
pub(super) struct Session<'a> {
    pub(super) client: Client,
    pub(super) owner: Whoami,
    broker: &'a Broker,
    _place: SemaphorePermit<'a>,
}

impl Broker {
    /// Fails as any owner's command would, if the broker does not answer or does not know the key.
    pub(crate) async fn open(options: BrokerOptions, global: Global) -> Result<(Self, Whoami), Failure> {
        let target = options.target(&global)?;
        let mut client = target.connect().await?;
        let owner = client.whoami().await?;
        let (target, idle) = (Mutex::new(Arc::new(target)), Mutex::new(vec![client]));
        Ok((Self { options, global, target, idle, places: Semaphore::new(MAX_AT_ONCE) }, owner))
    }

    /// A kept connection is first tried with a question that changes nothing, so no change is ever sent twice.
    pub(super) async fn session(&self) -> Result<Session<'_>, Failure> {
        let busy = format!("the console has {MAX_AT_ONCE} requests in hand already; close some of its tabs");
        let _place = self.places.try_acquire().map_err(|_| Failure::unavailable(Check::Busy, busy))?;
        let kept = self.idle.lock().unwrap().pop();
        if let Some(mut client) = kept {
            if let Ok(Ok(owner)) = timeout(PROBE_TIME, client.whoami()).await {
                return Ok(Session { client, owner, broker: self, _place });
            }
            self.idle.lock().unwrap().clear();
        }
        let mut client = self.find()?.connect().await?;
        Ok(Session { owner: client.whoami().await?, client, broker: self, _place })
    }

    /// Looks again each time, as each run of `up` has another port.
    fn find(&self) -> Result<Arc<Target>, Failure> {
        let found = self.options.target(&self.global);
        let mut target = self.target.lock().unwrap();
        match found {
            Ok(found) => *target = Arc::new(found),
            Err(failure) if failure.check == Check::Broker => return Err(failure),
            // A manifest that is half edited must not stand in the way of a revocation.
            Err(failure) => tracing::debug!("{failure}"),
        }
        Ok(target.clone())
    }
}

impl Session<'_> {
    /// Keeps the connection. One that is dropped instead may still be owed an answer, and is closed.
    pub(super) fn finish(self) {
        let mut idle = self.broker.idle.lock().unwrap();
        if idle.len() < MAX_IDLE {
            idle.push(self.client);
        }
    }
}
