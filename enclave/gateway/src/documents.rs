//! Small public documents that the runtime fetches for itself, such as an issuer's keys. No credential goes with them.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use strongroom_protocol::deployment::Origin;
use tokio_util::task::AbortOnDropHandle;

use crate::authority::Error;
use crate::dial::Dialer;

const MAX_BYTES: usize = 1 << 20;
const TIME: Duration = Duration::from_secs(10);

/// One upstream, reached with verified TLS.
#[derive(Clone)]
pub struct Documents {
    pub(crate) origin: Origin,
    pub(crate) dialer: Dialer,
}

impl Documents {
    /// `host`, or `host:port`, as a URL has it.
    pub fn authority(&self) -> String {
        if self.origin.port == 443 { self.origin.host.clone() } else { self.origin.to_string() }
    }

    /// It follows no redirect.
    pub async fn get(&self, target: &str) -> Result<Bytes, String> {
        let fetched = tokio::time::timeout(TIME, self.fetch(target)).await.unwrap_or_else(|late| Err(late.into()));
        fetched.map_err(|error| format!("https://{}{target}: {error}", self.authority()))
    }

    async fn fetch(&self, target: &str) -> Result<Bytes, Error> {
        let request = Request::get(target).header(header::HOST, self.authority());
        let request = request.header(header::ACCEPT, "application/json").header(header::USER_AGENT, "strongroom");
        let stream = self.dialer.secure(self.dialer.reach().await?).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        if response.status() != StatusCode::OK {
            return Err(format!("it answers {}", response.status()).into());
        }
        Ok(Limited::new(response.into_body(), MAX_BYTES).collect().await?.to_bytes())
    }
}
