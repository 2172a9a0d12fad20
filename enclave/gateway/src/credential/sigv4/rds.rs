//! The token for a login to RDS: a presigned URL for the action `connect`, without its scheme.

use http::{HeaderMap, HeaderValue, header};
use percent_encoding::percent_encode;
use strongroom_protocol::deployment::Origin;

use super::{ALGORITHM, Canonical, Keys, Scope, sha256};
use crate::encoding::RESERVED;

pub(crate) struct RdsLogin {
    keys: Keys,
    scope: Scope,
    address: String,
    user: String,
}

impl RdsLogin {
    pub(crate) fn new(keys: Keys, region: &str, origin: &Origin, user: &str) -> Self {
        let scope = Scope { region: region.into(), service: "rds-db".into() };
        Self { keys, scope, address: origin.to_string(), user: user.into() }
    }

    /// `now` is in seconds since 1970.
    pub(crate) fn token(&self, now: u64) -> String {
        let mut headers = HeaderMap::new();
        let mut signer = self.keys.begin(&mut headers, &self.scope, now);
        headers.extend(HeaderValue::from_str(&self.address).ok().map(|address| (header::HOST, address)));
        let credential = format!("{}/{}", *signer.id, signer.scope);
        let always = [
            ("Action", "connect"),
            ("DBUser", &self.user),
            ("X-Amz-Algorithm", ALGORITHM),
            ("X-Amz-Credential", &credential),
            ("X-Amz-Date", &signer.time),
            ("X-Amz-Expires", "900"),
            ("X-Amz-SignedHeaders", "host"),
        ];
        let session_token = self.keys.session_token.as_ref().map(|token| ("X-Amz-Security-Token", token.as_bytes()));
        let parameters = always.map(|(name, value)| (name, value.as_bytes())).into_iter().chain(session_token);
        let query =
            Vec::from_iter(parameters.map(|(name, value)| format!("{name}={}", percent_encode(value, RESERVED))));
        let target = format!("/?{}", query.join("&"));
        let request = Canonical::new("GET", &target, false, &headers, |name| name == header::HOST, &sha256(b""));
        signer.sign("", &[&sha256(&request.text)]);
        format!("{}{target}&X-Amz-Signature={}", self.address, signer.last)
    }
}
