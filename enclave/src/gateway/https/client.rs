//! Sends requests to one upstream, with its credential. Each pool of connections carries one value, and ends with it.

use std::error::Error;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue, InvalidHeaderName};
use http::request::Parts;
use http::{Request, Response};
use hyper::body::Incoming;
use strongroom_protocol::deployment::{AuthScheme, HttpAuth};
use strongroom_protocol::{Failure, Secret};
use zeroize::Zeroizing;

use super::connection::{IDLE_TIME, Pool};
use super::rebuff::{Fate, Rebuff};
use super::{Body, MAX_HEAD_BYTES, MAX_HEADERS, whole};
use crate::gateway::dial::Dialer;
use crate::keyring::{Keyring, LeasedSecret};
use crate::requester::Recorded;

/// A write cannot be sent twice, so it takes no connection that the upstream may be closing as idle.
const IDLE_TIME_FOR_WRITES: Duration = Duration::from_millis(500);

pub(super) struct Clients {
    dialer: Dialer,
    current: Mutex<Option<Current>>,
}

struct Current {
    /// Held weakly, so that it can be wiped.
    secret: Option<Weak<LeasedSecret>>,
    pool: Arc<Pool>,
}

pub(super) struct Client {
    pool: Arc<Pool>,
    credential: Option<(HeaderName, HeaderValue)>,
}

impl Clients {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self { dialer, current: None.into() }
    }

    pub(super) fn for_credential(&self, auth: Option<&HttpAuth>, keyring: &Keyring) -> Result<Client, Failure> {
        let credential = auth.map(|auth| credential(auth, &keyring.secret(&auth.secret).value)).transpose()?;
        let secret = auth.map(|auth| Arc::downgrade(keyring.secret(&auth.secret)));
        let mut current = self.current.lock().expect("no panic holds the pool");
        current.take_if(|held| held.secret.as_ref().map(Weak::as_ptr) != secret.as_ref().map(Weak::as_ptr));
        let current = current.get_or_insert_with(|| Current { secret, pool: Pool::new(self.dialer.clone()) });
        Ok(Client { pool: current.pool.clone(), credential })
    }

    pub(super) fn forget_retired(&self) {
        let mut current = self.current.lock().expect("no panic holds the pool");
        current.take_if(|held| held.secret.as_ref().is_some_and(|secret| secret.strong_count() == 0));
    }
}

impl Client {
    /// A read that fails on a kept-alive connection is sent once more, on a new one. A write is sent at most once.
    pub(super) async fn send(
        self,
        mut head: Parts,
        body: Body,
        recorded: &Recorded,
    ) -> Result<Response<Incoming>, Rebuff> {
        head.headers.extend(self.credential);
        let mut kept = self.pool.take(if recorded.may_write { IDLE_TIME_FOR_WRITES } else { IDLE_TIME });
        let again = (kept.is_some() && !recorded.may_write).then(|| head.clone());
        let (mut request, mut fate) = (Request::from_parts(head, body), Fate::Refused);
        loop {
            let is_reused = kept.is_some();
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => self.pool.open().await.map_err(|error| Rebuff::bad_gateway(fate, error.check(), error))?,
            };
            let mut failed = match connection.try_send_request(request).await {
                Ok(response) => {
                    self.pool.keep(connection);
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

fn explain(error: &hyper::Error, fate: Fate) -> Rebuff {
    if error.is_parse_too_large() {
        let message = format!("the response has over {MAX_HEADERS} headers, or over {MAX_HEAD_BYTES} bytes of them");
        return Rebuff::withheld("response_head", message);
    }
    let cause = error.source().unwrap_or(error);
    cause.downcast_ref().map_or_else(|| Rebuff::bad_gateway(fate, "upstream_failed", cause), Rebuff::midway)
}

pub(super) fn credential_header(auth: &HttpAuth) -> Result<HeaderName, InvalidHeaderName> {
    match &auth.scheme {
        AuthScheme::Header { name } => name.parse(),
        AuthScheme::Bearer | AuthScheme::Basic { .. } => Ok(header::AUTHORIZATION),
    }
}

fn credential(auth: &HttpAuth, secret: &Secret) -> Result<(HeaderName, HeaderValue), Failure> {
    let text = Zeroizing::new(match &auth.scheme {
        AuthScheme::Bearer => [b"Bearer ", secret.expose()].concat(),
        AuthScheme::Header { .. } => secret.expose().to_vec(),
        AuthScheme::Basic { user } => {
            let pair = Zeroizing::new([user.as_bytes(), b":", secret.expose()].concat());
            [b"Basic ", Zeroizing::new(STANDARD.encode(&*pair)).as_bytes()].concat()
        }
    });
    let failed =
        |cause: &str| Failure::unavailable("injection", format!("secret `{}` cannot be sent: {cause}", auth.secret));
    let mut value = HeaderValue::from_maybe_shared(Bytes::from_owner(text))
        .map_err(|_| failed("it has a line break or another control character; correct it at its source"))?;
    value.set_sensitive(true);
    Ok((credential_header(auth).map_err(|_| failed("its header's name is not valid"))?, value))
}
