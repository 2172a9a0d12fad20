//! `audit archive`. The broker is told to delete entries only once their file is on disk and has been read back, so a
//! kill at any point leaves them in the store, in the file, or in both. The next run goes on from there.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;
use strongroom_broker::audit::{Verifier, time_ms};
use strongroom_broker::rfc3339;
use strongroom_client::owner::log::Archive;
use strongroom_protocol::{Check, Digest, Failure};

use super::live::Cursor;
use super::{files, time};
use crate::broker_options::{BrokerOptions, Target};
use crate::cli::Global;
use crate::outcome::{CommandResult, Outcome};

/// The file that is being written. A run that was killed leaves it for the next to overwrite.
const PARTIAL: &str = ".partial";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Move the entries from before this time: 2027-01-01, or 90d for that long ago
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    before: u64,
    /// The folder for the file, which will be the only copy
    #[arg(long, value_name = "FOLDER")]
    to: PathBuf,
    #[command(flatten)]
    broker: BrokerOptions,
}

pub(super) async fn run(Args { before, to: folder, broker }: Args, global: &Global) -> CommandResult {
    let target = broker.target(global)?;
    let mut archived = target.connect().await?.archives().await?.last().map_or(0, |archive| archive.last);
    let _lock = lock(&folder)?;
    let mut made = Vec::new();
    // A run that was killed at its last step leaves such a file, and so does restoring an older backup.
    for path in files::archives_in(&folder)? {
        if files::named_range(&path).is_some_and(|(_, last)| last > archived) {
            let archive = adopt(&target, &path).await?;
            archived = archive.last;
            made.push(archive);
        }
    }
    made.extend(make(&target, &folder, before).await?);

    let path = |archive: &Archive| folder.join(archive.file_name()).display().to_string();
    let moved = |it: &Archive| {
        format!("Moved entries {} to {}, of {} to {}, to {}.\n", it.first, it.last, it.earliest, it.latest, path(it))
    };
    let text = match made.is_empty() {
        true => format!("The broker has no entry from before {}.", rfc3339(before)),
        false => String::from_iter(made.iter().map(moved)) + "The broker no longer has them, so keep a second copy.",
    };
    let described = |archive| {
        let mut fields = json!(archive);
        fields["file"] = path(archive).into();
        fields
    };
    Ok(Outcome::text(text).with_json(json!({ "archives": Vec::from_iter(made.iter().map(described)) })))
}

fn unwritable(path: &Path, error: impl ToString) -> Failure {
    let (path, error) = (path.display(), error.to_string());
    Failure::unavailable(Check::Archive, format!("cannot write {path}: {error}; no entry was deleted for it"))
}

fn lock(folder: &Path) -> Result<File, Failure> {
    let opened = fs::create_dir_all(folder).and_then(|()| File::open(folder));
    let opened = opened.map_err(|error| unwritable(folder, error))?;
    match opened.try_lock() {
        Err(fs::TryLockError::WouldBlock) => Err(unwritable(folder, "another `audit archive` is at work there")),
        // Some network file systems cannot lock a folder. Reading the file back then finds a second writer.
        _ => Ok(opened),
    }
}

/// Makes the file and its name last through a power cut, and the names of the folders above it, which may be new.
fn sync(path: &Path) -> io::Result<()> {
    let path = path.canonicalize()?;
    path.ancestors().take(2).try_for_each(|part| File::open(part)?.sync_all())?;
    // A folder that cannot be opened or synced was not made by this run.
    path.ancestors().skip(2).for_each(|part| drop(File::open(part).and_then(|folder| folder.sync_all())));
    Ok(())
}

fn time_of(line: &str) -> u64 {
    #[derive(Deserialize)]
    struct Timed<'a> {
        time: &'a str,
    }

    serde_json::from_str(line).ok().and_then(|Timed { time }| time_ms(time)).unwrap_or(0)
}

