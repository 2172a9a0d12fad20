use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

use crate::{WAIT_TIMEOUT, binary, receive, search_path, wait_up_to};

/// A folder in which to run `strongroom`.
pub struct Project {
    folder: TempDir,
    env: Vec<(String, OsString)>,
}

impl Project {
    pub fn empty() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), env: Vec::new() }
    }

    /// An empty one whose path has a comma and a space, which shells and QEMU's options would trip over.
    pub fn awkward() -> Self {
        Self { folder: TempDir::with_prefix("a, b ").unwrap(), env: Vec::new() }
    }

    /// `manifest` is what follows `version` and `name = "test"`.
    pub fn new(manifest: &str) -> Self {
        Self::empty().with_manifest(manifest)
    }

    /// Writes the manifest as [`Project::new`] does.
    pub fn with_manifest(self, manifest: &str) -> Self {
        self.write("strongroom.toml", format!("version = 1\nname = \"test\"\n{manifest}"));
        self
    }

    /// A copy of `examples/NAME`.
    pub fn example(name: &str) -> Self {
        let project = Self::empty();
        let source = crate::repository().join("examples").join(name).join(".");
        assert!(Command::new("cp").arg("-r").arg(source).arg(project.folder()).status().unwrap().success());
        project
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn replace(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{name} has no `{from}`");
        self.write(name, text.replace(from, to));
    }

    pub fn append(&self, name: &str, text: &str) {
        self.write(name, self.read(name) + text);
    }

    /// Adds lines to the end of the manifest.
    pub fn extend(&self, lines: &str) {
        self.append("strongroom.toml", &format!("\n{lines}\n"));
    }

    /// The command is sent SIGTERM when the thread that starts it ends, so that no test leaves one behind.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(binary(), "");
        command.args(arguments);
        command
    }

    /// As [`Project::command`], with `line` split as a shell would.
    pub fn line(&self, line: &str) -> Command {
        self.program(binary(), line)
    }

    /// As [`Project::line`], for another program.
    pub fn program(&self, program: impl AsRef<OsStr>, line: &str) -> Command {
        let mut command = Command::new(crate::program("setpriv").expect("util-linux is installed"));
        command.args(["--pdeathsig", "TERM"]).arg(program).args(shlex::split(line).unwrap());
        command.current_dir(self.folder()).env("PATH", search_path());
        // Most tests stop a launcher only to be rid of it.
        command.env("STRONGROOM_DRAIN", "0s").envs(self.env.iter().cloned());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.run_with_input(arguments, b"")
    }

    pub fn run_with_input(&self, arguments: &[&str], input: &[u8]) -> Ran {
        Pending::with_input(&mut self.command(arguments), input.into()).finish()
    }

    /// Runs `line` with `--json`.
    pub fn run_json(&self, line: &str) -> Ran {
        Ran::of(self.line(line).arg("--json"))
    }

    /// `strongroom call TOOL --json`.
    pub fn call(&self, tool: &str, input: &Value) -> Ran {
        self.run_with_input(&["call", tool, "--json", "--input", "-"], input.to_string().as_bytes())
    }

    /// What `status` says of the running stack's templates, by program, once it has tried to make `count` of them.
    #[track_caller]
    pub fn templates(&self, count: usize) -> Value {
        let look = || {
            let templates = self.run_json("status").json()["deployments"][0]["enclaves"][0]["templates"].take();
            thread::sleep(std::time::Duration::from_millis(100));
            Some(templates).filter(|templates| templates.as_object().is_some_and(|each| each.len() == count))
        };
        wait_up_to(WAIT_TIMEOUT, || format!("{count} templates"), look)
    }

    /// Starts a command that runs until it is stopped.
    pub fn spawn(&self, arguments: &[&str]) -> Daemon {
        Daemon::start(self.command(arguments))
    }

    /// `strongroom up` in `mode`, once it is ready.
    pub fn up(&self, mode: &str) -> Daemon {
        Daemon::ready(self.command(&["up", "--mode", mode]))
    }
}

/// A command that will end by itself.
pub struct Pending {
    command: String,
    ended: mpsc::Receiver<Output>,
}

impl Pending {
    pub fn start(command: &mut Command) -> Self {
        Self::with_input(command, Vec::new())
    }

