//! Finds the files that an archive is stored in, and reads them.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use strongroom_protocol::deployment::Deployment;
use strongroom_protocol::{Digest, Failure};

use crate::archive::layers::squashfs::{self, Found};
use crate::archive::{self, Form};
use crate::disk;

pub(crate) enum Shelf<'a> {
    /// While a build is made, and has no layers yet.
    Cache,
    /// A pipeline may hand on only the reference and the deployment, and have the archives in the cache or not at all.
    Build(&'a Path, &'a Deployment),
}

pub(super) struct Stored {
    form: Form,
    digest: Digest,
    path: PathBuf,
    pub(super) size: u64,
}

impl Shelf<'_> {
    fn parts_of(&self, archive: &Digest) -> Vec<(Form, Digest)> {
        match self {
            Self::Build(_, deployment) if let Some(layered) = deployment.layered.get(archive) => {
                layered.layers.iter().map(|layer| (Form::Layer, layer.digest)).collect()
            }
            _ => vec![(Form::Tar, *archive)],
        }
    }

    /// `None` stands for one that is not at hand.
    pub(super) fn files_of(&self, archive: &Digest) -> Result<Vec<Option<Stored>>, Failure> {
        let find = |(form, digest): (Form, Digest)| {
            let in_build =
                if let Self::Build(folder, _) = self { Some(folder.join(form.in_build(&digest))) } else { None };
            let path = in_build.filter(|path| path.exists()).map_or_else(|| form.in_cache(&digest), Ok)?;
            Ok(path.metadata().ok().map(|file| Stored { form, digest, path, size: file.len() }))
        };
        self.parts_of(archive).into_iter().map(find).collect()
    }

    /// From the cache.
    pub(super) fn discard(&self, archive: &Digest) {
        self.parts_of(archive).iter().for_each(|(form, digest)| form.discard(digest));
    }
}

impl Stored {
    /// Shows `look` each entry, until it returns something.
    pub(super) fn find<T>(
        &self,
        look: impl FnMut(&Path, Found<'_>) -> io::Result<Option<T>>,
    ) -> Result<Option<T>, Failure> {
        let file = archive::open_checked(&self.path, &self.digest)?;
        let found = match self.form {
            Form::Tar => find_in_tar(file, look),
            Form::Layer => squashfs::find(&file, look),
        };
        found.map_err(|error| disk::unreadable(&self.path, error))
    }
}

fn find_in_tar<T>(
    file: File,
    mut look: impl FnMut(&Path, Found<'_>) -> io::Result<Option<T>>,
) -> io::Result<Option<T>> {
    for entry in tar::Archive::new(BufReader::new(file)).entries()? {
        let mut entry = entry?;
        let (path, target) = (entry.path()?.into_owned(), entry.link_name()?.map(PathBuf::from));
        let found = match &target {
            _ if entry.header().entry_type().is_file() => Found::File(&mut entry),
            Some(target) => Found::Link(target),
            None => Found::Folder,
        };
        if let seen @ Some(_) = look(&path, found)? {
            return Ok(seen);
        }
    }
    Ok(None)
}
