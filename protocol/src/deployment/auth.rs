//! The places in which an HTTP request carries a credential.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Blob;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpAuth {
    pub secret: String,
    pub scheme: AuthScheme,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum AuthScheme {
    Bearer,
    Header {
        name: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        prefix: String,
    },
    /// The secret is the password.
    Basic {
        user: String,
    },
    /// The secret is the user.
    BasicUser {
        password: String,
    },
    Query {
        name: String,
    },
    /// A member of the body's outermost object.
    Json {
        name: String,
    },
    Form {
        name: String,
    },
    /// The rest of the segment in which the prefix ends.
    Path {
        prefix: String,
    },
    /// The secret is the private key.
    Certificate {
        chain: ClientCertificate,
    },
    /// `key_id` names a secret. Without it the secret is federated, and has the key's id, the key and a session token.
    Sigv4 {
        key_id: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientCertificate {
    Der(Vec<Blob>),
    /// The name of a secret that has it as PEM.
    Secret(String),
}

impl HttpAuth {
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let second = match &self.scheme {
            AuthScheme::Sigv4 { key_id } => key_id.as_deref(),
            AuthScheme::Certificate { chain: ClientCertificate::Secret(name) } => Some(name.as_str()),
            _ => None,
        };
        std::iter::once(self.secret.as_str()).chain(second)
    }

    /// A private key stays in the gateway, and its certificate is no use without it.
    pub fn sent_secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets().filter(|_| !matches!(self.scheme, AuthScheme::Certificate { .. }))
    }

    /// The header that carries it, in lower case.
    pub fn header(&self) -> Option<&str> {
        match &self.scheme {
            AuthScheme::Header { name, .. } => Some(name),
            AuthScheme::Bearer | AuthScheme::Basic { .. } | AuthScheme::BasicUser { .. } | AuthScheme::Sigv4 { .. } => {
                Some("authorization")
            }
            _ => None,
        }
    }
}

/// As in the manifest, one credential stands alone and several stand in a list.
#[derive(Deserialize)]
#[serde(untagged)]
enum Written {
    Several(Vec<HttpAuth>),
    AtMostOne(Option<HttpAuth>),
}

pub(super) fn serialize<S: Serializer>(all: &[HttpAuth], serializer: S) -> Result<S::Ok, S::Error> {
    if all.len() > 1 { all.serialize(serializer) } else { all.first().serialize(serializer) }
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<HttpAuth>, D::Error> {
    Ok(match Written::deserialize(deserializer)? {
        Written::Several(all) => all,
        Written::AtMostOne(one) => one.into_iter().collect(),
    })
}
