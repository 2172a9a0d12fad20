//! Installs a wheel, as "Binary distribution format" and "Entry points" of the Python packaging specifications say.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::PYTHON;
use crate::archive::Tree;
use crate::disk;

const MAX_ENTRY_POINTS_BYTES: u64 = 1 << 20;
const MAX_METADATA_BYTES: u64 = 16 << 20;

/// Its `Requires-Python`, and the markers of its dependencies.
pub(super) fn conditions(wheel: &Path) -> io::Result<Vec<String>> {
    let mut zip = zip::ZipArchive::new(BufReader::new(File::open(wheel)?))?;
    let mut metadata = Vec::new();
    for index in 0..zip.len() {
        let file = zip.by_index(index)?;
        let name = String::from_utf8_lossy(file.name_raw());
        if name.split_once('/').is_some_and(|(top, rest)| top.ends_with(".dist-info") && rest == "METADATA") {
            metadata = disk::read_all(file, MAX_METADATA_BYTES)?;
        }
    }
    let metadata = String::from_utf8_lossy(&metadata);
    let conditions = metadata.lines().filter_map(|line| match line.split_once(':')? {
        ("Requires-Python", versions) => Some(versions.into()),
        ("Requires-Dist", requirement) => Some(requirement.split_once(';')?.1.into()),
        _ => None,
    });
    Ok(conditions.collect())
}

/// Returns the names of the programs that it put in `bin`.
pub(super) fn install(tree: &mut Tree, wheel: &Path, site_packages: &Path) -> io::Result<Vec<String>> {
    let mut zip = zip::ZipArchive::new(BufReader::new(File::open(wheel)?))?;
    let (mut programs, mut entry_points) = (Vec::new(), String::new());
    for index in 0..zip.len() {
        let file = zip.by_index(index)?;
        if file.is_dir() {
            continue;
        }
        let name = String::from_utf8_lossy(file.name_raw()).into_owned();
        let executable = file.unix_mode().is_some_and(|mode| mode & 0o111 != 0);
        let under = |folder: &Path, name: &str| folder.join(name.trim_start_matches('/'));
        match name.splitn(3, '/').collect::<Vec<_>>()[..] {
            [top, "scripts", script] if top.ends_with(".data") => {
                tree.add_file(&under(Path::new("bin"), script), true, with_our_python(file)?)?;
                programs.push(script.into());
            }
            [top, scheme, rest] if top.ends_with(".data") => {
                let folder = match scheme {
                    "purelib" | "platlib" => site_packages.into(),
                    "headers" => PathBuf::from("include"),
                    _ => PathBuf::new(),
                };
                tree.add_file(&under(&folder, rest), executable, file)?;
            }
            [top, "entry_points.txt"] if top.ends_with(".dist-info") => {
                entry_points = String::from_utf8_lossy(&disk::read_all(file, MAX_ENTRY_POINTS_BYTES)?).into();
                tree.add_file(&under(site_packages, &name), false, entry_points.as_bytes())?;
            }
            _ => tree.add_file(&under(site_packages, &name), executable, file)?,
        }
    }
    for (name, script) in console_scripts(&entry_points) {
        tree.add_file(&Path::new("bin").join(name), true, script.as_bytes())?;
        programs.push(name.into());
    }
    Ok(programs)
}

fn with_our_python(script: impl Read) -> io::Result<impl Read> {
    let mut script = BufReader::new(script);
    let mut first_line = String::new();
    if script.fill_buf()?.starts_with(b"#!python") {
        script.skip_until(b'\n')?;
        first_line = format!("#!{PYTHON}\n");
    }
    Ok(io::Cursor::new(first_line).chain(script))
}

/// Each `name = module:function [extras]`, with a script that calls the function.
fn console_scripts(entry_points: &str) -> impl Iterator<Item = (&str, String)> {
    let lines = entry_points.lines().map(str::trim).skip_while(|line| *line != "[console_scripts]").skip(1);
    lines.take_while(|line| !line.starts_with('[')).filter_map(|line| {
        let (name, reference) = line.split_once('=').filter(|(name, _)| !name.contains(['/', '#', ';']))?;
        let (module, function) = reference.split('[').next()?.split_once(':')?;
        let (module, function) = (module.trim(), function.trim());
        let imported = function.split('.').next()?;
        let main = format!("if __name__ == '__main__':\n    sys.exit({function}())");
        Some((name.trim(), format!("#!{PYTHON}\nimport sys\nfrom {module} import {imported}\n{main}\n")))
    })
}
