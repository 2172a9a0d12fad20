//! Sends requests to one upstream, with its credential. Each pool of connections carries one value, and ends with it.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::Incoming;
use strongroom_protocol::Check;

use super::connection::{IDLE_TIME, Pool};
use super::error::{Fate, HttpError};
use super::message::{MAX_HEAD_BYTES, MAX_HEADERS, whole};
use super::outbound::Outbound;
use super::request::HttpRequest;
use crate::credential::steps::Recorded;
use crate::credential::{Credential, Identity};
use crate::dial::Dialer;

/// A write cannot be sent twice, so it takes no connection that the upstream may be closing as idle.
const IDLE_TIME_FOR_WRITES: Duration = Duration::from_millis(500);

pub(super) struct Client {
    dialer: Dialer,
    is_plain: bool,
    current: Mutex<Option<Current>>,
}

struct Current {
    identity: Identity,
    pool: Arc<Pool>,
}

impl Client {
    pub(super) fn new(dialer: Dialer, is_plain: bool) -> Self {
        Self { dialer, is_plain, current: None.into() }
    }

    fn pool_for(&self, credential: Option<&Credential>) -> Result<Arc<Pool>, HttpError> {
        let identity = credential.map(Credential::identity).unwrap_or_default();
        let mut current = self.current.lock().expect("no panic holds the pool");
        if let Some(held) = current.as_ref().filter(|held| held.identity == identity) {
            return Ok(held.pool.clone());
        }
        let certificate = credential.and_then(Credential::certificate).transpose()?;
        let dialer = certificate.map_or_else(|| self.dialer.clone(), |key| self.dialer.with_certificate(key));
        Ok(current.insert(Current { identity, pool: Pool::new(dialer, self.is_plain) }).pool.clone())
    }

    pub(super) fn forget_retired(&self) {
        let mut current = self.current.lock().expect("no panic holds the pool");
        current.take_if(|held| held.identity.is_retired());
    }

    /// A read that fails on a kept-alive connection is sent once more, on a new one. A write is sent at most once.
    pub(super) async fn send(&self, recorded: Recorded<HttpRequest<'_>>) -> Result<Response<Incoming>, HttpError> {
        let pool = self.pool_for(recorded.credential())?;
        let may_write = recorded.may_write();
        let Outbound { head, body, set_status } = Outbound::new(recorded, self.dialer.now())?;
        let mut kept = pool.take(if may_write { IDLE_TIME_FOR_WRITES } else { IDLE_TIME });
        let again = (kept.is_some() && !may_write).then(|| head.clone());
        let (mut request, mut fate) = (Request::from_parts(head, body), Fate::Refused);
        loop {
            let is_reused = kept.is_some();
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => pool.open().await.map_err(|error| HttpError::bad_gateway(fate, error.check(), error))?,
            };
            let mut failed = match connection.try_send_request(request).await {
                Ok(response) => {
                    pool.keep(connection);
                    set_status(response.status().as_u16());
                    return Ok(response);
                }
                Err(failed) => failed,
            };
            let unsent = failed.take_message();
            if unsent.is_none() {
                fate = Fate::Unanswered;
            }
            let repeated = || again.clone().map(|head| Request::from_parts(head, whole(Bytes::new())));
            request = unsent.or_else(repeated).filter(|_| is_reused).ok_or_else(|| explain(failed.error(), fate))?;
        }
    }
}

fn explain(error: &hyper::Error, fate: Fate) -> HttpError {
    if error.is_parse_too_large() {
        let message = format!("the response has over {MAX_HEADERS} headers, or over {MAX_HEAD_BYTES} bytes of them");
        return HttpError::withheld(Check::ResponseHead, message);
    }
    let cause = error.source().unwrap_or(error);
    cause.downcast_ref().map_or_else(|| HttpError::bad_gateway(fate, Check::UpstreamFailed, cause), HttpError::midway)
}
