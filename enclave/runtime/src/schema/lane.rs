//! A few workers, and the queue for them. Each caller has one place in it.

use std::collections::BTreeMap;
use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use strongroom_protocol::validation::{ARGUMENT, Job, MAX_REPORT_BYTES, Report, Verdict};
use strongroom_protocol::{Check, Failure, wire};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;
use tokio::time::timeout;

const WORKERS: usize = 2;
const QUICK_TIME: Duration = Duration::from_millis(100);
/// Finding where a document fails can cost far more than finding that it does.
const DETAILS_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Quick,
    Slow,
}

impl Pace {
    pub(super) fn memory_bytes(self) -> u64 {
        match self {
            Self::Quick => 64 << 20,
            Self::Slow => 256 << 20,
        }
    }
}

pub(super) struct Lane {
    program: &'static str,
    pace: Pace,
    /// Of the callers that have a job here.
    turns: Mutex<BTreeMap<String, Weak<Semaphore>>>,
    places: Semaphore,
    idle: Mutex<Vec<Worker>>,
}

/// Dropping it kills the process, so a call that ends takes its validation with it.
struct Worker {
    jobs: ChildStdin,
    reports: ChildStdout,
    _process: Child,
}

impl Lane {
    pub(super) fn new(program: &'static str, pace: Pace) -> Self {
        Self { program, pace, turns: Mutex::default(), places: Semaphore::new(WORKERS), idle: Mutex::default() }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Worker>> {
        self.idle.lock().expect("no panic holds the workers")
    }

    pub(super) async fn run_for(&self, caller: &str, job: &Job, document: &[u8]) -> Result<Option<Verdict>, Failure> {
        let turn = {
            let mut turns = self.turns.lock().expect("no panic holds the turns");
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(caller).and_then(Weak::upgrade).unwrap_or_else(|| Semaphore::new(1).into());
            turns.insert(caller.into(), Arc::downgrade(&turn));
            turn
        };
        let _turn = turn.acquire().await;
        self.run(job, document).await
    }

    /// `None` if the job passed this lane's limits.
    pub(super) async fn run(&self, job: &Job, document: &[u8]) -> Result<Option<Verdict>, Failure> {
        let _place = self.places.acquire().await;
        let kept = self.idle().pop();
        let mut worker = kept.map_or_else(|| Worker::start(self.program, self.pace), Ok).map_err(|error| {
            Failure::unavailable(Check::Schema, format!("the process that checks schemas cannot be started: {error}"))
        })?;
        if worker.begin(job, document).await.is_none() {
            return Ok(None);
        }
        let verdict = match self.pace {
            Pace::Quick => timeout(QUICK_TIME, worker.verdict(Duration::MAX)).await.ok().flatten(),
            Pace::Slow => worker.verdict(DETAILS_TIME).await,
        };
        if self.pace == Pace::Quick && verdict.as_ref().is_some_and(|(_, is_done)| *is_done) {
            self.idle().push(worker);
        }
        Ok(verdict.map(|(verdict, _)| verdict))
    }
}

impl Worker {
    fn start(program: &str, pace: Pace) -> io::Result<Self> {
        let mut process = Command::new(program)
            .arg0("strongroom")
            .args([ARGUMENT, &pace.memory_bytes().to_string()])
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let (jobs, reports) = process.stdin.take().zip(process.stdout.take()).expect("both are piped");
        Ok(Self { jobs, reports, _process: process })
    }

    async fn report(&mut self) -> Option<Report> {
        wire::receive(&mut self.reports, MAX_REPORT_BYTES).await.ok()
    }

    /// Returns once the schema is compiled, which is not the document's doing.
    async fn begin(&mut self, job: &Job, document: &[u8]) -> Option<()> {
        wire::send(&mut self.jobs, job).await.ok()?;
        self.jobs.write_u32(document.len().try_into().ok()?).await.ok()?;
        self.jobs.write_all(document).await.ok()?;
        self.report().await.map(drop)
    }

    /// And whether the worker has finished with the job.
    async fn verdict(&mut self, details_time: Duration) -> Option<(Verdict, bool)> {
        if let Report::Verdict(verdict) = self.report().await? {
            return Some((verdict, true));
        }
        match timeout(details_time, self.report()).await {
            Ok(Some(Report::Verdict(verdict))) => Some((verdict, true)),
            _ => Some((Verdict::Unfit("it is too complex to show where".into()), false)),
        }
    }
}
