//! `strongroom demo`. Every line that it shows comes from a real run, and it fails if one is not what it claims.

mod api;
mod hosted;

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;

use serde_json::json;
use strongroom_client::{Answer, Caller, Client, FrontDoor};
use strongroom_emulator::Fault;
use strongroom_project::project::{Project, Role};
use strongroom_project::stack::Stack;
use strongroom_protocol::boot::{Mode, Platform};
use strongroom_protocol::{Check, Failure, FailureKind, random};

use crate::outcome::{CommandResult, Outcome};
use api::Api;

const LINE_WIDTH: usize = 100;

/// Show the whole story on this machine, offline
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  strongroom demo    # needs curl in /usr/bin, and python3 for its agent; no network or root"
)]
pub(crate) struct Args {}

fn failed(cause: impl ToString) -> Failure {
    Failure::unavailable(Check::Demo, format!("the demo cannot go on: {}", cause.to_string()))
}

/// Where a sandbox finds it.
fn is_installed(program: &str) -> bool {
    ["/usr/bin", "/usr/local/bin"].iter().any(|folder| Path::new(folder).join(program).exists())
}

pub(crate) async fn run(Args {}: Args) -> CommandResult {
    if !is_installed("curl") {
        return Err(failed("its tool is curl; install that"));
    }
    let token = format!("tok_{}", hex::encode(random::<12>()));
    let api = Api::start(&token).await.map_err(failed)?;
    let folder = tempfile::tempdir().map_err(failed)?;
    let _secret = write_project(folder.path(), &api, &token).map_err(failed)?;
    let project = Project::open(&folder.path().join("strongroom.toml"))?;

    let mut story = Story::default();
    let stack = Stack::start(&project, Mode::Process, None).await?;
    let told = async {
        let caller = Caller::with_key(project.local_key(Role::Caller)?);
        story.honest_enclave(&Client::connect_as(&stack.connection, &caller).await?, &token).await?;
        story.hosted_agent(&FrontDoor::new(stack.connection.clone(), caller)).await
    };
    let told = told.await;
    told.and(stack.stop().await)?;
    story.tampered_enclave(&project).await?;
    story.text += "\nThe signer was emulated; the verifier, TLS and sandbox were the real ones. Next: strongroom init";
    Ok(Outcome::text(story.text).with_json(json!({ "mode": Mode::Process, "steps": story.steps })))
}

/// The secret is in a file in memory, which must stay open.
fn write_project(folder: &Path, api: &Api, token: &str) -> std::io::Result<File> {
    let mut secret = File::from(rustix::fs::memfd_create("token", rustix::fs::MemfdFlags::CLOEXEC)?);
    secret.write_all(token.as_bytes())?;
    let manifest = include_str!("demo.toml")
        .replace("@SECRET@", &format!("/proc/self/fd/{}", secret.as_raw_fd()))
        .replace("@API@", &api.address.to_string());
    std::fs::write(folder.join("strongroom.toml"), manifest)?;
    std::fs::write(folder.join("ca.pem"), &api.certificate)?;
    std::fs::create_dir(folder.join("agent"))?;
    std::fs::write(folder.join("agent/agent.py"), include_str!("agent.py"))?;
    Ok(secret)
}

#[derive(Default)]
struct Story {
    text: String,
    steps: Vec<&'static str>,
}

impl Story {
    fn step(&mut self, title: &'static str) {
        self.steps.push(title);
        let _ = writeln!(self.text, "{}. {title}", self.steps.len());
    }

    fn line(&mut self, text: impl AsRef<str>) {
        let text = text.as_ref().trim();
        let shown: String = text.chars().take(LINE_WIDTH).collect();
        let _ = writeln!(self.text, "   {shown}{}", if shown.len() < text.len() { "…" } else { "" });
    }

    /// Runs a line of shell in a sandbox, and shows it with what `judge` makes of the answer.
    async fn show(
        &mut self,
        client: &Client,
        command: &str,
        judge: impl FnOnce(&Answer, &str) -> Option<String>,
    ) -> Result<(), Failure> {
        let answer = client.call("shell", json!({ "line": command }).to_string(), None).await?;
        let output = String::from_utf8_lossy(&answer.result.output).into_owned();
        let unexpected = || failed(format!("`{command}` gave {output:?} ({:?})", answer.result.failure));
        let shown = judge(&answer, output.trim()).ok_or_else(unexpected)?;
        self.line(format!("$ {command:<46} {shown}"));
        Ok(())
    }

