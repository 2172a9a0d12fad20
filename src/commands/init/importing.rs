//! `init --from`.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde_json::json;
use strongroom_image::import::{Credential, Imported, Options, import};
use strongroom_local::files;
use strongroom_project::project::keep_out_of_repository;
use strongroom_protocol::Failure;

use super::{Args, exists, project_name};
use crate::outcome::{CommandResult, Outcome};

pub(super) fn run(manifest: &Path, configuration: &Path, args: &Args) -> CommandResult {
    let absolute = |path: &Path| std::path::absolute(path).map_err(|error| files::unreadable(path, error));
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let options = Options {
        name: project_name(manifest),
        folder: absolute(files::folder_of(manifest))?,
        variables: variables.collect(),
        write: args.write,
        secrets_folder: args.secrets_to.as_deref().map(absolute).transpose()?,
    };
    let Imported { manifest: text, servers, mut credentials, mut notes, files: beside, private_files } =
        import(configuration, &options)?;
    for path in private_files {
        if keep_out_of_repository(manifest, &path)? {
            notes.push(format!("{} may hold credentials, so it is listed in .gitignore", path.display()));
        }
    }
    let mut written = vec![manifest.display().to_string()];
    for (path, contents) in beside {
        let path = files::folder_of(manifest).join(path);
        create(&path, contents.as_bytes(), 0o644)?;
        written.push(path.display().to_string());
    }
    let mut lines = vec![format!("wrote {} with {}", written[0], servers.join(", "))];
    lines.extend(notes.iter().map(|note| format!("  {note}")));
    if let Some(folder) = &args.secrets_to {
        let copied = Vec::from_iter(credentials.extract_if(.., |credential| credential.value.is_some()));
        written.extend(save(&copied, folder)?);
        lines.push(format!(
            "copied {} credentials to {}; keep the agent from reading it",
            copied.len(),
            folder.display()
        ));
    }
    if !files::create(manifest, text.as_bytes(), 0o644)? {
        return Err(exists(manifest));
    }
    lines.extend(to_set(&credentials));
    lines.push(
        "next: `strongroom lock`, then give your client the one server `strongroom mcp` in place of these".into(),
    );
    let variables = Vec::from_iter(credentials.iter().map(|credential| &credential.variable));
    let json = json!({ "files": written, "servers": servers, "variables": variables, "notes": notes });
    Ok(Outcome::text(lines.join("\n")).with_json(json))
}

fn to_set(credentials: &[Credential]) -> Vec<String> {
    let Some(width) = credentials.iter().map(|credential| credential.variable.len()).max() else { return Vec::new() };
    let mut lines = vec!["set these where Strongroom runs, each to the value that its server had:".into()];
    lines
        .extend(credentials.iter().map(|Credential { variable, origin, .. }| format!("  {variable:width$}  {origin}")));
    if credentials.iter().any(|credential| credential.value.is_some()) {
        lines.push(
            "no credential was copied; `--secrets-to FOLDER` would copy them to files that only you can read".into(),
        );
    }
    lines
}

/// Returns the files' paths.
fn save(credentials: &[Credential], folder: &Path) -> Result<Vec<String>, Failure> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| files::unwritable(folder, error))?;
    let values = credentials
        .iter()
        .filter_map(|credential| Some((folder.join(&credential.variable), credential.value.as_ref()?)));
    let saved = values.map(|(path, value)| {
        files::keep_out_of_git(&path)?;
        create(&path, value.expose(), 0o600).map(|()| path.display().to_string())
    });
    saved.collect()
}

/// The same file from an earlier try is no obstacle.
fn create(path: &Path, contents: &[u8], mode: u32) -> Result<(), Failure> {
    let is_there =
        files::create(path, contents, mode)? || files::read(path, contents.len()).is_ok_and(|old| old == contents);
    if is_there { Ok(()) } else { Err(exists(path)) }
}
