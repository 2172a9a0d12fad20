//! Random sequences of pushes, revocations, restores and cut links against a real broker. After each step, every enclave
//! and workload that can reach it gets exactly what a model of the rules allows: no more, and no less.

mod holder;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use strongroom_attestation::Policy;
use strongroom_broker::store::{self, Location, StoreSettings};
use strongroom_client::owner::{Push, Workload};
use strongroom_emulator::Fault;
use strongroom_protocol::admission::Subject;
use strongroom_protocol::{Digest, PublicKey, Secret};
use tempfile::TempDir;

use self::holder::Holder;
use self::rules::{BUILDS, Image, JOB_SECRET, Model};
use crate::guest::{self, build_of};
use crate::rig::{self, Rig};

const SECRETS: [&str; 3] = ["api", "db", "token"];
const CALLERS: [&str; 4] = ["agent", "bot", "ci", "extra"];
const JOBS: usize = 2;
/// Fewer than a name remembers.
const VALUES: usize = 30;

struct Dice(Digest);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = Digest::of(&self.0.0);
        usize::from(u16::from_le_bytes([self.0.0[0], self.0.0[1]])) % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// How often each outcome was checked, which shows that the sequences reach them all.
type Tally = BTreeMap<&'static str, usize>;

struct World {
    dice: Dice,
    folder: TempDir,
    rig: Rig,
    model: Model,
    holders: Vec<Holder>,
    serial: u64,
    backup: Option<(Vec<u8>, Model)>,
    /// The file of the store in use.
    restores: usize,
    /// What the owner has revoked since the latest restore.
    revoked_since: BTreeSet<Subject>,
    tally: Tally,
}

fn settings(folder: &TempDir, restores: usize) -> StoreSettings {
    rig::store(Location::Sqlite(folder.path().join(format!("{restores}.db"))))
}

fn image(image: Image) -> guest::Image {
    match image {
        Image::Build(build) => guest::Image::new("acme", build as u32),
        Image::Job(job) => guest::Image::new("vm", job as u32),
    }
}

fn boot(which: Image, is_debugged: bool) -> Holder {
    let fault = is_debugged.then_some(Fault::Debug);
    let guest = match which {
        Image::Build(_) => image(which).boot(fault),
        Image::Job(_) => image(which).boot_job(fault),
    };
    Holder::new(which, is_debugged, guest)
}

impl World {
    async fn new(seed: u32, tally: Tally) -> Self {
        let folder = tempfile::tempdir().unwrap();
        store::create(settings(&folder, 0), true).unwrap();
        let rig = Rig::with(|all| all.store = settings(&folder, 0)).await;
        let images = (0..BUILDS.len()).map(Image::Build).chain((0..JOBS).map(Image::Job));
        let mut holders = Vec::from_iter(images.map(|image| boot(image, false)));
        holders.extend([boot(Image::Build(0), true), boot(Image::Job(0), true)]);
        let dice = Dice(Digest::of(&seed.to_le_bytes()));
        let (model, revoked_since) = Default::default();
        Self { dice, folder, rig, model, holders, serial: 0, backup: None, restores: 0, revoked_since, tally }
    }

    async fn step(&mut self) {
        match self.dice.below(20) {
            _ if self.model.is_restored && self.dice.below(4) == 0 => self.resume().await,
            _ if self.model.is_revoked && self.dice.below(2) == 0 => self.revoke_deployment(true).await,
            0..7 => return self.push().await,
            7..10 => self.revoke_secret(false).await,
            10..12 => self.revoke_secret(true).await,
            12 => self.revoke_caller(false).await,
            13 => self.revoke_caller(true).await,
            14 => self.revoke_deployment(false).await,
            15 | 16 if self.backup.is_none() => self.back_up(),
            15 => self.restore().await,
            _ => self.cut_and_mend(),
        }
        self.check().await;
    }

