//! What a broker holds for one caller under one `per_caller` secret.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strongroom_protocol::{Digest, Secret, wire};

use super::Login;
use crate::grants::Identity;

/// How much of a row's key says whose it is.
pub(super) const HOLDER_BYTES: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Own {
    pub(crate) deployment: String,
    pub(crate) holder: Identity,
    /// Absent in the row which says that the caller was forgotten.
    pub(crate) secret: Option<String>,
    /// See [`strongroom_protocol::personal::broker::Change::mark`]. A refresh leaves it as it is.
    pub(crate) mark: u64,
    /// Absent once it is deleted. The row stays for a while, for enclaves that have yet to hear of that.
    pub(crate) content: Option<Content>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Content {
    Value(Arc<Secret>),
    /// With the [key](crate::grants::Source::login_key) of the secret's table, as it serves no other.
    Login(Digest, Box<Login>),
}

impl Own {
    /// The keys of one caller's rows begin alike.
    pub(crate) fn key_of(deployment: &str, holder: &Identity, secret: Option<&str>) -> Digest {
        let mut key = Digest::of(&wire::encode(&(deployment, holder)));
        key.0[HOLDER_BYTES..].copy_from_slice(&Digest::of(&wire::encode(&secret)).0[HOLDER_BYTES..]);
        key
    }

    pub(crate) fn key(&self) -> Digest {
        Self::key_of(&self.deployment, &self.holder, self.secret.as_deref())
    }

    pub(crate) fn login(&self) -> Option<&Login> {
        if let Some(Content::Login(_, login)) = &self.content { Some(login) } else { None }
    }

    /// `None` unless it holds a login.
    pub(super) fn with_login(&self, login: Login) -> Option<Self> {
        let Some(Content::Login(table, _)) = self.content else { return None };
        Some(Self { content: Some(Content::Login(table, login.into())), ..self.clone() })
    }
}
