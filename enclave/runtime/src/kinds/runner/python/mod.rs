//! The built-in Python tool: the interpreter's arguments, its input, and the figures that follow its output.

use serde::Deserialize;
use serde_json::json;
use strongroom_protocol::call::OutputFormat;
use strongroom_protocol::deployment::Program;
use strongroom_protocol::{Check, Failure};

use crate::call::Call;
use crate::kinds::command::has_output_schema;
use crate::kinds::produced::Produced;

const FIGURE_MARK: &str = "\0strongroom-figure\0";
/// What runs the programs of PyPI's packages.
const PACKAGES_PYTHON: &str = "/packages/bin/python";
const PACKAGES_PROGRAMS: &str = "/packages/bin/";
const TEMPLATE: &str = include_str!("template.py");

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Start {
    Fresh,
    Template,
}

pub(crate) fn once<'a>(
    program: &Program,
    interpreter: &str,
    denied: impl IntoIterator<Item = &'a String>,
    start: Start,
) -> Vec<String> {
    argv(program, interpreter, [""; 3], denied, start)
}

/// `given` is the interpreter, and then the modules that the code may not import.
pub(crate) fn notebook(program: &Program, given: &[String], can_read_secrets: bool, start: Start) -> Vec<String> {
    let Some((interpreter, denied)) = given.split_first() else { return Vec::new() };
    // A message of progress is masked on its own, and could hold a part of a secret that has several lines.
    let streams = !can_read_secrets;
    let notebook = [include_str!("notebook.py"), &program.limits.output.to_string(), &streams.to_string()];
    argv(program, interpreter, notebook, denied, start)
}

fn argv<'a>(
    program: &Program,
    interpreter: &str,
    notebook: [&str; 3],
    denied: impl IntoIterator<Item = &'a String>,
    start: Start,
) -> Vec<String> {
    let template = if start == Start::Template { TEMPLATE } else { "" };
    let mount_points = Vec::from_iter(program.volumes.keys().map(String::as_str)).join("\n");
    let preload = program.preload.as_deref().unwrap_or_default().join(" ");
    let first = [
        interpreter,
        "-X",
        "utf8",
        "-c",
        include_str!("main.py"),
        template,
        &mount_points,
        &preload,
        include_str!("figures.py"),
    ];
    first.into_iter().chain(notebook).map(String::from).chain(denied.into_iter().cloned()).collect()
}

/// The template of a server from PyPI. `given` is its program and arguments.
pub(crate) fn server(given: &[String], preload: &[String]) -> Option<Vec<String>> {
    given.first().filter(|program| program.starts_with(PACKAGES_PROGRAMS))?;
    let first = [PACKAGES_PYTHON, "-c", include_str!("server.py"), TEMPLATE, &preload.join(" ")];
    Some(first.into_iter().map(String::from).chain(given.iter().cloned()).collect())
}

/// Taken out here, which spares each interpreter the import of `json`.
pub(super) fn code_in(input: &str) -> Result<String, Failure> {
    #[derive(Deserialize)]
    struct Input {
        code: String,
    }

    let input: Input = serde_json::from_str(input).map_err(|error| Failure::usage(Check::Input, error))?;
    Ok(input.code)
}

/// Turns an output with figures into a result of several blocks. Output that is not text, or that must fit a schema,
/// stands alone.
pub(super) fn take_figures(call: &Call, produced: &mut Produced) {
    const MAX_FIGURES: usize = 1024;
    let Some(at) = memchr::memmem::find(&produced.output, FIGURE_MARK.as_bytes()) else { return };
    let figures = produced.output.split_off(at);
    if has_output_schema(call) || str::from_utf8(&produced.output).is_err() {
        return;
    }
    call.scrub(&mut produced.output);
    let (text, figures) = (String::from_utf8_lossy(&produced.output), String::from_utf8_lossy(&figures));
    let text = (!text.is_empty()).then(|| json!({ "type": "text", "text": text }));
    let image = |data| json!({ "type": "image", "mimeType": "image/png", "data": data });
    let content =
        Vec::from_iter(text.into_iter().chain(figures.split(FIGURE_MARK).skip(1).take(MAX_FIGURES).map(image)));
    produced.output = json!({ "content": content }).to_string().into();
    produced.format = OutputFormat::Mcp;
}
