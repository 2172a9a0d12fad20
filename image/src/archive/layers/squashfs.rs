//! Writes and reads a layer. The same entries give the same bytes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek};
use std::path::Path;

use backhand::compression::{CompressionOptions, Compressor, Zstd};
use backhand::{BackhandError, FilesystemCompressor, FilesystemReader, FilesystemWriter, InnerNode, NodeHeader};
use strongroom_protocol::Digest;
use strongroom_protocol::deployment::LAYER_OWNER;

use super::listing::Item;
use crate::archive::tree::refusal;

/// Reading one byte decompresses this many.
const BLOCK_BYTES: u32 = 128 << 10;
const COMPRESSION: Zstd = Zstd { compression_level: 7 };
/// What the files of an unpacked archive get.
const MODIFIED: u32 = 1;

/// An entry, as it is read.
pub(crate) enum Found<'a> {
    Folder,
    File(&'a mut dyn Read),
    Link(&'a Path),
}

/// `archive` has the files' contents.
pub(super) fn write(entries: &BTreeMap<&Path, &Item>, archive: &File, mut layer: &File) -> io::Result<()> {
    let mut writer = FilesystemWriter::default();
    writer.set_compressor(
        FilesystemCompressor::new(Compressor::Zstd, Some(CompressionOptions::Zstd(COMPRESSION))).map_err(explained)?,
    );
    writer.set_block_size(BLOCK_BYTES);
    writer.set_root_mode(0o755);
    if !entries.is_empty() {
        // The writer learns an id only from an entry.
        writer.set_root_uid(LAYER_OWNER);
        writer.set_root_gid(LAYER_OWNER);
    }
    let header = |mode| NodeHeader::new(mode, LAYER_OWNER, LAYER_OWNER, MODIFIED);
    for (path, item) in entries {
        match item {
            Item::Folder => writer.push_dir(path, header(0o755)),
            Item::Link(target) => writer.push_symlink(target, path, header(0o777)),
            Item::File(file) => {
                writer.push_file(file.in_archive(archive), path, header(if file.executable { 0o755 } else { 0o644 }))
            }
        }
        .map_err(explained)?;
    }
    let (_, size) = writer.write(BufWriter::with_capacity(256 << 10, layer)).map_err(explained)?;
    // A repeated file is written and then taken back.
    layer.set_len(size)?;
    layer.rewind()?;
    check(entries, layer)
}

/// The crate's own conversion drops the cause.
fn explained(error: BackhandError) -> io::Error {
    io::Error::other(format!("SquashFS: {error}"))
}

/// The writer tells repeated files by a hash that a package's maker could make collide.
fn check(entries: &BTreeMap<&Path, &Item>, layer: &File) -> io::Result<()> {
    let mut expected = entries.iter();
    let differing = find(layer, |path, found| {
        let is_same = match (expected.next().filter(|(expected, _)| **expected == path), found) {
            (Some((_, Item::Folder)), Found::Folder) => true,
            (Some((_, Item::Link(expected))), Found::Link(target)) => target == expected,
            (Some((_, Item::File(expected))), Found::File(contents)) => Digest::of_reader(contents)? == expected.digest,
            _ => false,
        };
        Ok((!is_same).then(|| path.to_owned()))
    })?;
    match differing.as_deref().or_else(|| expected.next().map(|(path, _)| *path)) {
        Some(path) => Err(refusal(path, "is not the same once it is compressed; leave it out of the tool's files")),
        None => Ok(()),
    }
}

/// Shows `look` each entry in order, until it returns something.
pub(crate) fn find<T>(
    layer: &File,
    mut look: impl FnMut(&Path, Found<'_>) -> io::Result<Option<T>>,
) -> io::Result<Option<T>> {
    let reader = FilesystemReader::from_reader(BufReader::new(layer)).map_err(explained)?;
    for node in reader.files().filter(|node| node.fullpath.parent().is_some()) {
        let path = node.fullpath.strip_prefix("/").unwrap_or(&node.fullpath);
        let seen = match &node.inner {
            InnerNode::Dir(_) => look(path, Found::Folder),
            InnerNode::Symlink(link) => look(path, Found::Link(&link.link)),
            InnerNode::File(file) => look(path, Found::File(&mut reader.file(file).reader())),
            _ => Err(refusal(path, "is no file, folder or link")),
        }?;
        if seen.is_some() {
            return Ok(seen);
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::archive::layers::listing::Contents;

    fn written(entries: &BTreeMap<&Path, &Item>, archive: &File) -> io::Result<File> {
        let mut layer = tempfile::tempfile()?;
        write(entries, archive, &layer).and_then(|()| layer.rewind()).map(|()| layer)
    }

    #[test]
    fn a_layer_is_refused_unless_it_reads_back_as_its_archive_was() {
        let mut archive = tempfile::tempfile().unwrap();
        archive.write_all(b"one two").unwrap();
        let file = |start| Item::File(Contents { digest: Digest::of(b"one"), size: 3, executable: false, start });
        assert!(written(&[(Path::new("f"), &file(0))].into(), &archive).is_ok());
        let refused = written(&[(Path::new("f"), &file(4))].into(), &archive).unwrap_err();
        assert!(refused.to_string().contains("`f` is not the same"), "{refused}");
    }

    #[test]
    fn an_archive_whose_files_are_all_shared_has_an_empty_layer() {
        let layer = written(&BTreeMap::new(), &tempfile::tempfile().unwrap()).unwrap();
        assert_eq!(find(&layer, |path, _| Ok(Some(path.to_owned()))).unwrap(), None);
    }
}
