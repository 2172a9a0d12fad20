//! Turns the folders and files that a server is told of into volumes.

use std::path::{Path, PathBuf};

use strongroom_protocol::labels::Label;
use toml::Table;

use super::draft::{Draft, table};
use super::launchers::{Bind, Program};
use super::reading::is_unresolved;
use super::recipes::{Subject, WorksIn};
use super::settings::Setting;
use super::words::{Words, is_among, names_secret};
use crate::leaks::spotting::{has_token, sets_credential};
use crate::services::writing::{inline, labels_entry};
use crate::{Manifest, disk, leaks};

const PATH_WORDS: &str = "DIR DIRECTORIES DIRECTORY DIRS FILE FILES FOLDER FOLDERS PATH PATHS REPO REPOSITORY ROOT ROOTS \
    VAULT WORKDIR WORKSPACE";
const FOLDER_WORDS: &str = "DIR DIRECTORIES DIRECTORY DIRS FOLDER FOLDERS REPO REPOSITORY ROOT VAULT WORKDIR WORKSPACE";
/// The path of a URL, or one on another machine.
const ELSEWHERE_WORDS: &str = "BASEPATH CALLBACK ENDPOINT HTTP PREFIX REMOTE ROUTE SSE URI URL";
const STATE_WORDS: &str = "DATABASE DB INDEX MEMORY PERSIST SQLITE STATE STORAGE STORE";
const STATE_FILES: &str = "db db3 duckdb jsonl sqlite sqlite3";
/// What is there now is of no use to the server, or has logins in it.
const SCRATCH_WORDS: &str = "CACHE LOG LOGS PROFILE TEMP TEMPFILE TMP";
const SYSTEM_FOLDERS: &[&str] = &["/bin", "/dev", "/etc", "/lib", "/proc", "/run", "/sbin", "/sys", "/usr", "/var/run"];
/// As a manifest has it by default.
const USUAL_SIZE: u64 = 256 << 20;
const SETTINGS_MIB: u64 = 4;
const MAX_SEARCHED_BYTES: u64 = 1 << 20;
const MAX_WEIGHED_FILES: usize = 100_000;

pub(super) fn mount(settings: &mut [Setting], program: &Program, subject: &Subject, draft: &mut Draft) {
    let recipe = subject.recipe;
    let state = recipe.state.as_ref().filter(|(variable, _)| settings.iter().all(|setting| setting.name != *variable));
    if let Some((variable, file)) = state {
        let at = draft.volume(None, lasting());
        draft.env.insert(variable.clone(), format!("{at}/{file}").into());
        draft.note("its state starts empty; to keep what it has, name its file as the volume's `from`");
    }
    let mut mounter = Mounter { draft, folders: Vec::new() };
    match &program.binds {
        Some(binds) => mounter.container(binds, settings, state.is_some()),
        // A word in a name is too little to hand over the project.
        None => mounter.process(settings, program, recipe.works_in.filter(|_| subject.is_listed)),
    }
}

struct Mounter<'a, 'b> {
    draft: &'a mut Draft<'b>,
    /// The owner's folders that are mounted so far, and where.
    folders: Vec<(PathBuf, PathBuf)>,
}

impl Mounter<'_, '_> {
    fn process(&mut self, settings: &mut [Setting], program: &Program, works_in: Option<WorksIn>) {
        if program.has_cwd {
            self.work_in(&program.folder);
        }
        // A folder before what lies in it.
        let mut order = Vec::from_iter(settings.iter_mut().filter(|setting| setting.secret.is_none()));
        order.sort_by_key(|setting| self.draft.options.resolve(&program.folder, &setting.value).components().count());
        for setting in order {
            let schemes = ["sqlite:///", "duckdb:///", "file://"];
            let scheme = schemes.into_iter().find(|scheme| setting.value.starts_with(scheme)).unwrap_or_default();
            let value = &setting.value[scheme.len()..];
            let is_list = value.split(',').all(|piece| piece.starts_with(['/', '~']));
            let words = if scheme.is_empty() { setting.words.clone() } else { Words::of("FILE") };
            let pieces = value
                .split(|c| is_list && c == ',')
                .map(|piece| self.named(&setting.name, &words, piece, &program.folder).unwrap_or_else(|| piece.into()));
            setting.value = format!("{scheme}{}", Vec::from_iter(pieces).join(","));
        }
        match works_in.filter(|_| self.draft.mounts.is_empty()) {
            Some(WorksIn::Project) => self.work_in(&program.folder),
            Some(WorksIn::Volume) => {
                let at = self.draft.volume(None, lasting());
                self.draft.note(format!("its files are in the volume at {at}; `strongroom files` puts and gets them"));
                self.draft.set("workdir", at);
            }
            None => {}
        }
    }

