//! The broker's durable state, in SQLite or PostgreSQL.
//!
//! One thread owns the database. It runs all the work that is waiting in one transaction, so that many admissions and
//! receipts share one write to disk, and it answers none of them before that write is done.

mod approvals;
mod archives;
mod backup;
mod catalog;
mod enclaves;
mod evidence;
mod folder;
mod index;
mod leases;
mod log;
mod logins;
mod migrations;
mod notices;
mod own;
mod personal;
mod postgres;
mod restored;
mod sealing;
mod search;
mod sql;
mod sqlite;
mod transaction;
mod upgrade;
mod upkeep;
mod uses;
mod volume;
mod volumes;
mod waiting;
mod witness;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use strongroom_protocol::{Check, Digest, Failure};
use tokio::sync::{oneshot, watch};

pub use self::backup::{backup, restore};
pub(crate) use self::catalog::Catalog;
pub(crate) use self::enclaves::{Account, EnclaveRecord};
pub(crate) use self::index::Order;
#[cfg(test)]
pub(crate) use self::logins::Rotation;
pub(crate) use self::logins::{Claim, Login, Logins, Loss};
pub(crate) use self::own::{Content, Own};
pub(crate) use self::personal::Personal;
pub use self::postgres::PostgresAddress;
pub use self::sealing::{StorageKey, StorageKeys};
pub(crate) use self::search::Search;
use self::sql::Access;
use self::transaction::Connection;
pub(crate) use self::transaction::{Head, Transaction};
pub(crate) use self::volume::{Permit, Volume, Writer};
pub(crate) use self::volumes::{Shelf, Volumes};

/// How soon a broker that is idle learns what another has committed.
const POLL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(500);
const UPKEEP_RETRY: Duration = Duration::from_secs(30);
const MAX_BATCH: usize = 256;

pub struct StoreSettings {
    pub location: Location,
    pub keys: StorageKeys,
}

pub enum Location {
    Memory,
    Sqlite(PathBuf),
    /// `witness` is a file of this broker's own, from which it can tell that the database went back.
    Postgres {
        address: Box<PostgresAddress>,
        witness: PathBuf,
    },
}

impl Location {
    /// Every file that the store may have on this machine.
    pub fn files(&self) -> Vec<PathBuf> {
        let path = match self {
            Self::Memory => return Vec::new(),
            Self::Postgres { witness, .. } => return vec![witness.clone()],
            Self::Sqlite(path) => path,
        };
        let with_ending = |ending| {
            let mut name = path.clone().into_os_string();
            name.push(ending);
            PathBuf::from(name)
        };
        ["", "-wal", "-shm", "-journal"].map(with_ending).into_iter().chain([witness::path_beside(path)]).collect()
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the broker's store is unavailable: {0}")]
    Unavailable(String),
    #[error("the store's URL cannot be used: {0}")]
    Address(String),
    #[error("no storage key opens the store's {0}; list the key that it was written with under [store] keys")]
    Key(String),
    #[error("the store's {0} cannot be read; use the release that wrote it, or a newer one")]
    Unreadable(String),
    #[error("the store has schema version {found}, and this release knows {known}; use a newer release")]
    Newer { found: usize, known: usize },
    #[error("the store was changed by something other than a broker: {0}; restore a backup")]
    Altered(String),
    #[error(
        "the store went back from log entry {from} to {to}, so revocations may be lost; \
         nothing is released until owners have reviewed it and run `strongroom resume`"
    )]
    WentBack { from: u64, to: u64 },
    #[error(
        "the store was made for {} broker and stays so; give this broker a store of its own",
        if *emulated { "an emulated" } else { "a production" }
    )]
    Kind { emulated: bool },
    #[error("the store is in use already; restore to a new file or an empty database")]
    NotEmpty,
    #[error(
        "there is no store where [store] url points; check that, or run `strongroom broker restore`; \
         for a new broker, run `strongroom broker create-store`"
    )]
    Empty,
    #[error("the backup cannot be used: {0}")]
    Backup(String),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) => Self::unavailable(Check::Store, error),
            StoreError::Altered(_) | StoreError::WentBack { .. } => Self::unavailable(Check::StoreAltered, error),
            StoreError::Key(_) => Self::usage(Check::StorageKey, error),
            StoreError::Kind { .. } => Self::refused(Check::BrokerKind, error),
            StoreError::Backup(_) => Self::usage(Check::Backup, error),
            _ => Self::usage(Check::Store, error),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Created {
    New,
    /// The witness shows that there was a store before, so the new one counts as restored.
    AfterLoss,
    Already,
}

