//! Opening a database, and running work against a checked view of it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strongroom_protocol::{Digest, random};

use super::catalog::Catalog;
use super::logins::Logins;
use super::personal::Personal;
use super::postgres::Postgres;
use super::sql::{Access, Database};
use super::sqlite::Sqlite;
use super::volumes::Volumes;
use super::witness::Witness;
use super::{Created, Location, StorageKeys, StoreError, StoreSettings, migrations};
use crate::audit::Event;
use crate::clock;

const HEAD: &str = "head";
/// Of what is sealed. The tables have their own, in `migrations`.
pub(super) const VERSION: u32 = 2;

/// The one row that vouches for the others. It is sealed, so the database cannot change a deployment or the log,
/// except by going back as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Head {
    #[serde(default = "first_version")]
    pub(super) version: u32,
    pub(super) emulated: bool,
    /// The store went back to an earlier state, and a deployment still waits for review.
    #[serde(default)]
    pub(crate) restored: bool,
    /// The newest entry of the log.
    pub(crate) sequence: u64,
    pub(crate) digest: Digest,
    /// Under a new name, so that a version 1 broker that still runs cannot read the head, and stops releasing.
    #[serde(rename = "deployments", alias = "catalog")]
    pub(super) catalog: Digest,
    /// Absent while there are none.
    #[serde(default)]
    pub(super) logins: Option<Digest>,
    /// Absent while there are none.
    #[serde(default)]
    pub(super) volumes: Option<Digest>,
    /// Rises with each row of a volume that is written, so that other brokers read only those.
    #[serde(default)]
    pub(super) volume_edition: u64,
    /// Of callers' own secrets, as the last two are of volumes.
    #[serde(default)]
    pub(super) personal: Option<Digest>,
    #[serde(default)]
    pub(super) personal_edition: u64,
    /// Rises when an approval is settled, to wake whichever broker waits for it.
    pub(crate) settled: u64,
}

fn first_version() -> u32 {
    1
}

/// The store as of one commit.
#[derive(Clone)]
pub(super) struct View {
    pub(super) head: Head,
    pub(super) catalog: Arc<Catalog>,
    pub(super) logins: Arc<Logins>,
    pub(super) volumes: Arc<Volumes>,
    pub(super) personal: Arc<Personal>,
}

pub(crate) struct Transaction<'a> {
    pub(super) database: &'a mut dyn Database,
    pub(super) keys: &'a StorageKeys,
    pub(super) instance: &'a str,
    pub(super) view: View,
    pub(crate) now_ms: u64,
}

impl View {
    fn empty(emulated: bool) -> Self {
        let catalog = Arc::new(Catalog::default());
        let head = Head {
            version: VERSION,
            emulated,
            restored: false,
            sequence: 0,
            digest: Digest::ZERO,
            catalog: catalog.digest(),
            logins: None,
            volumes: None,
            volume_edition: 0,
            personal: None,
            personal_edition: 0,
            settled: 0,
        };
        Self { head, catalog, logins: Arc::default(), volumes: Arc::default(), personal: Arc::default() }
    }
}

impl Transaction<'_> {
    pub(crate) fn head(&self) -> Head {
        self.view.head
    }

    pub(super) fn seal_head(&self) -> Vec<u8> {
        self.keys.seal(HEAD, &self.view.head)
    }

    pub(super) fn write_head(&mut self) -> Result<(), StoreError> {
        let sealed = self.seal_head();
        let statement = "INSERT INTO head (id, sealed) VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET sealed = $1";
        self.database.run(statement, &[sealed.into()]).map(drop)
    }

    /// Takes in what other brokers have committed.
    pub(super) fn catch_up(&mut self) -> Result<(), StoreError> {
        let sealed = sealed_head(self.database)?.ok_or_else(|| StoreError::Altered("its head is gone".into()))?;
        let (head, known): (Head, _) = (self.keys.open(HEAD, &sealed)?, self.view.head);
        if head.version > VERSION {
            return Err(StoreError::Unreadable(HEAD.into()));
        }
        if head.emulated != known.emulated {
            return Err(StoreError::Kind { emulated: head.emulated });
        }
        if head.sequence < known.sequence || (head.sequence == known.sequence && head.digest != known.digest) {
            return Err(StoreError::WentBack { from: known.sequence, to: head.sequence });
        }
        self.view.head = head;
        if head.logins != known.logins {
            self.load_logins()?;
        }
        if head.volumes != known.volumes {
            self.load_volumes(known.volume_edition)?;
        }
        if head.personal != known.personal {
            self.load_personal(known.personal_edition)?;
        }
        if head.catalog != known.catalog { self.load_catalog() } else { Ok(()) }
    }
}

