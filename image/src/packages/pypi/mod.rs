//! PyPI's packages, installed as a virtual environment for the sandbox's Python.

pub(crate) mod bytecode;
mod environment;
pub(crate) mod names;
pub(crate) mod older_mcp;
mod pip;
mod python;
mod resolve;
mod source;
mod wheel;

use strongroom_protocol::Failure;

pub(crate) use self::python::Python;
pub(crate) use self::resolve::Unresolved;
use self::source::Source;
use crate::ground::Ground;
use crate::interpreter::Interpreter;
use crate::lock::{Changes, Lock, Pin};
use crate::packages::installed::Installed;
use crate::sandboxes::Sandboxes;
use crate::{archive, downloads, progress};

/// The environment's interpreter, which finds the packages by its own path.
pub(crate) const PYTHON: &str = "/packages/bin/python";

/// What requirements are resolved for.
pub(crate) struct Target<'a> {
    pub(crate) python: &'a Python,
    pub(crate) sandboxes: &'a dyn Sandboxes,
    /// Made only if a source distribution must be built.
    pub(crate) ground: &'a dyn Fn() -> Result<Ground, Failure>,
    /// Versions that could take this Python's place.
    pub(crate) other_pythons: &'a [&'a str],
    /// A package for which another Python is better than an old release.
    pub(crate) server: Option<&'a str>,
}

/// Pins serve every patch release of a Python, unless one of the wheels tells those apart.
pub(crate) fn pin(lock: &mut Lock, target: &Target, requirements: &[String]) -> Result<Vec<Pin>, Unresolved> {
    let (python, requirements) = (target.python, &older_mcp::as_pinned(lock, requirements, target.server.is_some()));
    let [general, exact] = [&python.version, &python.full_version].map(|version| python.request(version, requirements));
    // Earlier releases did not tell them apart, so `lock` looks at the wheels again.
    let is_reviewing = lock.changes == Changes::Review;
    let is_too_general = |pins: &[Pin]| is_reviewing && fetch(python, pins).is_ok() && need_exact(python, pins);
    let (request, pins) = match (lock.pinned(&exact), lock.pinned(&general)) {
        (Some(pins), _) => (exact, pins.clone()),
        (None, Some(pins)) if !is_too_general(pins) => (general, pins.clone()),
        (None, earlier) => {
            lock.may_add(&exact)?;
            // The same versions for every Python, where they exist, so that a server lists the same tools in every mode.
            let preferred = earlier.cloned().unwrap_or_else(|| lock.for_another_target(&general));
            let pins = resolve::resolve(target, requirements, &preferred)?;
            (if earlier.is_some() || need_exact(python, &pins) { exact } else { general }, pins)
        }
    };
    Ok(lock.packages(&request, || Ok(pins))?)
}

/// Whether a wheel's requirements name a patch release of this Python, as `python_full_version < "3.11.3"` does.
fn need_exact(python: &Python, pins: &[Pin]) -> bool {
    let series = format!("{}.", python.version);
    let names_patch = |condition: &String| {
        let versions = condition.split(|c: char| !c.is_ascii_digit() && c != '.');
        versions.filter_map(|version| version.strip_prefix(&series)).any(|patch| !matches!(patch, "" | "0"))
    };
    let wheels = pins.iter().filter_map(|pin| downloads::path(&pin.sha256).ok());
    // A wheel that cannot be read is reported when it is installed.
    wheels.filter_map(|path| wheel::conditions(&path).ok()).any(|conditions| conditions.iter().any(names_patch))
}

/// Whether it is there only to build a source distribution.
fn is_tool(pin: &Pin) -> bool {
    pin.file.contains('/')
}

/// All but the tools, which are fetched if they come to be needed.
fn fetch(python: &Python, pins: &[Pin]) -> Result<(), Failure> {
    pip::fetch(python, &Vec::from_iter(pins.iter().filter(|pin| !is_tool(pin)).cloned()))
}

pub(crate) fn install(
    sandboxes: &dyn Sandboxes,
    ground: &Ground,
    python: &Python,
    requirements: &[String],
    pins: &[Pin],
) -> Result<Installed, Failure> {
    Installed::cached(ground.recipe(Interpreter::Python, (python, pins)), || {
        fetch(python, pins)?;
        let _progress = progress::begin(format!("installing {}", requirements.join(", ")), 0);
        let wheel_of = |pin: &Pin| {
            if pin.file.ends_with(".whl") {
                return Ok(pin.sha256);
            }
            let its_own = |tool: &Pin| {
                let (_, file) = tool.file.split_once('/').filter(|(source, _)| *source == pin.file)?;
                Some(Pin { file: file.into(), ..tool.clone() })
            };
            Source { pin, python, sandboxes, ground }.build(&Vec::from_iter(pins.iter().filter_map(its_own)))
        };
        let wheels = pins.iter().filter(|pin| !is_tool(pin)).map(|pin| Ok((pin, wheel_of(pin)?)));
        let (mut tree, programs) = environment::of(python, wheels.collect::<Result<Vec<_>, Failure>>()?)?;
        bytecode::for_packages(&mut tree, sandboxes, ground)?;
        Ok(Installed { archive: archive::store(&tree)?, programs })
    })
}