/// Makes an empty store. If there is one, checks that it opens. Blocks.
pub fn create(settings: StoreSettings, emulated: bool) -> Result<Created, StoreError> {
    Connection::create(settings, emulated).map(|(_, created)| created)
}

/// Treats the store as restored, for one that was put back by other means than [`restore`]. Blocks.
pub fn hold(settings: StoreSettings, emulated: bool) -> Result<(), StoreError> {
    Connection::open(settings, emulated)?.transact(Access::Write, |transaction| transaction.mark_restored())
}

type Work = Box<dyn FnOnce(&mut Transaction<'_>) -> Result<(), StoreError> + Send>;
type Done = oneshot::Sender<Result<(), StoreError>>;

pub(crate) struct Store {
    queue: mpsc::Sender<(Access, Work, Done)>,
    closing: mpsc::Sender<Done>,
    pub(crate) instance: String,
    pub(crate) catalog: watch::Receiver<Arc<Catalog>>,
    pub(crate) logins: watch::Receiver<Arc<Logins>>,
    /// Always the newest, but it wakes nobody for a commit.
    pub(crate) volumes: watch::Receiver<Arc<Volumes>>,
    /// Always the newest, but it wakes nobody for a refresh.
    pub(crate) personal: watch::Receiver<Arc<Personal>>,
    pub(crate) head: watch::Receiver<Head>,
    /// Why the store cannot be used, until a write succeeds again.
    pub(crate) trouble: watch::Receiver<Option<StoreError>>,
}

impl Store {
    pub(crate) async fn open(settings: StoreSettings, emulated: bool) -> Result<Self, StoreError> {
        let (opened, result) = oneshot::channel();
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || {
            let connection = match Connection::take_over(settings, emulated) {
                Ok(connection) => connection,
                Err(error) => return drop(opened.send(Err(error))),
            };
            let (queue, jobs) = mpsc::channel();
            let (closing, to_close) = mpsc::channel();
            let worker = Worker {
                catalog: watch::Sender::new(connection.view.catalog.clone()),
                logins: watch::Sender::new(connection.view.logins.clone()),
                volumes: watch::Sender::new(connection.view.volumes.clone()),
                personal: watch::Sender::new(connection.view.personal.clone()),
                head: watch::Sender::new(connection.view.head),
                trouble: watch::Sender::new(None),
                upkeep_due: 0,
                upkeep_failed: None,
                connection,
            };
            let _ = opened.send(Ok(Self {
                queue,
                closing,
                instance: worker.connection.instance.clone(),
                catalog: worker.catalog.subscribe(),
                logins: worker.logins.subscribe(),
                volumes: worker.volumes.subscribe(),
                personal: worker.personal.subscribe(),
                head: worker.head.subscribe(),
                trouble: worker.trouble.subscribe(),
            }));
            worker.serve(&jobs, &to_close);
        });
        thread.map_err(|error| StoreError::Unavailable(error.to_string()))?;
        result.await.map_err(|_| stopped())?
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.submit(Access::Read, work).await
    }

    /// An error from `work` fails its whole batch. So work that turns a request down returns that as its value, and
    /// does so before it changes anything.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.submit(Access::Write, work).await
    }

    /// An owner's or a caller's, as of the last commit that this broker has seen.
    pub(crate) fn login(&self, key: &Digest) -> Option<Login> {
        let of_owner = self.logins.borrow().get(key).cloned();
        of_owner.or_else(|| self.personal.borrow().get(key)?.login().cloned())
    }

    /// After this, an SQLite store is whole in its one file, and all work fails.
    pub(crate) async fn close(&self) -> Result<(), StoreError> {
        let (done, closed) = oneshot::channel();
        self.closing.send(done).map_err(|_| stopped())?;
        closed.await.map_err(|_| stopped())?
    }

    async fn submit<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let ((give, value), (done, committed)) = (oneshot::channel(), oneshot::channel());
        let work: Work = Box::new(|transaction| work(transaction).map(|value| drop(give.send(value))));
        self.queue.send((access, work, done)).map_err(|_| stopped())?;
        committed.await.map_err(|_| stopped())??;
        value.await.map_err(|_| stopped())
    }
}

