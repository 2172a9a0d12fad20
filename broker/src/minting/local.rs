//! The logins of a broker that keeps nothing else: a store in a folder, which all of one user's local stacks share.

use std::path::PathBuf;

use strongroom_protocol::minting::{Authorization, Minted};
use strongroom_protocol::owner::LoggedIn;
use strongroom_protocol::{Check, Failure, PublicKey, Secret};

use super::claim::Refreshed;
use super::login;
use super::order::Order;
use super::reach::{Network, Reach};
use crate::grants::{Identity, Source};
use crate::store::{Content, Own, Store};

pub struct LocalLogins {
    /// Made at first use. A user without a home has none, and can use all but logins.
    pub folder: Option<PathBuf>,
}

/// What a caller gives for a `per_caller` secret.
pub enum Given<'a> {
    Value(Secret),
    Login(Box<Minted>, &'a Authorization),
    Nothing,
}

impl LocalLogins {
    /// The one owner of a local stack.
    pub const OWNER: &str = "local";

    /// A local stack dials what its own user's manifest names.
    pub fn reach() -> Reach {
        Reach { networks: vec![Network::Any], hosts: None }
    }

    /// Needs no stack. One that is running takes up the login by itself.
    pub async fn login(
        &self,
        deployment: &str,
        secret: &str,
        minted: Minted,
        authorization: &Authorization,
    ) -> Result<LoggedIn, Failure> {
        let order = order(deployment, secret, minted);
        login::redeem(&order, Self::OWNER.into(), authorization, &self.open().await?, &Self::reach()).await
    }

    /// The same for the `per_caller` secret of the caller with this key. So `lock` can have it, with no stack.
    pub async fn give(
        &self,
        deployment: &str,
        (caller, key): (&str, PublicKey),
        secret: &str,
        given: Given<'_>,
    ) -> Result<LoggedIn, Failure> {
        let (store, holder) = (self.open().await?, Identity::Key(key));
        let mut own =
            Own { deployment: deployment.into(), holder, secret: Some(secret.into()), mark: 0, content: None };
        let mut logged_in = LoggedIn { ends: None };
        match given {
            Given::Value(value) => own.content = Some(Content::Value(value.into())),
            Given::Login(minted, authorization) => {
                let order = Order { caller: Some((caller.into(), own.key())), ..order(deployment, secret, *minted) };
                let (login, ends) = login::obtain(&order, authorization, &store, &Self::reach()).await?;
                own.content = order.source.login_key().map(|table| Content::Login(table, login.into()));
                logged_in.ends = ends;
            }
            Given::Nothing => {}
        }
        store.write(|transaction| transaction.change_own(own)).await?;
        Ok(logged_in)
    }

    /// What the secret's last login asked a discovered provider for.
    pub async fn scopes(&self, deployment: &str, secret: &str, minted: Minted) -> Result<Vec<String>, Failure> {
        let logins = self.open().await?.read(|transaction| Ok(transaction.logins())).await?;
        Ok(Refreshed::of(&order(deployment, secret, minted))
            .map(|wanted| wanted.scopes_in(&logins))
            .unwrap_or_default())
    }

    /// The same for the caller with this key.
    pub async fn scopes_of(&self, deployment: &str, key: PublicKey, secret: &str) -> Result<Vec<String>, Failure> {
        let login = self.open().await?.login(&Own::key_of(deployment, &Identity::Key(key), Some(secret)));
        Ok(login.and_then(|login| login.binding).map(|binding| binding.scopes).unwrap_or_default())
    }

    pub(super) async fn open(&self) -> Result<Store, Failure> {
        let folder = self.folder.clone().ok_or_else(|| {
            Failure::usage(Check::Login, "there is no home folder to keep logins in; set XDG_STATE_HOME to a folder")
        })?;
        Store::open_shared(&folder.join("logins.db")).await.map_err(|failure| Failure {
            message: format!("{failure}; XDG_STATE_HOME chooses another folder for logins"),
            ..failure
        })
    }
}

fn order(deployment: &str, secret: &str, minted: Minted) -> Order {
    let (owner, source) = (Some(LocalLogins::OWNER.into()), Source::new(deployment, secret, minted).into());
    Order { deployment: deployment.into(), owner, secret: secret.into(), source, caller: None }
}