    fn work_in(&mut self, folder: &Path) {
        if folder.is_dir() && self.may_show(folder) {
            let at = self.own_folder(folder, folder, false);
            self.draft.set("workdir", at);
        }
    }

    /// If the text names a file or a folder, what the server should be told in its place.
    fn named(&mut self, name: &str, words: &Words, text: &str, from: &Path) -> Option<String> {
        if text.get(1..3).is_some_and(|drive| drive == ":\\" || drive == ":/") {
            self.draft.note(format!("{text} is a path of Windows; mount a volume, and give the server its path"));
            return None;
        }
        let path = self.draft.options.resolve(from, text);
        let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
        let (is_named, is_state_file) = (words.ends_with(PATH_WORDS), is_among(extension, STATE_FILES));
        let is_spelled =
            text.starts_with(['/', '~']) || text.starts_with("./") || text.starts_with("../") || text == ".";
        let is_path = match path.exists() {
            true => is_spelled || is_named || text.contains(['/', '.']),
            false if is_spelled => is_named || name.is_empty() || !extension.is_empty(),
            false => is_state_file || is_named && words.has(&format!("DIR DIRECTORY {STATE_WORDS}")),
        };
        let is_other = text.is_empty() || text.starts_with(['-', ':']) || text.contains("://") || is_unresolved(text);
        let is_url_path =
            words.has(ELSEWHERE_WORDS) || words.has("API BASE") && words.ends_with("PATH") && !path.exists();
        if !is_path || is_other || is_url_path || path == Path::new("/tmp") || !self.may_show(&path) {
            return None;
        }
        if let Some((folder, at)) = self.folders.iter().find(|(folder, _)| path.starts_with(folder)) {
            return Some(
                at.join(path.strip_prefix(folder).ok()?).components().collect::<PathBuf>().display().to_string(),
            );
        }
        let is_state = is_state_file || words.has(STATE_WORDS);
        let is_file = path.is_file() || !path.exists() && !words.ends_with(FOLDER_WORDS) && !extension.is_empty();
        if is_file {
            return self.file(name, &path, is_state);
        }
        let keys = match path.exists() {
            _ if words.has(SCRATCH_WORDS) => table([("lifetime", "session".into())]),
            true if is_state => self.seeded(private(lasting()), &path),
            true => return Some(self.own_folder(&path, &path, false)),
            false => self.empty(&path),
        };
        Some(self.volume_at(&path, keys))
    }

    fn may_show(&mut self, path: &Path) -> bool {
        let reason = if path.parent().is_none() || SYSTEM_FOLDERS.iter().any(|system| path.starts_with(system)) {
            "it is this machine's own; a program that the server needs goes in `root`"
        } else if path.ancestors().any(|folder| leaks::is_left_out(folder, true)) {
            "it holds logins; declare a secret and an upstream for each"
        } else {
            return true;
        };
        self.draft.note(format!("{} is not mounted, as {reason}", path.display()));
        false
    }

    /// It keeps its path where it can, so that what the agent knows of it stays true.
    fn own_folder(&mut self, folder: &Path, at: &Path, is_read_only: bool) -> String {
        let mut keys = table([("path", self.draft.options.written(folder).into())]);
        keys.extend(is_read_only.then(|| ("read_only".into(), true.into())));
        let at = self.volume_at(at, private(keys));
        let may = if is_read_only { "read" } else { "read and change" };
        self.draft.note(format!("may {may} all of {}, in process mode only", folder.display()));
        self.draft.own_folders.push(folder.into());
        self.folders.push((folder.into(), at.as_str().into()));
        at
    }

    /// Mounts it at that path if a manifest allows that, and returns where it is.
    fn volume_at(&mut self, at: &Path, keys: Table) -> String {
        let is_nested = self.draft.mounts.keys().any(|other| at.starts_with(other) || Path::new(other).starts_with(at));
        let mount = inline(&table([(&at.display().to_string(), "v".into())]).into());
        let trial = format!("version = 1\nname = 'a'\n[volumes.v]\n[tools.t]\ncommand = ['t']\nmounts = {mount}");
        let is_allowed = Manifest::parse(Path::new("strongroom.toml"), trial.as_bytes()).is_ok();
        self.draft.volume((is_allowed && !is_nested).then_some(at), keys)
    }

