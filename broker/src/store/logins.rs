//! Refresh tokens. A provider may take each only once, so they are kept apart from what pushes bring and take away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strongroom_protocol::minting::{Binding, Lasting};
use strongroom_protocol::{Digest, Secret, random, wire};

use super::{Own, StoreError, Transaction};
use crate::grants::Grants;
use crate::token::Token;

/// One grant of a provider's, from its first refresh token to its latest.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Login {
    /// See [`crate::grants::Source::login_key`].
    pub(crate) key: Digest,
    /// Whose deployments may use it.
    pub(crate) owner: Option<String>,
    /// Of the endpoint and the client, as it is sent to no others.
    pub(crate) client: Digest,
    /// The clients that the provider has refused its first refresh token to. None of them sends it again.
    #[serde(default)]
    pub(crate) refused_to: BTreeSet<Digest>,
    /// Set if its provider was discovered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) binding: Option<Binding>,
    /// Absent if the provider gave none, or once the login is lost.
    pub(crate) refresh_token: Option<Arc<Secret>>,
    /// By a digest of what was asked for.
    pub(crate) tokens: BTreeMap<Digest, Arc<Token>>,
    /// Absent for a refresh token that was pushed.
    pub(crate) login_ms: Option<u64>,
    pub(crate) rotation: Rotation,
    pub(crate) claim: Option<Claim>,
    /// The refresh token has been sent, and no answer was stored.
    pub(crate) is_in_doubt: bool,
    pub(crate) lost: Option<Loss>,
    /// Rises with each new token, and with a loss.
    pub(crate) edition: u64,
    pub(crate) changed_ms: u64,
}

/// One broker's sole right to send the refresh token.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) id: u64,
    pub(crate) until_ms: u64,
    /// It has run out once, and this is its holder's last chance.
    pub(crate) is_overdue: bool,
}

/// Whether the provider has replaced the refresh token, in the refreshes so far.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Rotation {
    Unknown,
    Never,
    Seen,
}

impl Rotation {
    /// Some providers replace it only now and then.
    pub(crate) fn after(self, was_replaced: bool) -> Self {
        if was_replaced || self == Self::Seen { Self::Seen } else { Self::Never }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Loss {
    /// The provider refused the refresh token.
    Withdrawn,
    /// It did so after a refresh whose answer was never stored.
    Interrupted,
    Restored,
    Unused,
}

impl Loss {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Withdrawn => "withdrawn",
            Self::Interrupted => "interrupted",
            Self::Restored => "restored",
            Self::Unused => "unused",
        }
    }
}

impl Login {
    pub(crate) fn new(key: Digest, owner: Option<String>, client: Digest, refresh_token: Option<Arc<Secret>>) -> Self {
        Self {
            key,
            owner,
            client,
            refused_to: BTreeSet::new(),
            binding: None,
            refresh_token,
            tokens: BTreeMap::new(),
            login_ms: None,
            rotation: Rotation::Unknown,
            claim: None,
            is_in_doubt: false,
            lost: None,
            edition: 0,
            changed_ms: 0,
        }
    }

    /// It was pushed, and the provider has never taken it, perhaps because of a slip in the secret's table.
    pub(crate) fn is_untaken(&self) -> bool {
        let may_be_good = matches!(self.lost, None | Some(Loss::Withdrawn));
        self.login_ms.is_none() && self.rotation == Rotation::Unknown && may_be_good
    }

    /// The row stays, so that no push starts over from the first refresh token.
    pub(crate) fn lost_by(self, loss: Loss) -> Self {
        let (tokens, edition) = (BTreeMap::new(), self.edition + 1);
        let binding = self.binding.map(|binding| Binding { registration: None, ..binding });
        Self { binding, refresh_token: None, tokens, claim: None, lost: Some(loss), edition, ..self }
    }
}

/// The table, which every broker also keeps in memory.
#[derive(Clone, Default)]
pub(crate) struct Logins {
    /// Each with the name of its row. That is random, as a key could confirm a guess at a refresh token.
    by_key: BTreeMap<Digest, (String, Arc<Login>)>,
    /// Of each sealed row.
    digests: BTreeMap<String, Digest>,
}

impl Logins {
    pub(crate) fn get(&self, key: &Digest) -> Option<&Login> {
        self.by_key.get(key).map(|(_, login)| &**login)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Login> {
        self.by_key.values().map(|(_, login)| &**login)
    }

    fn digest(&self) -> Option<Digest> {
        (!self.digests.is_empty()).then(|| Digest::of(&wire::encode(&self.digests)))
    }

    fn insert(&mut self, row: String, login: Login, sealed: &[u8]) {
        self.digests.insert(row.clone(), Digest::of(sealed));
        self.by_key.insert(login.key, (row, login.into()));
    }
}

fn place(row: &str) -> String {
    format!("login {row}")
}

impl Transaction<'_> {
    pub(crate) fn logins(&self) -> Arc<Logins> {
        self.view.logins.clone()
    }

