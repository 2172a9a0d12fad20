//! Where a service is: the upstream's `url`, and the path under which it is served there.

use url::{Position, Url};

const MAX_BYTES: usize = 512;

#[derive(PartialEq, Eq)]
pub(super) struct Address {
    pub(super) url: String,
    pub(super) path: Vec<String>,
}

impl Address {
    /// `example` is a URL of the same service. No error quotes `text`, which may have a password in it.
    pub(super) fn parse(text: &str, example: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is longer than the limit of {MAX_BYTES} bytes"));
        }
        let scheme = example.split(':').next().unwrap_or_default();
        let url = Url::parse(text).map_err(|error| error.to_string())?;
        if url.scheme().replace("postgresql", "postgres") != scheme {
            return Err(format!("it must begin with {scheme}://"));
        }
        if url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err("leave out the password, the query and the fragment".into());
        }
        if text.contains('*') || url.host_str().is_none_or(|host| host.contains('*')) {
            return Err("name one host and path, as strangers may own others that a wildcard stands for".into());
        }
        if scheme != "https" {
            return Ok(Self { url: url.into(), path: Vec::new() });
        }
        if !url.username().is_empty() {
            return Err("leave out the user".into());
        }
        let path = url.path().split('/').filter(|segment| !segment.is_empty()).map(String::from).collect();
        Ok(Self { url: url[..Position::BeforePath].into(), path })
    }

    /// What goes before each of these paths. Clients are often given a URL that has their start in it already, such as
    /// GitLab's `/api/v4`, so the path ends before a segment that one of them begins with.
    pub(super) fn prefix_for(&self, paths: &[&str]) -> String {
        let begins_one = |segment: &String| paths.iter().any(|path| path.split('/').nth(1) == Some(segment));
        self.path.iter().take_while(|segment| !begins_one(segment)).map(|segment| format!("/{segment}")).collect()
    }
}