    async fn honest_enclave(&mut self, client: &Client, token: &str) -> Result<(), Failure> {
        let appraisal = client.appraisal();
        let (facts, admitted) = (&appraisal.ear_attester_claims, &appraisal.ear_verifier_claims);
        self.step("The broker checks the enclave's evidence");
        self.line(format!("SNP report  {}", admitted.report));
        self.line(format!("TPM quote   {}", admitted.quote));
        self.line(format!(
            "measured    {:.32}…, deployment {:.16}…",
            facts["measurement"].as_str().unwrap_or_default(),
            admitted.deployment
        ));
        self.step("It releases a secret to that enclave alone");
        self.line(format!("secret `token` ({token}), leased over the connection that the evidence is bound to"));

        let containing = |wanted: &'static str| {
            move |_: &Answer, output: &str| {
                (output.contains(wanted) && !output.contains(token)).then(|| output.to_owned())
            }
        };
        self.step("A tool, in a fresh sandbox, calls an HTTPS API with it");
        self.show(client, "curl -s https://api.example.test/me", containing("valid")).await?;
        self.step("The tool cannot see the secret");
        self.show(client, "echo $API_TOKEN", containing("placeholder")).await?;
        self.show(client, "grep -ls tok_ /proc/*/environ /etc/* | wc -l", |_, count| {
            (count == "0").then(|| "0 files hold it".into())
        })
        .await?;
        self.show(client, "curl -s https://api.example.test/echo", containing("Bearer ****")).await?;

        let denied = |check: Check| {
            move |answer: &Answer, _: &str| {
                answer
                    .result
                    .denials
                    .iter()
                    .any(|denial| denial.check == check.name())
                    .then(|| format!("denied by rule `{check}`"))
            }
        };
        self.step("It can reach nothing else");
        self.show(client, "curl -s https://elsewhere.example.test/", denied(Check::Host)).await?;
        self.show(client, "curl -s -X DELETE https://api.example.test/me", denied(Check::Allow)).await
    }

    async fn hosted_agent(&mut self, door: &FrontDoor) -> Result<(), Failure> {
        if !is_installed("python3") {
            self.step("An agent can run inside too; the demo's is left out, as it needs python3 in /usr/bin");
            return Ok(());
        }
        let (answer, attested) = hosted::ask(door).await.map_err(failed)?;
        let call = attested.call().children().first().map(|call| call.receipt());
        let sent = call.and_then(|call| Some((&call.tool, call.activity.requests.first()?)));
        let unexpected = || failed(format!("the agent said {answer:?}"));
        let (tool, request) = sent.filter(|_| answer.contains("valid")).ok_or_else(unexpected)?;
        self.step("An agent runs inside too, behind HTTPS that ends in the enclave, and calls that tool");
        self.line(format!("{:<48} {answer}", format!("GET {}", hosted::PATH)));
        let (agent, made) = (&attested.receipt().tool, format!("{} {}{}", request.method, request.host, request.path));
        self.line(format!("{:<48} `{agent}` > `{tool}` > {made}", "its receipt, checked offline"));
        Ok(())
    }

    async fn tampered_enclave(&mut self, project: &Project) -> Result<(), Failure> {
        self.step("A tampered enclave gets no secret, and runs no tool");
        for fault in [Fault::OtherMeasurement, Fault::Debug] {
            match Stack::start(project, Mode::Process, Some(fault)).await {
                Err(refusal) if refusal.kind == FailureKind::Refused && refusal.check == fault.check(Platform::Snp) => {
                    self.line(format!("{:<48} refused by check `{}`", format!("--fault {fault}"), refusal.check));
                }
                Err(failure) => return Err(failure),
                Ok(_) => return Err(failed(format!("an enclave with fault `{fault}` was admitted"))),
            }
        }
        Ok(())
    }
}
