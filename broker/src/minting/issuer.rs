//! The broker as an OpenID issuer: its signed word that a deployment has attested, and what others check that with.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use serde_json::{Value, json};
use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Digest, random};
use url::Url;
use zeroize::Zeroizing;

use super::jwt::RsaKey;

/// Ends an emulated broker's issuer, and no other's.
const EMULATED_PATH: &str = "/emulated";
const CONFIGURATION: &str = ".well-known/openid-configuration";
const KEYS: &str = "jwks.json";
/// For a relying party whose clock is behind.
const BACKDATED_SECONDS: u64 = 30;

/// What evidence has shown to be running.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Attested {
    pub(crate) deployment: String,
    pub(crate) workload: Option<String>,
    pub(crate) mode: Mode,
    pub(crate) digest: Digest,
}

impl Attested {
    /// It has the mode in it, as AWS and Entra can match on nothing else.
    pub(super) fn subject(&self) -> String {
        let workload = self.workload.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
        format!("{}:{}{workload}", self.mode, self.deployment)
    }
}

/// A key of the issuer's. Its file says which kind of broker it is for, so that none serves both.
pub struct IssuerKey {
    key: RsaKey,
    is_emulated: bool,
}

fn label(emulated: bool) -> &'static str {
    if emulated { "EMULATED PRIVATE KEY" } else { "PRIVATE KEY" }
}

impl IssuerKey {
    /// A new one, as its file holds it.
    pub fn generate_pem(emulated: bool) -> Zeroizing<String> {
        let der = KeyPair::generate(KeySize::Rsa2048).and_then(|pair| pair.as_der()).expect("a key can be made");
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        Zeroizing::new(pem::encode_config(&pem::Pem::new(label(emulated), der.as_ref()), config))
    }

    pub fn from_file_bytes(bytes: &[u8]) -> Result<Self, &'static str> {
        let mut key = RsaKey::read(bytes).ok_or("it is no RSA private key; `strongroom broker keygen` makes one")?;
        key.id = key.jwk()["kid"].as_str().map(String::from);
        Ok(Self { key, is_emulated: pem::parse(bytes).is_ok_and(|block| block.tag() == label(true)) })
    }
}

pub struct Issuer {
    url: String,
    key: RsaKey,
    /// The public halves of all its keys.
    published: Vec<Value>,
}

impl Issuer {
    /// The first of `keys` signs. The others are only published, for a rotation.
    pub fn new(url: &str, keys: Vec<IssuerKey>, emulated: bool) -> Result<Self, String> {
        let parsed = Url::parse(url).map_err(|error| format!("the issuer is not a URL: {error}"))?;
        let has_scheme = parsed.scheme() == "https" || emulated && parsed.scheme() == "http";
        let is_plain = parsed.query().is_none() && parsed.fragment().is_none() && parsed.username().is_empty();
        if !has_scheme || !is_plain {
            return Err("the issuer is an https:// URL with no user, query or fragment".into());
        }
        let url = parsed.as_str().trim_end_matches('/');
        let url = match (emulated, url.ends_with(EMULATED_PATH)) {
            (false, true) => return Err(format!("only an emulated broker's issuer ends in {EMULATED_PATH}")),
            (true, false) => format!("{url}{EMULATED_PATH}"),
            _ => url.into(),
        };
        if keys.iter().any(|key| key.is_emulated != emulated) {
            return Err("emulated and production brokers share no key; make one with `strongroom broker keygen`".into());
        }
        let published = keys.iter().map(|key| key.key.jwk()).collect();
        let first = keys.into_iter().next().ok_or("`keys` needs at least one; `strongroom broker keygen` makes it")?;
        Ok(Self { url, key: first.key, published })
    }

    /// The `iss` of its tokens.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// OpenID discovery: two files, each with its path below [`Self::url`].
    pub fn discovery(&self) -> [(&'static str, Value); 2] {
        let configuration = json!({
            "issuer": self.url,
            "jwks_uri": format!("{}/{KEYS}", self.url),
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
            "scopes_supported": ["openid"],
            "claims_supported": ["iss", "sub", "aud", "iat", "nbf", "exp", "jti", "mode", "deployment", "workload", "digest"],
        });
        [(CONFIGURATION, configuration), (KEYS, json!({ "keys": self.published }))]
    }

    /// The file of [`Self::discovery`] that has this path on the issuer's host.
    pub(crate) fn file_at(&self, path: &str) -> Option<Value> {
        let own = Url::parse(&self.url).ok()?;
        let below = path.strip_prefix(own.path().trim_end_matches('/'))?.strip_prefix('/')?;
        self.discovery().into_iter().find_map(|(name, file)| (name == below).then_some(file))
    }

    pub(super) fn sign(&self, attested: &Attested, audience: &str, now_ms: u64, life_ms: u64) -> Zeroizing<String> {
        let issued = (now_ms / 1000).saturating_sub(BACKDATED_SECONDS);
        let mut claims = json!({
            "iss": self.url,
            "sub": attested.subject(),
            "aud": audience,
            "iat": issued,
            "nbf": issued,
            "exp": (now_ms + life_ms).div_ceil(1000),
            "jti": hex::encode(random::<16>()),
            "mode": attested.mode,
            "deployment": attested.deployment,
        });
        match &attested.workload {
            Some(name) => claims["workload"] = json!(name),
            None => claims["digest"] = json!(attested.digest),
        }
        self.key.sign(&claims)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_emulated_issuer_shares_neither_name_nor_key_with_a_production_one() {
        let [production, emulated] = [false, true].map(IssuerKey::generate_pem);
        let issuer = |url: &str, pem: &str, emulated| {
            Issuer::new(url, vec![IssuerKey::from_file_bytes(pem.as_bytes()).unwrap()], emulated)
                .map(|issuer| issuer.url)
        };
        assert_eq!(issuer("https://id.example/", &production, false).unwrap(), "https://id.example");
        assert_eq!(issuer("https://id.example/", &emulated, true).unwrap(), "https://id.example/emulated");
        assert!(issuer("https://id.example/", &production, true).unwrap_err().contains("share no key"));
        assert!(issuer("https://id.example/", &emulated, false).unwrap_err().contains("share no key"));
        assert!(issuer("https://id.example/emulated/", &production, false).unwrap_err().contains("only an emulated"));
        assert!(issuer("http://id.example/", &production, false).unwrap_err().contains("https://"));
    }
}