    fn with_input(command: &mut Command, input: Vec<u8>) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdin, (sender, ended)) = (child.stdin.take().unwrap(), mpsc::channel());
        thread::spawn(move || stdin.write_all(&input));
        thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
        Self { command: format!("{:?}", Vec::from_iter(command.get_args())), ended }
    }

    #[track_caller]
    pub fn finish(self) -> Ran {
        // The command may have to build an image before it boots one.
        let output = receive(&self.ended, 2 * WAIT_TIMEOUT).unwrap_or_else(|| panic!("{} did not end", self.command));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Pending::start(command).finish()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{:.4000}\n{:.4000}", self.stdout, self.stderr);
        self
    }

    /// The `output` of a call that succeeded.
    #[track_caller]
    pub fn output(self) -> String {
        self.succeeded().json()["output"].as_str().unwrap().into()
    }

    /// Asserts the exit code and the check of a command that ran with `--json`, and returns its message.
    #[track_caller]
    pub fn failed(&self, code: i32, check: &str) -> String {
        let json = self.json();
        let actual = (self.code, json["ok"].as_bool(), json["check"].as_str());
        assert_eq!(actual, (Some(code), Some(false), Some(check)), "{:.4000}", self.stderr);
        json["message"].as_str().unwrap().into()
    }

    /// The standard output of a command that succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        self.succeeded().stdout
    }

    /// As [`Ran::failed`], for a command that ran without `--json`. Returns its standard error.
    #[track_caller]
    pub fn reported(self, code: i32, check: &str) -> String {
        let is_its = self.code == Some(code) && self.stderr.contains(&format!("error [{check}]"));
        assert!(is_its, "expected {code} and {check}: {self:?}");
        self.stderr
    }
}

/// A running command. Dropping it stops the command.
pub struct Daemon {
    child: Mutex<Child>,
    pid: u32,
    lines: Mutex<mpsc::Receiver<String>>,
    stderr: Arc<Mutex<Vec<u8>>>,
    stderr_reader: thread::JoinHandle<()>,
}

impl Daemon {
    pub fn start(mut command: Command) -> Self {
        let (started, child) = mpsc::channel();
        let (sender, lines) = mpsc::channel();
        // The thread lasts as long as the command, which may be longer than the test that starts it.
        thread::spawn(move || {
            let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            let stdout = BufReader::new(child.stdout.take().unwrap());
            started.send(child).unwrap();
            stdout.lines().map_while(Result::ok).for_each(|line| drop(sender.send(line)));
        });
        let mut child: Child = child.recv().unwrap();
        let stderr = Arc::new(Mutex::new(Vec::new()));
        let (mut pipe, log) = (child.stderr.take().unwrap(), stderr.clone());
        let stderr_reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(read @ 1..) = pipe.read(&mut buffer) {
                log.lock().unwrap().extend(&buffer[..read]);
            }
        });
        Self { pid: child.id(), child: child.into(), lines: lines.into(), stderr, stderr_reader }
    }

    /// Starts it, and waits for a line with `ready` on its stdout.
    #[track_caller]
    pub fn ready(command: Command) -> Self {
        let daemon = Self::start(command);
        daemon.line_with("ready");
        daemon
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The next line on its stdout that has `word` in it.
    #[track_caller]
    pub fn line_with(&self, word: &str) -> String {
        let lines = self.lines.lock().unwrap();
        let found = std::iter::from_fn(|| receive(&lines, WAIT_TIMEOUT)).find(|line| line.contains(word));
        found.unwrap_or_else(|| {
            thread::sleep(std::time::Duration::from_millis(200));
            panic!("no line with `{word}` came; stderr: {}", self.stderr())
        })
    }

    /// What it has written to stderr so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr.lock().unwrap()).into_owned()
    }

    /// Waits for the first line on its stderr that has `word` in it.
    #[track_caller]
    pub fn logged(&self, word: &str) -> String {
        self.nth_logged(0, word)
    }

    #[track_caller]
    pub fn nth_logged(&self, index: usize, word: &str) -> String {
        let look = || {
            let (has_ended, text) = (self.stderr_reader.is_finished(), self.stderr());
            let mut lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(word));
            let found = lines.nth(index).map(|line| line.trim_end().into());
            assert!(found.is_some() || !has_ended, "it ended without `{word}`:\n{text}");
            found
        };
        wait_up_to(WAIT_TIMEOUT, || format!("`{word}` in:\n{}", self.stderr()), look)
    }

    pub fn signal(&self, signal: Signal) {
        if self.child.lock().unwrap().try_wait().unwrap().is_none() {
            let _ = rustix::process::kill_process(Pid::from_raw(self.pid as i32).unwrap(), signal);
        }
    }

    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        let what = || format!("the end of:\n{}", self.stderr());
        wait_up_to(WAIT_TIMEOUT, what, || self.child.lock().unwrap().try_wait().unwrap())
    }

    /// Sends the signal, and returns the exit code.
    #[track_caller]
    pub fn end(&self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.wait().code()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        let _ = self.child.lock().unwrap().wait();
    }
}
