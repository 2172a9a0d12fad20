//! A real `oidc-provider`, and the API that takes its tokens.

use std::net::SocketAddr;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde::Deserialize;
use serde_json::{Value, json};
use strongroom_test_support::{Daemon, Project, repository, tool, wait_until};

use crate::mock::{CLIENT_SECRET, RSA_KEY};
use crate::rig::Site;

pub(crate) struct Provider {
    pub(crate) address: SocketAddr,
    pub(crate) ca: String,
    control: String,
    _running: (Daemon, Project),
}

#[derive(Debug, Deserialize)]
pub(crate) struct Seen {
    pub(crate) access: Vec<String>,
    pub(crate) refresh: Vec<String>,
    pub(crate) grants: Vec<String>,
    pub(crate) refusals: Vec<String>,
    /// Requests to the API with a token that it does not take.
    pub(crate) stale: u64,
    pub(crate) held: u64,
}

impl Provider {
    /// Its tokens say that they last `life` seconds, and are taken for an hour longer.
    pub(crate) fn start(life: u64) -> Option<Self> {
        Self::with_slack(life, 3600)
    }

    pub(crate) fn with_slack(life: u64, slack: u64) -> Option<Self> {
        let (node, packages) = (tool("node/bin/node")?, tool("oauth")?);
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Provider's authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let (ca, key) =
            (CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
        let names = CertificateParams::new(["login.test".into(), "api.test".into()]).unwrap();
        let settings = json!({
            "cert": names.signed_by(&key, &ca).unwrap().pem(), "key": key.serialize_pem(),
            "secret": CLIENT_SECRET, "clientKey": *RSA_KEY, "life": life, "slack": slack,
        });
        let folder = Project::empty();
        folder.write("settings.json", settings.to_string());
        let mut command = folder.program(node, "");
        command.arg(repository().join("tests/minting/fixtures/provider.mjs")).arg(packages).arg("settings.json");
        let daemon = Daemon::start(command);
        let ready = daemon.line_with("ready");
        let [_, port, control] = Vec::from_iter(ready.split(' '))[..] else { panic!("{ready}") };
        let (address, control) = (format!("127.0.0.1:{port}").parse().unwrap(), format!("http://127.0.0.1:{control}"));
        Some(Self { address, ca: ca.pem(), control, _running: (daemon, folder) })
    }

    pub(crate) fn order(&self, order: &str) -> Value {
        let client = reqwest::blocking::Client::builder().no_proxy().timeout(None).tls_certs_only([]).build().unwrap();
        client.get(format!("{}/{order}", self.control)).send().unwrap().json().unwrap()
    }

    pub(crate) fn seen(&self) -> Seen {
        serde_json::from_value(self.order("seen")).unwrap()
    }

    /// The refresh token of a new grant.
    pub(crate) fn seed(&self) -> String {
        self.order("seed").as_str().unwrap().into()
    }

    pub(crate) fn await_more_tokens(&self, count: usize) {
        let before = self.seen().access.len();
        wait_until("more tokens", || self.seen().access.len() >= before + count);
    }

    /// `more` are the keys that say which grant it is.
    pub(crate) fn oauth(&self, more: &str) -> String {
        format!(
            "oauth = {{ token_url = 'https://login.test/token', ca = 'ca.pem', dial = '{}', {more} }}",
            self.address
        )
    }

    /// A site whose secret `api` is minted here, and whose tools call this API.
    pub(crate) fn site(&self, more: &str) -> Site {
        let site = Site::new();
        site.write("ca.pem", &self.ca);
        site.write("api.pem", &self.ca);
        site.write("client-secret", CLIENT_SECRET);
        site.replace("strongroom.toml", &site.api.address.to_string(), &self.address.to_string());
        site.replace("strongroom.toml", "from = \"file:token\"", &self.oauth(more));
        site.replace("strongroom.toml", "/items\"]", "/items\"]\nlimits.time = '10m'");
        site
    }
}