/// Brings the schema up to date, and says whether the database holds a store.
fn migrate(database: &mut dyn Database) -> Result<bool, StoreError> {
    migrations::apply(database)?;
    let exists = sealed_head(database)?.is_some();
    if !exists && !database.run("SELECT sequence FROM log LIMIT 1", &[])?.is_empty() {
        return Err(StoreError::Altered("its head is gone".into()));
    }
    Ok(exists)
}

fn sealed_head(database: &mut dyn Database) -> Result<Option<Vec<u8>>, StoreError> {
    database.run("SELECT sealed FROM head", &[])?.pop().map(|mut row| row.bytes()).transpose()
}

/// An open database. Its methods block.
pub(super) struct Connection {
    database: Box<dyn Database>,
    witness: Option<Witness>,
    keys: StorageKeys,
    /// Tells the brokers that share a store apart.
    pub(super) instance: String,
    pub(super) view: View,
}

impl Connection {
    fn new(settings: StoreSettings, emulated: bool) -> Result<Self, StoreError> {
        let witness = Witness::of(&settings.location);
        let database: Box<dyn Database> = match settings.location {
            Location::Memory => Box::new(Sqlite::in_memory()?),
            Location::Sqlite(path) => Box::new(Sqlite::open(&path)?),
            Location::Postgres { address, .. } => Box::new(Postgres::new(*address)),
        };
        let instance = hex::encode(random::<4>());
        Ok(Self { database, witness, keys: settings.keys, instance, view: View::empty(emulated) })
    }