    /// An owner's or a caller's.
    pub(crate) fn login(&self, key: &Digest) -> Option<Login> {
        self.view.logins.get(key).or_else(|| self.view.personal.get(key)?.login()).cloned()
    }

    /// A caller's login is put back in its row, which only the caller can make.
    pub(crate) fn put_login(&mut self, login: Login) -> Result<(), StoreError> {
        let login = Login { changed_ms: self.now_ms, ..login };
        if let Some(own) = self.view.personal.get(&login.key) {
            return own.with_login(login).map_or(Ok(()), |own| self.put_own(own));
        }
        let logins = Arc::make_mut(&mut self.view.logins);
        let row = logins.by_key.get(&login.key).map_or_else(|| hex::encode(random::<16>()), |(row, _)| row.clone());
        let sealed = self.keys.seal(&place(&row), &login);
        logins.insert(row.clone(), login, &sealed);
        self.view.head.logins = logins.digest();
        self.put_sealed_login(&row, sealed)
    }

    pub(super) fn put_sealed_login(&mut self, row: &str, sealed: Vec<u8>) -> Result<(), StoreError> {
        let statement = "INSERT INTO logins (id, sealed) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET sealed = $2";
        self.database.run(statement, &[row.into(), sealed.into()]).map(drop)
    }

    pub(super) fn sealed_logins(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let rows = self.database.run("SELECT id, sealed FROM logins", &[])?;
        rows.into_iter().map(|mut row| Ok((row.text()?, row.bytes()?))).collect()
    }

    pub(super) fn load_logins(&mut self) -> Result<(), StoreError> {
        let mut logins = Logins::default();
        for (row, sealed) in self.sealed_logins()? {
            logins.insert(row.clone(), self.keys.open(&place(&row), &sealed)?, &sealed);
        }
        if logins.digest() != self.view.head.logins {
            return Err(StoreError::Altered("its logins are not those that a broker last wrote".into()));
        }
        self.view.logins = Arc::new(logins);
        Ok(())
    }

    pub(super) fn reseal_logins(&mut self) -> Result<(), StoreError> {
        for (row, sealed) in self.sealed_logins()? {
            if !self.keys.is_current(&place(&row), &sealed) {
                self.put_login(self.keys.open(&place(&row), &sealed)?)?;
            }
        }
        Ok(())
    }

    /// The store has gone back, so whatever a provider rotates may have been spent since.
    pub(super) fn lose_rotating_logins(&mut self) -> Result<(), StoreError> {
        let may_be_sent = |login: &Login| login.refresh_token.is_some() || login.is_untaken();
        let (of_owners, of_callers) = (self.logins(), self.personal());
        let logins = of_owners.iter().chain(of_callers.changed_after(0).filter_map(Own::login));
        for login in logins.filter(|login| login.rotation != Rotation::Never && may_be_sent(login)) {
            self.put_login(login.clone().lost_by(Loss::Restored))?;
        }
        Ok(())
    }

    /// The same goes for a restored deployment's pushed refresh tokens that the store has no record of.
    pub(crate) fn lose_unknown_logins(&mut self, grants: &Grants) -> Result<(), StoreError> {
        let pushed = grants.sources().filter(|source| source.credential(Lasting::RefreshToken).is_some());
        for key in pushed.filter_map(|source| source.login_key()) {
            if self.view.logins.get(&key).is_none() {
                self.put_login(Login::new(key, grants.owner.clone(), Digest::ZERO, None).lost_by(Loss::Restored))?;
            }
        }
        Ok(())
    }

    /// Wipes the tokens of logins that no deployment has, and that were last used before then.
    pub(crate) fn forget_logins(&mut self, before_ms: u64) -> Result<(), StoreError> {
        let (catalog, logins) = (self.catalog(), self.logins());
        let sources = || catalog.iter().flat_map(|(_, grants)| grants.sources());
        let idle = logins.iter().filter(|login| login.lost.is_none() && login.changed_ms < before_ms);
        for login in idle.filter(|login| sources().all(|source| source.login_key() != Some(login.key))) {
            self.put_login(login.clone().lost_by(Loss::Unused))?;
        }
        Ok(())
    }
}