fn stopped() -> StoreError {
    StoreError::Unavailable("its thread has stopped".into())
}

struct Worker {
    connection: Connection,
    catalog: watch::Sender<Arc<Catalog>>,
    logins: watch::Sender<Arc<Logins>>,
    volumes: watch::Sender<Arc<Volumes>>,
    personal: watch::Sender<Arc<Personal>>,
    head: watch::Sender<Head>,
    trouble: watch::Sender<Option<StoreError>>,
    /// The length of the log at which it next needs upkeep.
    upkeep_due: u64,
    upkeep_failed: Option<Instant>,
}

impl Worker {
    fn serve(mut self, jobs: &mpsc::Receiver<(Access, Work, Done)>, to_close: &mpsc::Receiver<Done>) {
        loop {
            if let Ok(done) = to_close.try_recv() {
                return drop(done.send(self.connection.close()));
            }
            let in_trouble = self.trouble.borrow().is_some();
            let patience = match in_trouble {
                true => RETRY,
                false if self.keep_up() => Duration::ZERO,
                false => POLL,
            };
            match jobs.recv_timeout(patience) {
                Ok(first) => {
                    let batch = std::iter::once(first).chain(jobs.try_iter()).take(MAX_BATCH);
                    let (writes, reads): (Vec<_>, Vec<_>) = batch.partition(|job| job.0 == Access::Write);
                    // Kept apart, so that a full disk still answers questions.
                    for jobs in [writes, reads] {
                        if let Some((access, ..)) = jobs.first() {
                            self.run(*access, jobs);
                        }
                    }
                }
                Err(RecvTimeoutError::Timeout) if in_trouble => self.run(Access::Write, Vec::new()),
                Err(RecvTimeoutError::Timeout) => self.run(Access::Read, Vec::new()),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Does a step of upkeep if one is due, and says whether it did. A failure harms no other work, so is no trouble.
    fn keep_up(&mut self) -> bool {
        let is_resting = self.upkeep_failed.is_some_and(|failed| failed.elapsed() < UPKEEP_RETRY);
        if is_resting || self.connection.view.head.sequence < self.upkeep_due {
            return false;
        }
        match self.connection.transact(Access::Write, |transaction| transaction.upkeep()) {
            Ok(due) => self.upkeep_due = due,
            Err(error) => {
                tracing::warn!(%error, "cannot index the log, or delete what is archived");
                self.upkeep_failed = Some(Instant::now());
            }
        }
        true
    }

    fn run(&mut self, access: Access, jobs: Vec<(Access, Work, Done)>) {
        let (work, waiting): (Vec<_>, Vec<_>) = jobs.into_iter().map(|(_, work, done)| (work, done)).unzip();
        let result =
            self.connection.transact(access, |transaction| work.into_iter().try_for_each(|work| work(transaction)));
        if matches!(result, Err(StoreError::WentBack { .. }))
            && let Err(error) = self.connection.start_over()
        {
            tracing::debug!(%error, "cannot go on from the earlier state");
        }
        if result.is_err() {
            self.upkeep_due = 0;
        }
        // Published first, so that whoever gets an answer sees a view at least as new.
        let view = &self.connection.view;
        if !Arc::ptr_eq(&self.catalog.borrow(), &view.catalog) {
            self.catalog.send_replace(view.catalog.clone());
        }
        if !Arc::ptr_eq(&self.logins.borrow(), &view.logins) {
            self.logins.send_replace(view.logins.clone());
        }
        self.volumes
            .send_if_modified(|volumes| std::mem::replace(volumes, view.volumes.clone()).mark != view.volumes.mark);
        self.personal.send_if_modified(|all| std::mem::replace(all, view.personal.clone()).mark != view.personal.mark);
        self.head.send_if_modified(|head| std::mem::replace(head, view.head) != view.head);
        match &result {
            Err(error) if self.trouble.send_replace(Some(error.clone())).is_none() => tracing::error!("{error}"),
            Ok(()) if access == Access::Write && self.trouble.send_replace(None).is_some() => {
                tracing::info!("the store works again");
            }
            _ => {}
        }
        waiting.into_iter().for_each(|done| drop(done.send(result.clone())));
    }
}
