//! What an owner says when adding a service.

use std::collections::BTreeMap;

use toml::Table;

const MAX_SETTING_BYTES: usize = 256;

/// What only the owner knows of a service. In `services.toml` it stands as `{user}` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    Region,
    Tenant,
    User,
    ClientId,
}

impl Setting {
    pub(super) const ALL: [Self; 4] = [Self::Region, Self::Tenant, Self::User, Self::ClientId];

    /// Its option on the command line, without the dashes.
    pub fn option(self) -> &'static str {
        match self {
            Self::Region => "region",
            Self::Tenant => "tenant",
            Self::User => "user",
            Self::ClientId => "client-id",
        }
    }

    pub(super) fn mark(self) -> String {
        format!("{{{}}}", self.option())
    }

    pub(super) fn check(self, value: &str) -> Result<(), String> {
        // These stand in URLs, where a dot or a slash would lead to another host.
        let is_label = matches!(self, Self::Region | Self::Tenant);
        let fits = |c: char| if is_label { c.is_ascii_alphanumeric() || c == '-' } else { !c.is_control() && c != '{' };
        if (1..=MAX_SETTING_BYTES).contains(&value.len()) && value.chars().all(fits) {
            return Ok(());
        }
        let kind = if is_label { "ASCII letters, digits and `-`" } else { "bytes on one line, without braces" };
        Err(format!("--{} takes 1 to {MAX_SETTING_BYTES} {kind}", self.option()))
    }
}

#[derive(Default)]
pub struct Choices {
    /// Of the secret and the upstream. The names of further ones begin with it.
    pub name: String,
    pub write: bool,
    pub url: Option<String>,
    pub settings: BTreeMap<Setting, String>,
    /// The names of the service's further secrets, in order, if they are declared already.
    pub extra_secrets: Vec<String>,

    /// For an imported server, which also gets the rules that such servers need, and may run billed work.
    pub for_server: bool,
    /// The secret's name, if it is not the upstream's.
    pub secret: Option<String>,
    /// In place of the service's own.
    pub auth: Option<Vec<Table>>,
    /// Where the secret is read from, in place of the service's usual variable.
    pub source: Option<String>,
    /// Where a refresh token is read from, in place of a login.
    pub refresh_token: Option<String>,
}
