//! Explains a login to a database.

use strongroom_protocol::deployment::{Origin, Upstream};
use strongroom_protocol::rules::{Denied, Login, decide_login};
use url::Url;

pub(super) fn is_scheme(scheme: &str) -> bool {
    matches!(scheme, "postgres" | "postgresql")
}

/// The name of the upstream that grants the login.
pub(super) fn decide<'a>(
    upstreams: impl Iterator<Item = (&'a str, &'a Upstream)>,
    origin: &Origin,
    url: &Url,
) -> Result<&'a str, Denied> {
    decide_login(upstreams, origin, &login_of(url))
}

/// Reads the URL as libpq does: its query overrides its user and database.
fn login_of(url: &Url) -> Login {
    let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let written = [("user", url.username()), ("database", url.path().trim_start_matches('/'))];
    let written = written.map(|(name, value)| (name.to_owned(), decoded(value)));
    let query = url.query_pairs().map(|(name, value)| (name.replace("dbname", "database"), value.into_owned()));
    Login::from_parameters(written.into_iter().chain(query))
}
