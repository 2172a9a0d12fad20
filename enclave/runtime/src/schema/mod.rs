//! Checks tools' inputs and outputs against their JSON Schemas.
//!
//! A few hundred bytes can keep a validator busy for hours, and a parsed document can take a hundred times its size.
//! Neither can be stopped from inside, so validation runs in child processes, under the kernel's limits. They run a
//! program of their own, which keeps the validator's code out of the process that holds secrets.

mod lane;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use strongroom_protocol::call::OutputFormat;
use strongroom_protocol::deployment::Deployment;
use strongroom_protocol::validation::{Job, Verdict, cpu_seconds};
use strongroom_protocol::{Check, Failure};

use crate::json;
use lane::{Lane, Pace};

/// A larger document goes straight to the slow lane.
const MAX_QUICK_BYTES: usize = 256 << 10;

pub(crate) struct Validation {
    /// By tool.
    schemas: BTreeMap<String, Schemas>,
    /// Nearly every document passes here at once. One that does not is moved, so that it holds up no other.
    quick: Lane,
    slow: Lane,
}

struct Schemas {
    input: Schema,
    output: Option<Schema>,
}

enum Schema {
    AnyValue,
    AnyObject,
    /// As JSON text.
    Other(Arc<str>),
}

impl Schema {
    fn new(schema: &Value) -> Self {
        if *schema == json!({ "type": "object" }) { Self::AnyObject } else { Self::Other(schema.to_string().into()) }
    }
}

impl Validation {
    /// The build has checked that each schema is valid. No document fits one that is not.
    pub(crate) fn new(deployment: &Deployment, validator: &'static str) -> Self {
        let mut schemas = BTreeMap::new();
        for (name, tool) in &deployment.tools {
            let input = tool.definition.get("inputSchema").map_or(Schema::AnyValue, Schema::new);
            let output = tool.definition.get("outputSchema").map(Schema::new);
            schemas.insert(name.clone(), Schemas { input, output });
        }
        let lane = |pace| Lane::new(validator, pace);
        Self { schemas, quick: lane(Pace::Quick), slow: lane(Pace::Slow) }
    }

    /// Starts a worker, if any tool needs one, so that the first call does not wait for that.
    pub(crate) async fn warm_up(&self) {
        let mut all = self.schemas.values().flat_map(|schemas| [Some(&schemas.input), schemas.output.as_ref()]);
        if let Some(Some(Schema::Other(schema))) = all.find(|schema| matches!(schema, Some(Schema::Other(_)))) {
            let _ = self.quick.run(&Job { schema: schema.clone(), is_mcp_result: false }, b"{}").await;
        }
    }

    pub(crate) async fn check_input(&self, caller: &str, tool: &str, input: &str) -> Result<(), Failure> {
        match self.judge(caller, &self.schemas[tool].input, input.as_bytes(), false).await? {
            Some(Verdict::Fits) => Ok(()),
            Some(Verdict::NotJson(why)) => Err(Failure::usage(Check::Input, format!("the input is not JSON: {why}"))),
            Some(Verdict::Unfit(faults)) => {
                Err(Failure::usage(Check::InputSchema, format!("the input does not fit the tool's schema: {faults}")))
            }
            None => Err(Failure::usage(Check::InputSchema, too_complex("input", input.len()))),
        }
    }

    pub(crate) async fn check_output(
        &self,
        caller: &str,
        tool: &str,
        output: &[u8],
        format: OutputFormat,
    ) -> Result<(), Failure> {
        let Some(schema) = &self.schemas[tool].output else { return Ok(()) };
        let message = match self.judge(caller, schema, output, format == OutputFormat::Mcp).await? {
            Some(Verdict::Fits) => return Ok(()),
            Some(Verdict::NotJson(why)) => format!("the tool's output does not fit its schema: it is not JSON: {why}"),
            Some(Verdict::Unfit(faults)) => format!("the tool's output does not fit its schema: {faults}"),
            None => too_complex("tool's output", output.len()),
        };
        Err(Failure::tool(Check::OutputSchema, message))
    }

    /// `None` if there is no verdict within the limits.
    async fn judge(
        &self,
        caller: &str,
        schema: &Schema,
        document: &[u8],
        is_mcp_result: bool,
    ) -> Result<Option<Verdict>, Failure> {
        let schema = match schema {
            Schema::Other(schema) => schema.clone(),
            Schema::AnyObject if is_mcp_result => r#"{"type":"object"}"#.into(),
            _ => return Ok(Some(judge_outline(schema, document))),
        };
        let job = Job { schema, is_mcp_result };
        if document.len() <= MAX_QUICK_BYTES
            && let Some(verdict) = self.quick.run_for(caller, &job, document).await?
        {
            return Ok(Some(verdict));
        }
        self.slow.run_for(caller, &job, document).await
    }
}

/// Takes no memory, and time in proportion to the document.
fn judge_outline(schema: &Schema, document: &[u8]) -> Verdict {
    let read = || json::rewrite(document, std::io::sink());
    match if document.len() > MAX_QUICK_BYTES { tokio::task::block_in_place(read) } else { read() } {
        Err(error) => Verdict::NotJson(error.to_string()),
        Ok(()) if matches!(schema, Schema::AnyObject) && !document.trim_ascii_start().starts_with(b"{") => {
            Verdict::Unfit("at the top level: value is not of type \"object\"".into())
        }
        Ok(()) => Verdict::Fits,
    }
}

fn too_complex(what: &str, bytes: usize) -> String {
    format!(
        "the {what} is too complex to check against its schema in {} s of CPU time and {} MiB; \
         nest it less deeply, or split it",
        cpu_seconds(bytes),
        Pace::Slow.memory_bytes() >> 20
    )
}
