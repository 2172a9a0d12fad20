//! One webhook, and one request to it. Whoever knows its URL can post there, so no error or log line has any of it.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Certificate, Client, StatusCode, redirect};
use strongroom_protocol::Secret;
use strongroom_protocol::owner::Approval;
use url::{Host, Url};

use super::message::{Notice, Part};
use super::signature::{self, WebhookKey};
use crate::clock;

/// Less than a broker that is told to stop waits for its tasks.
const ANSWER_TIME: Duration = Duration::from_secs(8);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const MAX_URL_BYTES: usize = 4096;
const SLACK_HOSTS: [&str; 2] = ["hooks.slack.com", "hooks.slack-gov.com"];

pub type Webhooks = Vec<Arc<Webhook>>;

pub struct WebhookSettings {
    pub name: String,
    pub url: Secret,
    pub keys: Vec<WebhookKey>,
    /// All of them, if absent.
    pub deployments: Option<BTreeSet<String>>,
    pub include: BTreeSet<Part>,
    /// PEM, in place of the usual roots.
    pub ca: Option<Vec<u8>>,
}

pub struct Webhook {
    pub(super) name: String,
    url: Url,
    keys: Vec<WebhookKey>,
    deployments: Option<BTreeSet<String>>,
    include: BTreeSet<Part>,
    http: Client,
}

pub(super) struct Setback {
    pub(super) reason: String,
    /// How long the receiver has asked to be left alone.
    pub(super) pause: Option<Duration>,
}

impl Webhook {
    pub fn new(settings: WebhookSettings) -> Result<Self, String> {
        let WebhookSettings { name, url, keys, deployments, include, ca } = settings;
        let url = parse_url(&url).ok_or("its `url_file` must hold one https:// URL, or http:// for loopback")?;
        let http = Client::builder()
            .redirect(redirect::Policy::none())
            .timeout(ANSWER_TIME)
            // A connection that has lain idle may be dead, and the notice would wait for its timeout.
            .pool_max_idle_per_host(0)
            .user_agent(concat!("strongroom/", env!("CARGO_PKG_VERSION")));
        let http = match ca {
            Some(pem) => {
                let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
                http.tls_certs_only(roots.ok_or("its `ca` holds no PEM certificate")?)
            }
            None if url.scheme() == "http" => http.tls_certs_only([]),
            None => http.tls_certs_merge(
                webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().flat_map(|der| Certificate::from_der(der)),
            ),
        };
        let http = if is_loopback(&url) { http.no_proxy() } else { http };
        let http = http.build().map_err(|error| format!("no client can be made for it: {}", root_cause(error)))?;
        Ok(Self { name, url, keys, deployments, include, http })
    }

    pub(super) fn covers(&self, deployment: &str) -> bool {
        self.deployments.as_ref().is_none_or(|listed| listed.contains(deployment))
    }

    pub(super) async fn send(&self, approval: &Approval) -> Result<(), Setback> {
        let notice = Notice::of(approval, &self.include);
        let is_slack = self.url.host_str().is_some_and(|host| SLACK_HOSTS.contains(&host));
        let body = if is_slack { notice.for_slack() } else { notice.for_anyone() }.to_string();
        let (id, seconds) = (format!("approval_{}", approval.id()), clock::now_ms() / 1000);
        let request = self
            .http
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-signature", signature::sign(&self.keys, &id, seconds, &body))
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .body(body);
        // The answer's body is never read: it may be endless, and may repeat the URL.
        let answer = request.send().await.map_err(|error| Setback { reason: root_cause(error), pause: None })?;
        let status = answer.status();
        if status.is_success() {
            return Ok(());
        }
        let asked = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let pause = asked.filter(|_| matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE));
        let pause = pause.map(|seconds| Duration::from_secs(seconds).min(LONGEST_PAUSE));
        Err(Setback { reason: format!("it answered {status}"), pause })
    }
}

fn parse_url(text: &Secret) -> Option<Url> {
    let text = str::from_utf8(text.expose()).ok()?;
    let url = Url::parse(text).ok().filter(|_| text.len() <= MAX_URL_BYTES && !text.contains(char::is_whitespace))?;
    (url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url))).then_some(url)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

fn root_cause(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return format!("it did not answer in {ANSWER_TIME:?}");
    }
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    let cause = root.map(ToString::to_string).unwrap_or_default();
    // Some services put the secret in the host's name, which this error repeats.
    if cause.contains("not valid for name") { "its certificate is for another name".into() } else { cause }
}
