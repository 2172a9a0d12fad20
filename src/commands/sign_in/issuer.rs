//! The two requests that signing in makes of an issuer: for its discovery document, and for the token.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HOST};
use reqwest::{Client, Method, RequestBuilder, StatusCode, redirect};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use strongroom_image::manifest::origin_of;
use strongroom_local::{files, visible_line};
use strongroom_protocol::deployment::{Origin, Upstream};
use strongroom_protocol::minting::Authorization;
use strongroom_protocol::tls::{self, Trust};
use strongroom_protocol::{Blob, Check, Failure, Secret};
use url::{Position, Url, form_urlencoded};
use zeroize::Zeroizing;

const ANSWER_TIME: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_CA_BYTES: usize = 1 << 20;

/// How an issuer is reached.
pub(super) struct Way {
    roots: Option<Vec<Blob>>,
    /// Where to connect in place of this origin.
    dial: Option<(Origin, String)>,
}

pub(super) struct Provider {
    /// Where the browser goes.
    pub(super) page: Url,
    /// In the browser's answer (RFC 9207).
    pub(super) names_itself: bool,
    token_url: Url,
    way: Way,
}

fn failed(url: &str, cause: impl ToString) -> Failure {
    let message = format!("cannot sign in at {url}: {:.600}", cause.to_string());
    Failure::unavailable(Check::Issuer, visible_line(message.as_bytes()))
}

fn https(text: &str) -> Result<Url, Failure> {
    text.parse().ok().filter(|url: &Url| url.scheme() == "https").ok_or_else(|| failed(text, "it is no https URL"))
}

impl Way {
    /// `ca` and `dial` take the place of those in the manifest's `upstream`.
    pub(super) fn to(
        issuer: &str,
        upstream: Option<Upstream>,
        ca: Option<&Path>,
        dial: Option<String>,
    ) -> Result<Self, Failure> {
        let origin = origin_of(&https(issuer)?).map_err(|fault| failed(issuer, fault))?;
        let (roots, usual) = upstream.map_or((None, None), |to| (to.roots, to.dial.map(|dial| (to.origin, dial))));
        Ok(Self { roots: ca.map(read_roots).transpose()?.or(roots), dial: dial.map(|dial| (origin, dial)).or(usual) })
    }

    async fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder, Box<dyn Error>> {
        let mut builder = Client::builder().timeout(ANSWER_TIME).redirect(redirect::Policy::none());
        if let Some(roots) = &self.roots {
            let config = rustls::ClientConfig::builder_with_provider(tls::provider());
            let config = config.with_safe_default_protocol_versions()?.dangerous();
            let config = config.with_custom_certificate_verifier(Trust::named(roots)).with_no_client_auth();
            builder = builder.tls_backend_preconfigured(config);
        }
        let mut sent_to = url.clone();
        if let Some((origin, dial)) = self.dial.as_ref().filter(|(origin, _)| origin_of(url).as_ref() == Ok(origin)) {
            // A port in the URL would win over the one to dial.
            let _ = sent_to.set_port(None);
            let addresses = Vec::from_iter(tokio::net::lookup_host(dial).await?);
            builder = builder.no_proxy().resolve_to_addrs(&origin.host, &addresses);
        }
        Ok(builder.build()?.request(method, sent_to).header(HOST, &url[Position::BeforeHost..Position::AfterPort]))
    }

    /// A `form` is posted.
    async fn ask(&self, url: &Url, form: Option<String>) -> Result<(StatusCode, Zeroizing<Vec<u8>>), Failure> {
        let asked = async {
            let request = match form {
                Some(form) => {
                    let request = self.request(Method::POST, url).await?;
                    request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
                }
                None => self.request(Method::GET, url).await?,
            };
            let (mut response, mut body) = (request.send().await?, Zeroizing::new(Vec::new()));
            while let Some(chunk) = response.chunk().await? {
                body.extend(chunk);
                if body.len() > MAX_ANSWER_BYTES {
                    return Err(format!("its answer is larger than the limit of {MAX_ANSWER_BYTES} bytes").into());
                }
            }
            Ok::<_, Box<dyn Error>>((response.status(), body))
        };
        asked.await.map_err(|error| {
            let cause = std::iter::successors(Some(&*error), |error| (*error).source()).last();
            failed(url.as_str(), cause.expect("the error itself is there"))
        })
    }
}

fn read_roots(path: &Path) -> Result<Vec<Blob>, Failure> {
    let bytes = files::read(path, MAX_CA_BYTES)?;
    let roots = CertificateDer::pem_slice_iter(files::without_bom(&bytes)).map(|der| Some(der.ok()?[..].into()));
    let roots = roots.collect::<Option<Vec<_>>>().filter(|roots| !roots.is_empty());
    roots.ok_or_else(|| files::unreadable(path, "it does not hold certificates as PEM"))
}

impl Provider {
    pub(super) async fn find(issuer: &str, way: Way) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Document {
            issuer: String,
            authorization_endpoint: String,
            token_endpoint: String,
            #[serde(default, rename = "authorization_response_iss_parameter_supported")]
            names_itself: bool,
        }

        let url = https(&format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/')))?;
        let (status, body) = way.ask(&url, None).await?;
        let document = serde_json::from_slice::<Document>(&body).ok().filter(|_| status.is_success());
        let missing = || failed(url.as_str(), format!("it answers {status}, and names no page to sign in at"));
        let document = document.ok_or_else(missing)?;
        if document.issuer != issuer {
            return Err(failed(issuer, format!("it calls itself {:?}; `url` must be exactly that", document.issuer)));
        }
        let (page, token_url) = (https(&document.authorization_endpoint)?, https(&document.token_endpoint)?);
        Ok(Self { page, names_itself: document.names_itself, token_url, way })
    }

    /// Gives the ID token. The other tokens are dropped.
    pub(super) async fn redeem(
        &self,
        client_id: &str,
        client_secret: Option<&Secret>,
        granted: &Authorization,
    ) -> Result<Secret, Failure> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Answer {
            id_token: Option<String>,
            error: String,
            error_description: String,
        }

        let secrets = [("code", &granted.code), ("code_verifier", &granted.verifier)].into_iter();
        let secrets = secrets.chain(client_secret.map(|secret| ("client_secret", secret)));
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "authorization_code")
            .append_pair("client_id", client_id)
            .append_pair("redirect_uri", &granted.redirect_url)
            .extend_pairs(secrets.map(|(name, secret)| (name, String::from_utf8_lossy(secret.expose()))))
            .finish();
        let (status, body) = self.way.ask(&self.token_url, Some(form)).await?;
        match serde_json::from_slice(&body).unwrap_or_default() {
            Answer { id_token: Some(token), .. } if status.is_success() => Ok(Secret::new(token.into())),
            Answer { error, error_description, .. } => {
                let remedy = "register the `audience` there as a public client, or give --client-secret";
                let cause = format!("it gave no ID token ({status} {error:.100} {error_description:.300}); {remedy}");
                Err(failed(self.token_url.as_str(), cause))
            }
        }
    }
}
