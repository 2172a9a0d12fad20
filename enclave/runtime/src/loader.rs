//! Fetches tools' files from the host: at once if a call waits for them, and otherwise one program's at a time, from
//! the smallest to the largest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use strongroom_gateway::Stream;
use strongroom_protocol::deployment::Deployment;
use strongroom_protocol::relay::GuestRequest;
use strongroom_protocol::{Check, Digest, Failure};
use strongroom_sandbox::{Blueprint, Spawner};
use tokio::sync::{Notify, OnceCell, Semaphore};

use crate::call::Call;
use crate::layout::{Arrival, Layout};
use crate::services::Services;

pub(crate) struct Loader {
    services: Arc<Services>,
    spawner: Arc<Spawner>,
    /// The gateway's, as PEM.
    authority: String,
    programs: BTreeMap<String, (Blueprint, Arc<Layout>)>,
    /// Volumes' first contents.
    seeds: BTreeMap<Digest, Arrival<()>>,
    /// Each of these is fetched once, however many have it.
    archives: BTreeMap<Digest, OnceCell<()>>,
    layers: BTreeMap<Digest, OnceCell<()>>,
    /// Told when a program's files are in.
    pub(crate) progress: Notify,
}

#[derive(Clone, Copy)]
enum Job<'a> {
    Program(&'a str),
    Seed(Digest),
}

impl Loader {
    pub(crate) fn new(
        services: Arc<Services>,
        spawner: Arc<Spawner>,
        authority: String,
        blueprints: impl IntoIterator<Item = (String, Blueprint)>,
    ) -> Self {
        let deployment = &services.deployment;
        let seeds = deployment.volumes.values().filter_map(|volume| volume.from);
        Self {
            programs: blueprints.into_iter().map(|(name, blueprint)| (name, (blueprint, Arc::default()))).collect(),
            seeds: seeds.map(|seed| (seed, Arrival::default())).collect(),
            archives: deployment.archives().into_iter().map(|digest| (digest, OnceCell::new())).collect(),
            layers: deployment.layers().into_iter().map(|layer| (layer.digest, OnceCell::new())).collect(),
            progress: Notify::new(),
            services,
            spawner,
            authority,
        }
    }

    pub(crate) fn layout(&self, program: &str) -> &Arc<Layout> {
        &self.programs[program].1
    }

    /// The time that its program's files take to arrive is not the call's.
    pub(crate) async fn await_files(&self, call: &Call) -> Result<(), Failure> {
        let layout = self.layout(&call.actor.program);
        if layout.is_loading() {
            let _paused = call.stop_clock();
            layout.hurry().await?;
        }
        Ok(())
    }

    pub(crate) async fn await_seed(&self, seed: &Digest) -> Result<(), Failure> {
        self.seeds[seed].hurry().await
    }

    /// Fails if the host does not serve the very bytes that the deployment names. The enclave must then end.
    pub(crate) async fn load_all(&self) -> Result<(), Failure> {
        self.services.machine.prepared().await?;
        let programs = self.programs.keys().map(|name| Job::Program(name));
        let mut jobs = Vec::from_iter(programs.chain(self.seeds.keys().copied().map(Job::Seed)));
        jobs.sort_by_cached_key(|job| layers_size(&self.services.deployment, &self.archives_of(*job)));
        // It serves those who wait in the order in which they came.
        let turns = Semaphore::new(1);
        try_join_all(jobs.into_iter().map(|job| self.carry_out(job, &turns))).await.map(drop)
    }

    fn archives_of(&self, job: Job<'_>) -> BTreeSet<Digest> {
        match job {
            Job::Program(name) => self.services.deployment.programs[name].archives().collect(),
            Job::Seed(digest) => [digest].into(),
        }
    }

    async fn carry_out(&self, job: Job<'_>, turns: &Semaphore) -> Result<(), Failure> {
        let needed = async {
            match job {
                Job::Program(name) => self.layout(name).needed().await,
                Job::Seed(digest) => self.seeds[&digest].needed().await,
            }
        };
        let _turn = tokio::select! {
            turn = turns.acquire() => turn.ok(),
            () = needed => None,
        };
        for digest in self.archives_of(job) {
            self.archives[&digest].get_or_try_init(|| self.load(digest)).await?;
        }
        match job {
            Job::Program(name) => {
                let (blueprint, layout) = &self.programs[name];
                layout.settle(self.spawner.define(blueprint).await);
                self.progress.notify_one();
            }
            Job::Seed(digest) => self.seeds[&digest].settle(Ok(())),
        }
        Ok(())
    }

    async fn load(&self, archive: Digest) -> Result<(), Failure> {
        let Some(layered) = self.services.deployment.layered.get(&archive) else {
            return self.spawner.unpack(archive, self.fetch(GuestRequest::Archive(archive)).await?).await;
        };
        for &layer in &layered.layers {
            let mount =
                async move { self.spawner.mount(layer, self.fetch(GuestRequest::Layer(layer.digest)).await?).await };
            self.layers[&layer.digest].get_or_try_init(|| mount).await?;
        }
        self.spawner.assemble(archive, layered, &self.authority).await
    }

    async fn fetch(&self, request: GuestRequest) -> Result<Stream, Failure> {
        self.services.machine.request(&request).await.map_err(|error| {
            let remedy = "launch the build's folder unchanged";
            Failure::unavailable(Check::Archive, format!("the host did not serve a tool's files: {error}; {remedy}"))
        })
    }
}

/// An archive that is not layered counts as nothing, as in a guest it is small.
fn layers_size(deployment: &Deployment, archives: &BTreeSet<Digest>) -> u64 {
    let layers =
        archives.iter().filter_map(|digest| deployment.layered.get(digest)).flat_map(|layered| &layered.layers);
    layers.fold(0, |sum, layer| sum.saturating_add(layer.size))
}