    /// A volume for one file. Returns the file's path in it.
    fn file(&mut self, name: &str, path: &Path, is_state: bool) -> Option<String> {
        if names_secret(name)
            || Words::of(name).has("CREDENTIALS ENV KEY KUBECONFIG SECRET SECRETS TOKEN")
            || holds_credentials(path)
        {
            let remedy = "declare a secret and an upstream for each, and give it a file of placeholders";
            self.draft.note(format!("{} is not copied, as it may hold credentials; {remedy}", path.display()));
            self.draft.private_files.push(path.into());
            return None;
        }
        let keys = match (path.exists(), is_state) {
            (false, _) => lasting(),
            (true, true) => self.seeded(private(lasting()), path),
            (true, false) => {
                // A guest sets aside a volume's whole size, and settings hardly grow.
                let size = format!("{}MiB", weight(path).saturating_mul(2).div_ceil(1 << 20).max(SETTINGS_MIB));
                self.seeded(table([("lifetime", "session".into()), ("size", size.into())]), path)
            }
        };
        Some(format!("{}/{}", self.draft.volume(None, keys), path.file_name()?.display()))
    }

    fn seeded(&mut self, mut keys: Table, from: &Path) -> Table {
        keys.insert("from".into(), self.draft.options.written(from).into());
        let room = weight(from).saturating_mul(2);
        keys.extend((room > USUAL_SIZE).then(|| ("size".into(), format!("{}MiB", room.div_ceil(1 << 20)).into())));
        let caution = "the host can read that first copy, and changes do not come back to it";
        self.draft.note(format!("its volume starts as a copy of {}; {caution}", from.display()));
        keys
    }

    fn empty(&mut self, missing: &Path) -> Table {
        self.draft.note(format!("{} is not on this machine, so it gets an empty volume there", missing.display()));
        lasting()
    }

    /// With `has_state`, its state has a volume already, in place of one that would hide the image's own files.
    fn container(&mut self, binds: &[Bind], settings: &mut [Setting], has_state: bool) {
        for Bind { source, target, is_read_only } in binds {
            let (path, at) = (self.draft.options.resolve(&self.draft.options.folder, source), Path::new(target));
            let is_named = !source.starts_with(['/', '.', '~']);
            if is_named && has_state || !is_named && !self.may_show(&path) {
                continue;
            }
            let now = if is_named {
                self.draft.note(format!(
                    "the volume at {target} starts empty, without the files of Docker's or of the image"
                ));
                Some(self.volume_at(at, lasting()))
            } else if path.is_file() {
                self.file("", &path, !is_read_only)
            } else if path.is_dir() {
                Some(self.own_folder(&path, at, *is_read_only))
            } else {
                let keys = self.empty(&path);
                Some(self.volume_at(at, keys))
            };
            if let Some(now) = now.filter(|now| Path::new(now) != at) {
                self.draft.note(format!("{target} is now {now}"));
                for setting in settings.iter_mut().filter(|setting| Path::new(&setting.value).starts_with(at)) {
                    setting.value = setting.value.replacen(target.trim_end_matches('/'), &now, 1);
                }
            }
        }
    }
}

fn lasting() -> Table {
    table([("lifetime", "lasting".into())])
}

/// For a volume with the owner's own data in it.
fn private(mut keys: Table) -> Table {
    keys.extend(labels_entry(Label::Private));
    keys
}

fn holds_credentials(file: &Path) -> bool {
    let bytes = disk::read(file, MAX_SEARCHED_BYTES).unwrap_or_default();
    let text = str::from_utf8(&bytes).unwrap_or_default();
    leaks::is_left_out(file, false) || leaks::holds_key(text) || has_token(text) || text.lines().any(sets_credential)
}

fn weight(path: &Path) -> u64 {
    let (mut open, mut bytes) = (vec![path.to_owned()], 0);
    for _ in 0..MAX_WEIGHED_FILES {
        let Some(path) = open.pop() else { break };
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => {
                open.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()))
            }
            found => bytes += found.map_or(0, |found| found.len()),
        }
    }
    bytes
}
