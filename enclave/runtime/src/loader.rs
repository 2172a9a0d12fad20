//! Fetches tools' files from the host: at once if a call waits for them, and otherwise one program's at a time, from
//! the smallest to the largest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use strongroom_gateway::Stream;
use strongroom_protocol::deployment::Layer;
use strongroom_protocol::relay::GuestRequest;
use strongroom_protocol::{Check, Digest, Failure};
use strongroom_sandbox::{Blueprint, Spawner};
use tokio::sync::{Notify, OnceCell, Semaphore};

use crate::call::Call;
use crate::layout::{Arrival, Layout};
use crate::services::Services;

/// How much is fetched unasked before the broker's first answer. More would compete with attesting for the processors.
const EARLY_BYTES: u64 = 32 << 20;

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
        let programs = self.programs.keys().map(|name| Job::Program(name));
        let jobs = programs.chain(self.seeds.keys().copied().map(Job::Seed));
        let mut jobs = Vec::from_iter(jobs.map(|job| (self.layers_of(job), job)));
        jobs.sort_by_key(|(layers, _)| Layer::total_size(layers));
        // It serves those who wait in the order in which they came.
        let turns = Semaphore::new(1);
        let mut so_far = BTreeSet::new();
        let jobs = jobs.into_iter().map(|(layers, job)| {
            so_far.extend(layers);
            self.carry_out(job, &turns, Layer::total_size(&so_far) <= EARLY_BYTES)
        });
        try_join_all(Vec::from_iter(jobs)).await.map(drop)
    }

    /// In a guest, the archives that are not layered are small.
    fn layers_of(&self, job: Job<'_>) -> BTreeSet<Layer> {
        let layered = self.archives_of(job).into_iter().filter_map(|name| self.services.deployment.layered.get(&name));
        layered.flat_map(|layered| &layered.layers).copied().collect()
    }

    fn archives_of(&self, job: Job<'_>) -> BTreeSet<Digest> {
        match job {
            Job::Program(name) => self.services.deployment.programs[name].archives().collect(),
            Job::Seed(digest) => [digest].into(),
        }
    }

    async fn carry_out(&self, job: Job<'_>, turns: &Semaphore, is_early: bool) -> Result<(), Failure> {
        let needed = async {
            match job {
                Job::Program(name) => self.layout(name).needed().await,
                Job::Seed(digest) => self.seeds[&digest].needed().await,
            }
        };
        let turn = async {
            let turn = turns.acquire().await;
            let _ = self.services.lease.standing().wait_for(|standing| is_early || standing.is_some()).await;
            turn.ok()
        };
        let _turn = tokio::select! {
            turn = turn => turn,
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
