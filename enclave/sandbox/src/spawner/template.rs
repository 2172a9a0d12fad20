//! Makes a template: a program that has started up once, and that sandboxes are then copied from.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::task::Poll;

use strongroom_protocol::Failure;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::{BlueprintId, Spawner};
use crate::ending::Ending;
use crate::messages::Role;
use crate::sandbox::{Observer, Sandbox, Sockets, Stdio};

/// How much of a program's last line is quoted.
const QUOTED_BYTES: usize = 200;
const KEPT_BYTES: usize = 4096;
const MAX_LEFT_BYTES: u64 = 128 << 20;

/// The memory of a process that has ended, in a file that nothing can change.
///
/// That process had no input, no secret, no volume and no network: [`Spawner::template`] takes none to give it.
pub struct Template(File);

impl Template {
    /// The memory that it takes.
    pub fn bytes(&self) -> u64 {
        self.0.metadata().map_or(0, |image| image.len())
    }

    pub(super) fn image(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What a program does as it starts would be recorded once for a template, and never for its copies.
struct Objections(watch::Sender<Option<String>>);

impl Observer for Objections {
    fn blocked(&self, system_call: &'static str) {
        self.0.send_replace(Some(format!("it calls `{system_call}`, which sandboxes refuse")));
    }

    fn drifted(&self, what: &str) {
        self.0.send_replace(Some(what.into()));
    }
}

impl Spawner {
    /// Runs `argv` in place of the blueprint's. When it is ready it must stop itself and then fork, and the child must
    /// write a NUL to standard output. An error says why the program cannot be copied.
    pub async fn template(&self, id: BlueprintId, argv: Vec<String>) -> Result<Template, String> {
        let (objections, mut objection) = watch::channel(None);
        let observer = Arc::new(Objections(objections));
        let (sandbox, sockets, [stdout, stderr]) = self.start_alone(id, argv, observer.clone()).await?;
        let capture = async { tokio::join!(sandbox.captured(), last_line(stdout), last_line(stderr)) };
        let objected = async { objection.wait_for(Option::is_some).await.ok()?.clone() };
        let template = tokio::select! {
            biased;
            Some(objection) = objected => return Err(objection),
            () = first_use(&sockets) => return Err("it uses the network".into()),
            (captured, _, said) = capture => match captured {
                Some(captured) => Template(captured?.into()),
                None => return Err(why_it_ended(&sandbox, said).await),
            },
        };

        let tried =
            async { self.spawn_as(id, Role::Trial, observer, &[], Some(&template)).await?.0.start(vec![]).await };
        match tried.await {
            Ok(_) => Ok(template),
            Err(failure) => Err(format!("a copy does not start: {}", failure.message)),
        }
    }

    /// Runs `argv` to its end, with as little as a template has, and returns the file of this name that it left in `/tmp`.
    pub async fn rehearse(&self, id: BlueprintId, argv: Vec<String>, file: &str) -> Result<Vec<u8>, String> {
        // Later sandboxes do all of it again, and are heard then. With the sockets closed, its requests fail at once.
        let unheard = Arc::new(Objections(watch::Sender::default()));
        let (sandbox, _, [stdout, stderr]) = self.start_alone(id, argv, unheard).await?;
        let (_, _, said) = tokio::join!(sandbox.ended(), last_line(stdout), last_line(stderr));
        match sandbox.read_scratch(file, MAX_LEFT_BYTES) {
            Some(left) => Ok(left),
            None => Err(why_it_ended(&sandbox, said).await),
        }
    }

    /// With no volume and no secret, and an input that has ended.
    async fn start_alone(
        &self,
        id: BlueprintId,
        argv: Vec<String>,
        observer: Arc<dyn Observer>,
    ) -> Result<(Sandbox, Sockets, [pipe::Receiver; 2]), String> {
        let started = async {
            let (mut sandbox, sockets) = self.spawn_as(id, Role::Template, observer, &[], None).await?;
            let Stdio { stdout, stderr, .. } = sandbox.start_as(Some(argv), Vec::new()).await?;
            Ok((sandbox, sockets, [stdout, stderr]))
        };
        started.await.map_err(|failure: Failure| failure.message)
    }
}

async fn why_it_ended(sandbox: &Sandbox, last_line: String) -> String {
    match sandbox.ended().await {
        Ending::Exited(_) if !last_line.is_empty() => last_line,
        _ => sandbox.failure().await.message,
    }
}

/// Nothing serves these sockets.
async fn first_use(Sockets { names, listeners }: &Sockets) {
    std::future::poll_fn(|context| {
        let is_used = names.poll_recv_ready(context).is_ready()
            || listeners.iter().any(|listener| listener.poll_accept(context).is_ready());
        if is_used { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

async fn last_line(mut stream: pipe::Receiver) -> String {
    let mut kept = Vec::new();
    while let Ok(1..) = (&mut stream).take(KEPT_BYTES as u64).read_buf(&mut kept).await {
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    }
    let text = String::from_utf8_lossy(&kept);
    let line = text.trim_end().lines().next_back().unwrap_or_default();
    line[..line.floor_char_boundary(QUOTED_BYTES)].into()
}