    /// Each value is kept, or rotated to any other: an old one, a revoked one or another secret's.
    fn any_push(&mut self) -> rules::Push {
        let build = self.dice.below(BUILDS.len());
        let values = BUILDS[build].0.iter().chain([&JOB_SECRET]).map(|name| {
            let from = self.dice.pick(&[*name, *name, SECRETS[0], SECRETS[1]]);
            let kept = self.model.values.latest(from).filter(|_| self.dice.below(2) == 0);
            (*name, kept.unwrap_or(self.dice.below(VALUES) as u8))
        });
        let values = values.collect();
        let (job, waives_debug, overlaps) = (self.dice.below(JOBS), self.dice.below(3) == 0, self.dice.below(5) > 0);
        rules::Push { build, job, values, waives_debug, overlaps }
    }

    fn on_the_wire(&mut self, push: &rules::Push) -> Push {
        self.serial += 1;
        let mut sent = image(Image::Build(push.build)).push(self.serial, "");
        let (secrets, callers) = BUILDS[push.build];
        let build = build_of(&mut sent);
        build.secrets = secrets.iter().map(ToString::to_string).collect();
        build.callers = callers.iter().map(|(name, key)| (name.to_string(), PublicKey([*key; 32]))).collect();
        build.granted.clear();

        let waiver = if push.waives_debug { "waive = ['debug']" } else { "" };
        // The workload always waives it, so only the manifest's policy can refuse.
        let policy = Policy::from_toml(&(image(Image::Job(push.job)).pin() + "waive = ['debug']")).unwrap();
        sent.workloads.insert("job".into(), Arc::new(Workload { policy, secrets: [JOB_SECRET.into()].into() }));
        let mut pasted = |value: &u8| Secret::new(format!("{value}{}", self.dice.pick(&["", " ", "\r\n"])).into());
        sent.secrets = push.values.iter().map(|(name, value)| (name.to_string(), pasted(value).into())).collect();
        sent.policy = Some(Policy::from_toml(waiver).unwrap());
        Push { overlap_ms: if push.overlaps { 3_600_000 } else { 0 }, ..sent }
    }

    async fn push(&mut self) {
        let push = self.any_push();
        println!("{push:?}");
        let (sent, mut client) = (self.on_the_wire(&push), self.rig.client().await);
        if !self.model.push(push) {
            assert_eq!(client.push(sent).await.unwrap_err().check.name(), "revoked");
            *self.tally.entry("stale push").or_default() += 1;
            return self.check().await;
        }
        // A push returns only once those that are connected have attested for it.
        let (pushing, mut watcher) = (tokio::spawn(async move { client.push(sent).await }), self.rig.client().await);
        while watcher.list().await.unwrap().get("acme") != Some(&self.serial) && !pushing.is_finished() {}
        self.check().await;
        pushing.await.unwrap().unwrap();
    }

    async fn tell(&mut self, subject: Subject, undo: bool) {
        println!("revoke {subject}, undo: {undo}");
        self.revoked_since.extend((!undo).then(|| subject.clone()));
        self.rig.client().await.revoke("acme", subject, undo).await.unwrap();
    }

    async fn revoke_secret(&mut self, undo: bool) {
        let name = self.dice.pick(&SECRETS);
        if self.model.values.latest(name).is_none() {
            return;
        }
        self.tell(Subject::Secret(name.into()), undo).await;
        if undo {
            return self.model.values.undo(name);
        }
        let taken: BTreeSet<u8> = self.model.revoke_secret(name);
        self.holders.iter_mut().for_each(|holder| holder.note_revoked(&taken));
    }

    async fn revoke_caller(&mut self, undo: bool) {
        let name = self.dice.pick(&CALLERS);
        if self.model.keys.latest(name).is_some() {
            self.tell(Subject::Caller(name.into()), undo).await;
            if undo { self.model.keys.undo(name) } else { self.model.revoke_caller(name) }
        }
    }

    async fn revoke_deployment(&mut self, undo: bool) {
        self.tell(Subject::Deployment("acme".into()), undo).await;
        self.model.is_revoked = !undo;
    }

    fn back_up(&mut self) {
        println!("back up");
        let mut backup = Vec::new();
        store::backup(settings(&self.folder, self.restores), true, &mut backup).unwrap();
        self.backup = Some((backup, self.model.clone()));
    }

