//! Writing a volume: new blocks, then a new root at the host, and last the broker's word that this root is the newest.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use strongroom_protocol::sealed::BlockId;
use strongroom_protocol::sealed::broker::{Request, Turn};
use strongroom_protocol::{Check, Failure, random};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{Blocks, MAX_BLOCK_BYTES, MAX_ROOT_BYTES, cipher, removal};
use crate::broker::Hold;
use crate::services::Services;

/// A commit waits this long for old blocks to go, as the enclave may be stopped straight after it.
const REMOVAL_GRACE: Duration = Duration::from_millis(20);

/// One turn at writing a volume. Any error ends it, and the volume must then be opened again.
pub(crate) struct Store {
    blocks: Blocks,
    turn: Turn,
    /// Starts at random, so that ids differ even if a restored broker's clock repeats an epoch.
    next_number: AtomicU64,
    committed: Mutex<Option<BlockId>>,
}

/// Ends the turn, as nobody knows whether a commit that was given up has landed.
struct Unfinished<'a>(Option<&'a Hold>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(hold) = self.0 {
            hold.lose(Failure::unavailable(Check::VolumeCommit, "a commit of the volume was cut short; call again"));
        }
    }
}

impl Store {
    /// Takes the volume over. No earlier writer can commit after this.
    pub(crate) async fn open(services: &Arc<Services>, volume: &str, caller: &str) -> Result<Self, Failure> {
        let hold = services.volumes.hold(Some(caller));
        services.lease.check_caller(caller)?;
        let request = Request::Open { volume: volume.into(), caller: caller.into(), claim: hold.claim };
        let (blocks, is_accepted) = Blocks::open(services, hold, request).await?;
        let (turn, root) = (blocks.hold.turn()?, blocks.root_id);
        let this = Self { blocks, turn, next_number: u64::from_le_bytes(random()).into(), committed: root.into() };
        if is_accepted {
            this.ask(Request::Adopt(turn, root)).await?;
        }
        Ok(this)
    }

    pub(crate) fn blocks(&self) -> &Blocks {
        &self.blocks
    }

    pub(crate) fn check(&self) -> Result<(), Failure> {
        self.or_lose(self.blocks.services.lease.check_held())?;
        self.blocks.hold.turn().map(drop)
    }

    /// Returns when it is taken over or deleted, or with the lease, or at its caller's revocation.
    pub(crate) async fn lost(&self) -> Failure {
        self.blocks.hold.lost().await
    }

    /// Asks the broker, as a host can keep back the news of a take-over.
    pub(crate) async fn confirm(&self) -> Result<(), Failure> {
        self.ask(Request::Confirm(self.turn)).await
    }

    /// The block lasts if a root that needs it is committed.
    pub(crate) async fn write(&self, content: Vec<u8>) -> Result<BlockId, Failure> {
        self.put(0, content, MAX_BLOCK_BYTES).await
    }

    /// `unneeded` are removed once the broker has the new version, and never if it may not.
    pub(crate) async fn commit(&self, root: Vec<u8>, mut unneeded: Vec<BlockId>) -> Result<(), Failure> {
        let mut committed = self.committed.lock().await;
        let mut unfinished = Unfinished(Some(&self.blocks.hold));
        let root = self.put(committed.map_or(0, BlockId::version) + 1, root, MAX_ROOT_BYTES).await?;
        self.ask(Request::Commit(self.turn, root)).await?;
        unneeded.extend(committed.replace(root));
        unfinished.0 = None;
        let removing = tokio::spawn(removal::remove(self.blocks.services.clone(), self.blocks.host.clone(), unneeded));
        let _ = timeout(REMOVAL_GRACE, removing).await;
        Ok(())
    }

    /// Removes, in the background, what earlier writers have left. `needed` are all that the root at the opening reaches.
    pub(crate) fn keep_only(&self, mut needed: HashSet<BlockId>) {
        needed.extend(self.blocks.root_id);
        tokio::spawn(removal::sweep(self.blocks.services.clone(), self.blocks.host.clone(), self.turn.epoch, needed));
    }

    async fn put(&self, version: u64, content: Vec<u8>, limit: usize) -> Result<BlockId, Failure> {
        if content.len() > limit {
            return self.or_lose(Err(Failure::tool(Check::VolumeSize, "a block of the volume is too large to store")));
        }
        let block = BlockId::new(self.turn.epoch, version, self.next_number.fetch_add(1, Ordering::Relaxed));
        let (hold, host) = (self.blocks.hold.clone(), self.blocks.host.clone());
        // A task of its own, so that a block that arrives after its volume was deleted is still taken back.
        let putting = tokio::spawn(async move {
            let sealed = hold.with_key(|key| cipher::seal(key, host.volume, block, &content))?;
            drop(content);
            host.put(block, &sealed).await?;
            let still_held = hold.turn();
            if still_held.is_err() {
                let _ = host.remove(vec![block]).await;
            }
            still_held.map(|_| block)
        });
        let put = async { putting.await.map_err(|error| Failure::unavailable(Check::Stopping, error))? };
        self.or_lose(self.blocks.hold.during(put).await)
    }

    async fn ask(&self, request: Request) -> Result<(), Failure> {
        self.or_lose(self.blocks.hold.during(self.blocks.services.volumes.ask(request)).await).map(drop)
    }

    fn or_lose<T>(&self, result: Result<T, Failure>) -> Result<T, Failure> {
        result.inspect_err(|failure| self.blocks.hold.lose(failure.clone()))
    }
}
