//! `[webhooks]` in `broker.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use strongroom_broker::notify::{Part, Webhook, WebhookKey, WebhookSettings, Webhooks};
use strongroom_local::files;
use strongroom_project::owner::secrets;

const MAX_WEBHOOKS: usize = 64;
const MAX_NAME_BYTES: usize = 64;
const MAX_KEYS: usize = 4;
const MAX_CA_BYTES: usize = 1 << 20;
const MAKE_A_KEY: &str = "`openssl rand -base64 32` prints one";

#[derive(Default, Deserialize)]
pub(super) struct WebhooksEntry(BTreeMap<String, Entry>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    url_file: Option<PathBuf>,
    /// Read only to be refused in our own words, as the parser's would repeat it.
    url: Option<String>,
    #[serde(default)]
    keys: Vec<PathBuf>,
    deployments: Option<BTreeSet<String>>,
    #[serde(default)]
    include: BTreeSet<Part>,
    ca: Option<PathBuf>,
}

impl WebhooksEntry {
    /// Paths are relative to `folder`.
    pub(super) fn read(&self, folder: &Path) -> Result<Webhooks, String> {
        if self.0.len() > MAX_WEBHOOKS {
            return Err(format!("[webhooks] has more than {MAX_WEBHOOKS}; let one serve several deployments"));
        }
        let read = |(name, entry): (&String, &Entry)| {
            entry.read(name, folder).map(Arc::new).map_err(|cause| format!("[webhooks.{name}]: {cause}"))
        };
        self.0.iter().map(read).collect()
    }
}

impl Entry {
    fn read(&self, name: &str, folder: &Path) -> Result<Webhook, String> {
        // The name is a label in the metrics.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err(format!("a name is up to {MAX_NAME_BYTES} letters, digits, `-` and `_`"));
        }
        let is_a_url = |path: &&PathBuf| path.to_string_lossy().contains("://");
        let (Some(url_file), None) = (self.url_file.as_ref().filter(|path| !is_a_url(path)), &self.url) else {
            return Err("a webhook's URL is a secret; put it in a file, and name that file in `url_file`".into());
        };
        if !(1..=MAX_KEYS).contains(&self.keys.len()) {
            return Err(format!("`keys` needs 1 to {MAX_KEYS} files, each with a key to sign with; {MAKE_A_KEY}"));
        }
        if self.deployments.as_ref().is_some_and(BTreeSet::is_empty) {
            return Err("`deployments` is empty, so it would be told of nothing; list some, or leave it out".into());
        }
        let secret = |path: &Path| secrets::from_file(&folder.join(path)).map_err(|failure| failure.message);
        let key = |path: &PathBuf| {
            if path.to_string_lossy().starts_with("whsec_") && !folder.join(path).exists() {
                return Err("`keys` names files; put the key in one".into());
            }
            let unfit = || format!("{} is not 24 to 64 bytes in base64; {MAKE_A_KEY}", path.display());
            WebhookKey::parse(&secret(path)?).ok_or_else(unfit)
        };
        let ca = self.ca.as_ref().map(|path| files::read(&folder.join(path), MAX_CA_BYTES)).transpose();
        Webhook::new(WebhookSettings {
            name: name.into(),
            url: secret(url_file)?,
            keys: self.keys.iter().map(key).collect::<Result<_, String>>()?,
            deployments: self.deployments.clone(),
            include: self.include.clone(),
            ca: ca.map_err(|failure| failure.message)?.map(|pem| files::without_bom(&pem).into()),
        })
    }
}
