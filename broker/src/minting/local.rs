//! The logins of a broker that keeps nothing else: a store in a folder, which all of one user's local stacks share.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use strongroom_local::files;
use strongroom_protocol::minting::{Authorization, Minted};
use strongroom_protocol::owner::LoggedIn;
use strongroom_protocol::{Check, Failure};
use zeroize::Zeroizing;

use super::claim::Refreshed;
use super::login;
use super::order::Order;
use super::reach::{Network, Reach};
use crate::grants::Source;
use crate::store::{self, Location, StorageKey, StorageKeys, Store, StoreSettings};

const MAX_KEY_BYTES: usize = 1024;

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
        let made = tokio::task::spawn_blocking(move || make(&folder)).await;
        let (settings, _lock) = made.map_err(|error| Failure::unavailable(Check::Store, error))??;
        Ok(Store::open(settings, true).await?)
    }
}

fn order(deployment: &str, secret: &str, minted: Minted) -> Order {
    let (owner, source) = (Some(LocalLogins::OWNER.into()), Source::new(deployment, secret, minted).into());
    Order { deployment: deployment.into(), owner, secret: secret.into(), source }
}

/// Under a lock, as SQLite does not wait for another process that is setting up the same file.
fn make(folder: &Path) -> Result<(StoreSettings, File), Failure> {
    let locked = DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| {
        let lock = File::create(folder.join("lock"))?;
        lock.lock().map(|()| lock)
    });
    let lock = locked
        .map_err(|error| files::unwritable(folder, format!("{error}; set XDG_STATE_HOME to a writable folder")))?;
    let path = folder.join("storage.key");
    if !path.exists() {
        files::create(&path, StorageKey::generate().expose_hex().as_bytes(), 0o600)?;
    }
    let settings = || {
        let key = StorageKey::from_file_bytes(&Zeroizing::new(files::read(&path, MAX_KEY_BYTES)?));
        let current =
            key.ok_or_else(|| files::unreadable(&path, "it is damaged; remove its folder, and log in again"))?;
        let keys = StorageKeys { current, others: Vec::new() };
        Ok::<_, Failure>(StoreSettings { location: Location::Sqlite(folder.join("logins.db")), keys })
    };
    store::create(settings()?, true)?;
    Ok((settings()?, lock))
}
