//! A volume's key, for as long as the enclave may use it.

use strongroom_protocol::sealed::VolumeId;
use strongroom_protocol::sealed::broker::Turn;
use strongroom_protocol::{Check, Failure, Secret};
use tokio::sync::watch;

pub(crate) struct Hold {
    pub(crate) claim: u64,
    /// Absent for an owner's export, which has no turn to write.
    pub(super) caller: Option<String>,
    state: watch::Sender<State>,
}

enum State {
    Asked,
    Held(Turn, Secret),
    Lost(Failure),
}

impl Hold {
    pub(super) fn new(claim: u64, caller: Option<&str>) -> Self {
        Self { claim, caller: caller.map(String::from), state: watch::Sender::new(State::Asked) }
    }

    /// Does nothing if it was lost while the key was on its way.
    pub(crate) fn take_up(&self, id: VolumeId, epoch: u64, key: Secret) {
        self.state.send_modify(|state| {
            if matches!(state, State::Asked) {
                *state = State::Held(Turn { id, epoch, claim: self.claim }, key);
            }
        });
    }

    /// Wipes the key. The first failure stands.
    pub(crate) fn lose(&self, failure: Failure) {
        self.state.send_modify(|state| {
            if !matches!(state, State::Lost(_)) {
                *state = State::Lost(failure);
            }
        });
    }

    pub(crate) async fn lost(&self) -> Failure {
        let mut states = self.state.subscribe();
        loop {
            if let State::Lost(failure) = &*states.borrow_and_update() {
                return failure.clone();
            }
            let _ = states.changed().await;
        }
    }

    /// Runs `work` for as long as this is not lost.
    pub(crate) async fn during<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            failure = self.lost() => Err(failure),
            done = work => done,
        }
    }

    fn with<T>(&self, work: impl FnOnce(Turn, &Secret) -> T) -> Result<T, Failure> {
        match &*self.state.borrow() {
            State::Held(turn, key) => Ok(work(*turn, key)),
            State::Lost(failure) => Err(failure.clone()),
            State::Asked => Err(Failure::unavailable(Check::Volume, "the volume is not open")),
        }
    }

    pub(crate) fn with_key<T>(&self, work: impl FnOnce(&Secret) -> T) -> Result<T, Failure> {
        self.with(|_, key| work(key))
    }

    pub(crate) fn turn(&self) -> Result<Turn, Failure> {
        let only_reads = || Failure::unavailable(Check::Volume, "the volume is open only for an export");
        self.with(|turn, _| self.caller.is_some().then_some(turn))?.ok_or_else(only_reads)
    }

    pub(super) fn volume(&self) -> Option<VolumeId> {
        self.with(|turn, _| turn.id).ok()
    }
}
