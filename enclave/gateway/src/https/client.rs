//! Sends requests to one upstream, with its credential. Each pool of connections carries one value, and ends with it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use strongroom_protocol::Check;

use super::connection::{IDLE_TIME, Pool, Wire};
use super::error::{Failed, Fate, HttpError};
use super::message::{Body, whole};
use super::outbound::Outbound;
use super::request::HttpRequest;
use crate::credential::steps::Recorded;
use crate::credential::{Credential, Identity};
use crate::dial::Dialer;

/// A write cannot be sent twice, so it takes no connection that the upstream may be closing as idle.
const IDLE_TIME_FOR_WRITES: Duration = Duration::from_millis(500);
/// One for each caller who has a value of its own. Past this, the longest unused is closed.
const MAX_POOLS: usize = 256;

pub(super) struct Client {
    dialer: Dialer,
    is_plain: bool,
    /// The one that was used last is last.
    pools: Mutex<Vec<Kept>>,
}

struct Kept {
    identity: Identity,
    pool: Arc<Pool>,
}

impl Client {
    pub(super) fn new(dialer: Dialer, is_plain: bool) -> Self {
        Self { dialer, is_plain, pools: Mutex::default() }
    }

    fn pool_for(&self, credential: Option<&Credential>) -> Result<Arc<Pool>, HttpError> {
        let identity = credential.map(Credential::identity).unwrap_or_default();
        let mut pools = self.pools.lock().expect("no panic holds the pools");
        if let Some(at) = pools.iter().rposition(|kept| kept.identity == identity) {
            let pool = pools[at].pool.clone();
            pools[at..].rotate_left(1);
            return Ok(pool);
        }
        let certificate = credential.and_then(Credential::certificate).transpose()?;
        let dialer = certificate.map_or_else(|| self.dialer.clone(), |key| self.dialer.with_certificate(key));
        pools.retain(|kept| !kept.identity.is_retired());
        if pools.len() == MAX_POOLS {
            pools.remove(0);
        }
        let pool = Pool::new(dialer, self.is_plain);
        pools.push(Kept { identity, pool: pool.clone() });
        Ok(pool)
    }

    pub(super) fn forget_retired(&self) {
        self.pools.lock().expect("no panic holds the pools").retain(|kept| !kept.identity.is_retired());
    }

    /// A read that fails on a kept-alive connection is sent once more, on a new one. A write is sent at most once.
    pub(super) async fn send(
        &self,
        recorded: Recorded<HttpRequest<'_>>,
        wire: Wire,
    ) -> Result<Response<Body>, HttpError> {
        let pool = self.pool_for(recorded.credential())?;
        let may_write = recorded.may_write();
        let Outbound { head, mut body, set_status } = Outbound::new(recorded, self.dialer.now())?;
        let mut fate = Fate::Refused;
        let answered = |response: &Response<Body>| set_status(response.status().as_u16());
        if let Some(kept) = pool.take(wire, if may_write { IDLE_TIME_FOR_WRITES } else { IDLE_TIME }) {
            match pool.send(wire, kept, Request::from_parts(head.clone(), body)).await.inspect(answered) {
                Ok(response) => return Ok(response),
                Err(Failed { unsent: Some(unsent), .. }) => body = unsent,
                Err(failed) if may_write => return Err(failed.error),
                Err(_) => (body, fate) = (whole(Bytes::new()), Fate::Unanswered),
            }
        }
        let fresh = pool.open(wire).await.map_err(|error| HttpError::bad_gateway(fate, error.check(), error))?;
        pool.send(wire, fresh, Request::from_parts(head, body)).await.inspect(answered).map_err(|failed| {
            if failed.unsent.is_some() {
                return HttpError::bad_gateway(fate, Check::UpstreamFailed, failed.error);
            }
            failed.error
        })
    }
}
