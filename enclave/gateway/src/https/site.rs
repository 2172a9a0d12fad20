use strongroom_protocol::deployment::{Http, Origin};

/// The host that one proxy stands in for.
#[derive(Clone)]
pub(crate) struct Site {
    pub(super) upstream: String,
    pub(super) origin: Origin,
    /// Without TLS.
    pub(super) is_plain: bool,
    pub(super) has_credential: bool,
}

impl Site {
    pub(crate) fn new(upstream: &str, origin: &Origin, http: &Http) -> Self {
        let has_credential = !http.auth.is_empty();
        // Whatever a deployment says, no credential leaves without TLS.
        Self {
            upstream: upstream.into(),
            origin: origin.clone(),
            is_plain: http.plain && !has_credential,
            has_credential,
        }
    }

    /// One of the hosts that a wildcard stands for.
    pub(crate) fn at(&self, host: &str) -> Self {
        Self { origin: Origin { host: host.into(), port: self.origin.port }, ..self.clone() }
    }

    pub(super) fn usual_port(&self) -> u16 {
        if self.is_plain { 80 } else { 443 }
    }

    pub(super) fn authority(&self) -> String {
        if self.origin.port == self.usual_port() { self.origin.host.clone() } else { self.origin.to_string() }
    }

    pub(super) fn url(&self, target: impl std::fmt::Display) -> String {
        format!("{}://{}{target}", if self.is_plain { "http" } else { "https" }, self.authority())
    }
}
