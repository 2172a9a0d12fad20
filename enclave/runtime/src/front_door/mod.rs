//! HTTPS that ends in the enclave, as `docs/front-door.md` describes it.

mod routes;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use http::{HeaderValue, Method, Request, StatusCode, header};
use hyper::body::Incoming;
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::ServerConfig;
use strongroom_gateway::Stream;
use strongroom_protocol::call::{Credentials, Declined};
use strongroom_protocol::front_door::{Introduction, SignIn, VERSION, WELL_KNOWN};
use strongroom_protocol::{Check, Failure, tls};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use crate::drain::LINGER;
use crate::lease::stopping;
use crate::reception::Reception;
use crate::roster::Known;
use crate::web::{self, Reply};

/// Connections that have shown no good token. A new one pushes out the oldest.
const MAX_STRANGERS: usize = 512;
/// Long enough to fetch an issuer's keys.
const STRANGER_TIME: Duration = Duration::from_secs(30);

pub(crate) struct FrontDoor {
    reception: Arc<Reception>,
    pub(crate) tls: Arc<ServerConfig>,
    /// PEM.
    certificate: String,
    /// The oldest first. Each is cancelled once it is known, closed or pushed out.
    strangers: Mutex<VecDeque<CancellationToken>>,
}

struct Connection {
    door: Arc<FrontDoor>,
    stranger: CancellationToken,
    caller: OnceLock<(Arc<Known>, OwnedSemaphorePermit)>,
}

impl FrontDoor {
    pub(crate) fn new(reception: Arc<Reception>) -> Arc<Self> {
        let key = &reception.services.key;
        let mut params = CertificateParams::new(["strongroom.invalid".into()]).expect("the name is valid");
        params.distinguished_name.push(DnType::CommonName, "Strongroom enclave");
        let signer = KeyPair::try_from(&key.expose_pkcs8()[..]).expect("the key is Ed25519");
        let certificate = params.self_signed(&signer).expect("a certificate can be made");
        let tls = tls::https_server(key, certificate.der().clone()).into();
        Arc::new(Self { reception, tls, certificate: certificate.pem(), strangers: Mutex::default() })
    }

    pub(crate) async fn serve(self: Arc<Self>, stream: Stream) {
        let connection = Connection { stranger: self.let_in(), door: self, caller: OnceLock::new() };
        let _forgotten = connection.stranger.drop_guard_ref();
        let turned_out = async {
            let _ = tokio::time::timeout(STRANGER_TIME, connection.stranger.cancelled()).await;
            if connection.caller.get().is_some() {
                std::future::pending().await
            }
        };
        let answer = |request| connection.answer(request).map(|it| it.unwrap_or_else(web::refusal));
        let drain = &connection.door.reception.services.drain;
        tokio::select! {
            () = web::serve(stream, answer, drain.closed.cancelled()) => {}
            () = turned_out => {}
        }
        // Its client may be about to open the next, so a drain goes on counting it for a moment.
        let (counted, closed) = (drain.connections.token(), drain.closed.clone());
        tokio::spawn(async move { (tokio::time::timeout(LINGER, closed.cancelled()).await, counted) });
    }

    fn let_in(&self) -> CancellationToken {
        let mut strangers = self.strangers.lock().expect("no panic holds the strangers");
        strangers.retain(|stranger| !stranger.is_cancelled());
        if strangers.len() == MAX_STRANGERS {
            strangers.pop_front().inspect(CancellationToken::cancel);
        }
        strangers.push_back(CancellationToken::new());
        strangers[strangers.len() - 1].clone()
    }

    fn introduce(&self, Credentials { token, proof }: Credentials) -> Introduction {
        let issuers = self.reception.services.deployment.callers.iter().filter_map(|(name, caller)| {
            let issuer = caller.oidc.as_ref()?;
            Some((name.clone(), SignIn { url: issuer.url.clone(), audience: issuer.audience.clone() }))
        });
        Introduction {
            version: VERSION,
            token,
            proof,
            certificate: self.certificate.clone(),
            issuers: issuers.collect(),
        }
    }
}

impl Connection {
    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let reception = &self.door.reception;
        let credentials = match reception.credentials() {
            Ok(credentials) => credentials,
            Err(failure) if failure.check == Check::Stopping => return Ok(web::declined(Declined::Stopping, failure)),
            Err(failure) => return Ok(web::declined(Declined::Unready, failure)),
        };
        if request.uri().path() == WELL_KNOWN {
            return match *request.method() {
                _ if reception.services.drain.closing.is_cancelled() => {
                    Ok(web::declined(Declined::Stopping, stopping()))
                }
                Method::GET => Ok(web::json(&self.door.introduce((*credentials).clone()), ())),
                Method::HEAD => Ok(web::empty(StatusCode::OK)),
                _ => Err(web::no_such_method("GET and HEAD")),
            };
        }
        let identity = reception.roster.bearer_of(bearer(request.headers().get(header::AUTHORIZATION))?).await?;
        routes::serve(reception, self.bind(identity.known())?, credentials, request).await
    }

    fn bind(&self, known: &Arc<Known>) -> Result<&Arc<Known>, Failure> {
        if self.caller.get().is_none() {
            let count = |failure: &Failure| self.door.reception.services.outbox.count_refusal(&known.name, failure);
            let _ = self.caller.set((known.clone(), known.quota.connect().inspect_err(count)?));
            self.stranger.cancel();
        }
        let other = || Failure::usage(Check::Request, "this connection serves another caller; open one for each");
        self.caller.get().map(|(own, _)| own).filter(|own| Arc::ptr_eq(own, known)).ok_or_else(other)
    }
}

fn bearer(authorization: Option<&HeaderValue>) -> Result<&str, Failure> {
    let parts = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    token.ok_or_else(|| Failure::refused(Check::Bearer, "send the caller's token as `Authorization: Bearer TOKEN`"))
}