    async fn restore(&mut self) {
        println!("restore");
        let (backup, model) = self.backup.take().unwrap();
        self.holders.iter_mut().for_each(Holder::note_restored);
        (self.model, self.restores) = (model, self.restores + 1);
        self.model.is_restored = true;
        self.revoked_since.clear();
        store::restore(settings(&self.folder, self.restores), true, &backup[..]).unwrap();
        let restored = Rig::with(|all| all.store = settings(&self.folder, self.restores)).await;
        std::mem::replace(&mut self.rig, restored).broker.stop().await.unwrap();
        *self.tally.entry("restore").or_default() += 1;
    }

    async fn resume(&mut self) {
        println!("resume");
        self.rig.client().await.resume("acme").await.unwrap();
        self.model.is_restored = false;
    }

    fn cut_and_mend(&mut self) {
        for holder in &mut self.holders {
            holder.is_cut_off = self.dice.below(2) == 0;
            if holder.is_cut_off {
                println!("cut off {:?}", holder.image);
                holder.hang_up();
            }
        }
    }

    async fn check(&mut self) {
        let linked = self.holders.iter_mut().filter(|holder| !holder.is_cut_off);
        let verdicts = linked.map(async |holder| (holder.attest(&self.rig).await, holder.image, holder.is_debugged));
        for (verdict, image, is_debugged) in join_all(verdicts).await {
            let (got, ended_by_mark) = verdict.unzip();
            assert_eq!(got, self.model.gets(image, is_debugged), "{image:?}, debugged: {is_debugged}");
            let revoked = Vec::from_iter(got.iter().flat_map(|got| &got.revoked));
            let counts = [
                ("no lease", usize::from(got.is_none())),
                ("value released", got.as_ref().map_or(0, |got| got.values.len())),
                ("value withheld", revoked.iter().filter(|subject| matches!(subject, Subject::Secret(_))).count()),
                ("caller shut out", revoked.iter().filter(|subject| matches!(subject, Subject::Caller(_))).count()),
                ("ended by a mark", ended_by_mark.unwrap_or(0)),
            ];
            for (outcome, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
                *self.tally.entry(outcome).or_default() += count;
            }
        }
        if self.model.is_restored {
            self.check_during_review();
        }
    }

    /// Any holder may still have a lease from before the restore, with any value.
    fn check_during_review(&mut self) {
        for holder in self.holders.iter().filter(|holder| !holder.is_cut_off) {
            let Some(mut gets) = self.model.gets_after_review(holder.image, holder.is_debugged) else {
                assert!(holder.was_refused || self.revoked_since.is_empty(), "{:?} keeps its lease", holder.image);
                continue;
            };
            let own = gets.values.into_keys().map(Subject::Secret);
            gets.revoked.extend(own.filter(|secret| self.revoked_since.contains(secret)));
            assert!(!holder.was_refused, "{:?} loses its lease", holder.image);
            assert!(holder.told.is_superset(&gets.revoked), "{:?} is not told of {:?}", holder.image, gets.revoked);
            if !gets.revoked.is_empty() {
                *self.tally.entry("told during a review").or_default() += 1;
            }
        }
    }
}

async fn run(seeds: std::ops::Range<u32>, steps: usize) {
    let mut tally = Tally::new();
    for seed in seeds {
        println!("seed {seed}");
        let mut world = World::new(seed, tally).await;
        world.push().await;
        for _ in 0..steps {
            world.step().await;
        }
        tally = world.tally;
        world.rig.broker.stop().await.unwrap();
    }
    println!("{tally:?}");
    assert_eq!(tally.len(), 8, "some outcome was never reached");
}

#[tokio::test]
async fn nobody_gets_what_the_model_denies_and_all_get_what_it_allows() {
    run(0..3, 80).await;
}

#[tokio::test]
#[ignore = "a soak, for scripts/test --full"]
async fn the_model_holds_over_many_more_sequences() {
    run(3..40, 150).await;
}
