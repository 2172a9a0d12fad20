//! What is held for one caller alone, and what that caller can ask about it.

pub mod broker;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Secret;
use crate::minting::{Authorization, LoginPage, OAuth};

pub const MAX_VALUE_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered with [`Answer::Secrets`].
    List,
    /// Answered with [`Answer::Page`].
    Describe {
        secret: String,
    },
    /// Has the broker redeem what a browser brought back. Answered with [`Answer::LoggedIn`].
    Login {
        secret: String,
        authorization: Box<Authorization>,
    },
    /// For a secret with `oauth`, the value is a refresh token.
    Set {
        secret: String,
        value: Secret,
    },
    Unset {
        secret: String,
    },
    /// Deletes the caller's secrets and volumes.
    Forget,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// For each `per_caller` secret in the caller's reach, whether it has a value.
    Secrets(BTreeMap<String, bool>),
    /// `None` for a secret that takes a value.
    Page(Option<Box<Page>>),
    /// With when the login ends, if the provider gave no refresh token and its access token expires.
    LoggedIn {
        ends: Option<String>,
    },
}

/// What a caller who has no manifest needs in order to log in.
#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub oauth: OAuth,
    pub page: LoginPage,
    /// What the caller's last login asked a discovered provider for.
    pub scopes: Vec<String>,
}