/// Gives `take` the broker's entries, each with its number and digest, and checks them up to the broker's signature.
/// What was changed in the store is thus never passed off as an archive, and stays there to be looked at.
async fn read_log(
    target: &Target,
    mut take: impl FnMut((u64, Digest), &str) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut verifier = Verifier::new(target.keys.clone(), None)?;
    let each = |line: &str| {
        let before = verifier.end();
        verifier.take(line)?;
        if verifier.end() == before { Ok(()) } else { take(verifier.end(), line) }
    };
    Cursor::new(0, false).catch_up(&mut target.connect().await?, false, each).await?;
    Ok(verifier.finish().map(drop)?)
}

/// Describes a file by what can be read from it.
fn read_back(path: &Path) -> Result<Archive, Failure> {
    let (mut verifier, mut earliest, mut latest) = (Verifier::new(Vec::new(), None)?, u64::MAX, 0);
    let (first, last) = files::follow_archive(path, &mut verifier, |_, line| {
        let time = time_of(line);
        (earliest, latest) = (earliest.min(time), latest.max(time));
        Ok::<_, Failure>(())
    })?;
    let (earliest, latest, (_, last_digest)) = (rfc3339(earliest), rfc3339(latest), verifier.end());
    Ok(Archive { first, last, last_digest, earliest, latest, file_digest: files::digest_of(path)? })
}

async fn adopt(target: &Target, path: &Path) -> Result<Archive, Failure> {
    let (archive, mut first, mut is_in_log) = (read_back(path)?, None, false);
    read_log(target, |entry, _| {
        first.get_or_insert(entry.0);
        is_in_log |= entry == (archive.last, archive.last_digest);
        Ok(())
    })
    .await?;
    if !is_in_log || first != Some(archive.first) {
        let cause = "it is another broker's, or the store was restored and the file has entries that the store lost";
        let message = format!(
            "{} does not hold this broker's oldest entries: {cause}; keep it in another folder",
            path.display()
        );
        return Err(Failure::refused(Check::Archive, message));
    }
    sync(path).map_err(|error| unwritable(path, error))?;
    target.connect().await?.archive(archive).await
}

async fn make(target: &Target, folder: &Path, before_ms: u64) -> Result<Option<Archive>, Failure> {
    let partial = folder.join(PARTIAL);
    let written = write(target, &partial, before_ms).await;
    if !matches!(written, Ok(Some(_))) {
        let _ = fs::remove_file(&partial);
    }
    let Some(archive) = written? else { return Ok(None) };
    let path = folder.join(archive.file_name());
    if path.exists() {
        return Err(unwritable(&path, "it exists"));
    }
    fs::rename(&partial, &path).and_then(|()| sync(&path)).map_err(|error| unwritable(&path, error))?;
    let taken = async { target.connect().await?.archive(archive).await }.await;
    // The file stays whatever the answer is. The broker may have deleted the entries before its answer was lost.
    let kept = |failure: Failure| Failure {
        message: format!("{failure}. Keep {} for the next run", path.display()),
        ..failure
    };
    taken.map(Some).map_err(kept)
}

/// Writes the entries up to the first that is not from before `before_ms`. Gives `None` if there are none.
async fn write(target: &Target, path: &Path, before_ms: u64) -> Result<Option<Archive>, Failure> {
    let failed = |error: io::Error| unwritable(path, error);
    let _ = fs::remove_file(path);
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map_err(failed)?;
    let mut encoder = zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL).map_err(failed)?;
    encoder.include_checksum(true).map_err(failed)?;
    let (mut out, mut is_old) = (BufWriter::new(encoder), true);
    let mut written: Option<(u64, u64, Digest)> = None;
    read_log(target, |(sequence, digest), line| {
        is_old = is_old && time_of(line) < before_ms;
        if is_old {
            writeln!(out, "{line}").map_err(failed)?;
            written = Some((written.map_or(sequence, |(first, ..)| first), sequence, digest));
        }
        Ok(())
    })
    .await?;
    let Some(written) = written else { return Ok(None) };
    out.into_inner().map_err(io::Error::from).and_then(|encoder| encoder.finish()?.sync_all()).map_err(failed)?;
    let archive = read_back(path)?;
    match (archive.first, archive.last, archive.last_digest) == written {
        true => Ok(Some(archive)),
        false => Err(unwritable(path, "it does not read back as it was written")),
    }
}