    /// Runs `fill` if the database holds no store, in the commit that makes the tables. Gives `None` if it holds one.
    pub(super) fn fill<T>(
        settings: StoreSettings,
        emulated: bool,
        fill: impl FnOnce(&mut Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<(Self, Option<T>), StoreError> {
        if let Location::Sqlite(path) = &settings.location {
            Sqlite::create_file(path)?;
        }
        let mut this = Self::new(settings, emulated)?;
        let filled = this.transact_unchecked(Access::Write, |transaction| match migrate(transaction.database)? {
            true => transaction.catch_up().map(|()| None),
            false => fill(transaction).and_then(|value| transaction.write_head().map(|()| Some(value))),
        })?;
        if filled.is_some() {
            this.tell_witness();
        }
        Ok((this, filled))
    }

    pub(super) fn create(settings: StoreSettings, emulated: bool) -> Result<(Self, Created), StoreError> {
        let witness = Witness::of(&settings.location);
        let (this, made) = Self::fill(settings, emulated, |transaction| {
            transaction.record(None, Event::Created { emulated })?;
            match witness.is_some_and(|witness| witness.has_seen_past(transaction.head().sequence)) {
                true => transaction.mark_restored().map(|()| Created::AfterLoss),
                false => Ok(Created::New),
            }
        })?;
        Ok((this, made.unwrap_or(Created::Already)))
    }

    /// Changes nothing but the schema.
    pub(super) fn existing(settings: StoreSettings, emulated: bool) -> Result<Self, StoreError> {
        let mut this = Self::new(settings, emulated)?;
        let exists =
            |transaction: &mut Transaction<'_>| migrate(transaction.database)?.then_some(()).ok_or(StoreError::Empty);
        this.transact_unchecked(Access::Write, exists).map(|()| this)
    }

    /// Readies a store for serving. An empty one would know no revocation and no owner, so a missing one is an error.
    pub(super) fn open(settings: StoreSettings, emulated: bool) -> Result<Self, StoreError> {
        if matches!(settings.location, Location::Memory) {
            return Self::create(settings, emulated).map(|(this, _)| this);
        }
        let mut this = Self::existing(settings, emulated)?;
        let witness = this.witness.take();
        this.transact_unchecked(Access::Write, |transaction| {
            transaction.catch_up()?;
            let head = transaction.head();
            transaction.upgrade()?;
            if witness.as_ref().is_some_and(|witness| witness.has_seen_past(head.sequence)) {
                transaction.mark_restored()?;
            }
            transaction.reseal_deployments()?;
            transaction.reseal_logins()?;
            transaction.reseal_volumes()?;
            transaction.reseal_personal()?;
            transaction.reseal_approvals()?;
            let has_current_key =
                sealed_head(transaction.database)?.is_some_and(|sealed| transaction.keys.is_current(HEAD, &sealed));
            if head == transaction.head() && has_current_key { Ok(()) } else { transaction.write_head() }
        })?;
        this.witness = witness;
        this.tell_witness();
        Ok(this)
    }

    /// As [`Self::open`]. An SQLite store has one broker, so any session in it is of one that was killed.
    pub(super) fn take_over(settings: StoreSettings, emulated: bool) -> Result<Self, StoreError> {
        let is_alone = matches!(settings.location, Location::Sqlite(_));
        let mut this = Self::open(settings, emulated)?;
        if is_alone
            && let Err(error) = this.transact(Access::Write, |all| all.cut_off_all("its broker did not stop cleanly"))
        {
            // A broker on a full disk must still start, and answer questions.
            tracing::warn!(%error, "cannot end the sessions of an earlier broker");
        }
        Ok(this)
    }

    /// Goes on from a store that went back under a running broker, as from a restored one.
    pub(super) fn start_over(&mut self) -> Result<(), StoreError> {
        let empty = View::empty(self.view.head.emulated);
        let newest = std::mem::replace(&mut self.view, empty);
        let marked = self.transact(Access::Write, |transaction| {
            transaction.upgrade()?;
            transaction.mark_restored()
        });
        marked.inspect_err(|_| self.view = newest)
    }

    pub(super) fn close(self) -> Result<(), StoreError> {
        self.tell_witness();
        self.database.close()
    }

    fn tell_witness(&self) {
        if let Some(witness) = &self.witness {
            witness.see(self.view.head.sequence);
        }
    }

    pub(super) fn transact<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let before = self.view.head;
        let value = self.transact_unchecked(access, |transaction| {
            transaction.catch_up()?;
            let value = work(transaction)?;
            if access == Access::Write {
                transaction.write_head()?;
            }
            Ok(value)
        })?;
        // Another broker's change counts too.
        let after = self.view.head;
        let has_logged_volume = before.volumes != after.volumes && before.sequence != after.sequence;
        let distrust = |head: Head| (head.catalog, head.logins, head.personal);
        if distrust(before) != distrust(after) || has_logged_volume {
            self.tell_witness();
        }
        Ok(value)
    }

    /// Neither reads nor writes the head, for work that makes one.
    fn transact_unchecked<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let Self { database, keys, instance, view, .. } = self;
        let result = database.begin(access).and_then(|()| {
            let database = &mut **database;
            let mut transaction = Transaction { database, keys, instance, view: view.clone(), now_ms: clock::now_ms() };
            let value = work(&mut transaction)?;
            transaction.database.commit()?;
            *view = transaction.view;
            Ok(value)
        });
        result.inspect_err(|_| database.abandon())
    }
}
