//! The logins of a broker that keeps nothing else: a store in a folder, which all of one user's local stacks share.

use std::path::PathBuf;

use strongroom_protocol::minting::{Authorization, Minted};
use strongroom_protocol::owner::LoggedIn;
use strongroom_protocol::{Check, Failure};

use super::claim::Refreshed;
use super::login;
use super::order::Order;
use super::reach::{Network, Reach};
use crate::grants::Source;
use crate::store::Store;

pub struct LocalLogins {
    /// Made at first use. A user without a home has none, and can use all but logins.
    pub folder: Option<PathBuf>,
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

    /// What the secret's last login asked a discovered provider for.
    pub async fn scopes(&self, deployment: &str, secret: &str, minted: Minted) -> Result<Vec<String>, Failure> {
        let logins = self.open().await?.read(|transaction| Ok(transaction.logins())).await?;
        Ok(Refreshed::of(&order(deployment, secret, minted))
            .map(|wanted| wanted.scopes_in(&logins))
            .unwrap_or_default())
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
    Order { deployment: deployment.into(), owner, secret: secret.into(), source }
}
