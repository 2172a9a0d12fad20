//! How a command's result reaches the user: text or one JSON object on stdout, and an exit code.

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::{Map, Value};
use strongroom_local::{note, printable, visible_json};
use strongroom_protocol::{Check, Failure};

/// What every command returns. An `Err` is a failure with nothing else to show.
pub(crate) type CommandResult = Result<Outcome, Failure>;

#[derive(Default)]
pub(crate) struct Outcome {
    stdout: Vec<u8>,
    fields: Map<String, Value>,
    failure: Option<Failure>,
    /// The command has written to stdout as it went, so nothing is added when it succeeds.
    streamed: bool,
}

impl Outcome {
    /// Lines for people. Control characters are escaped.
    pub(crate) fn text(text: impl AsRef<str>) -> Self {
        let text = text.as_ref().trim_end();
        Self::bytes(if text.is_empty() { Vec::new() } else { format!("{}\n", printable(text)).into() })
    }

    /// Bytes for stdout exactly as they are.
    pub(crate) fn bytes(stdout: Vec<u8>) -> Self {
        Self { stdout, ..Self::default() }
    }

    pub(crate) fn streamed() -> Self {
        Self { streamed: true, ..Self::default() }
    }

    /// Adds the members of a JSON object to what `--json` prints.
    pub(crate) fn with_json(mut self, object: impl Serialize) -> Self {
        match serde_json::to_value(object) {
            Ok(Value::Object(fields)) => self.fields.extend(fields),
            _ => unreachable!("a command's result is a JSON object"),
        }
        self
    }

    pub(crate) fn with_failure(self, failure: impl Into<Option<Failure>>) -> Self {
        Self { failure: failure.into(), ..self }
    }

    pub(crate) fn print(mut self, json: bool) -> ExitCode {
        if json && !(self.streamed && self.failure.is_none()) {
            self.fields.insert("ok".into(), self.failure.is_none().into());
            if let Some(failure) = &self.failure {
                self.fields.insert("check".into(), failure.check.name().into());
                self.fields.insert("message".into(), failure.message.as_str().into());
            }
            self.stdout = (visible_json(Value::Object(self.fields).to_string()) + "\n").into();
        }
        let written = io::stdout().write_all(&self.stdout).and_then(|()| io::stdout().flush());
        let unwritten = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
        let unwritten =
            unwritten.map(|error| Failure::unavailable(Check::Stdout, format!("cannot write the result: {error}")));
        match self.failure.or(unwritten) {
            None => ExitCode::SUCCESS,
            Some(failure) => {
                note(format_args!("error [{}]: {}", failure.check, failure.message));
                ExitCode::from(failure.kind as u8)
            }
        }
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self::default().with_failure(failure)
    }
}
