//! `VOLUME:PATH`, as it is written on the command line.

use std::convert::Infallible;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use strongroom_protocol::{Check, Failure};

#[derive(Clone)]
pub(super) struct Place {
    pub(super) volume: String,
    /// `None` without the colon.
    path: Option<String>,
}

impl FromStr for Place {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let (volume, path) = text.split_once(':').map_or((text, None), |(volume, path)| (volume, Some(path.into())));
        Ok(Self { volume: volume.into(), path })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.volume, self.path())
    }
}

impl Place {
    pub(super) fn path(&self) -> &str {
        self.path.as_deref().unwrap_or_default()
    }

    pub(super) fn name(&self) -> &str {
        self.path().rsplit('/').next().unwrap_or_default()
    }

    pub(super) fn check_has_path(&self) -> Result<(), Failure> {
        let message =
            || format!("{:?} names no file of a volume; write VOLUME:PATH, as in work:in/sales.csv", self.volume);
        self.path.as_ref().map(drop).ok_or_else(|| Failure::usage(Check::Usage, message()))
    }

    /// With the file's own name, if this names only a folder.
    pub(super) fn or_named_after(&self, file: &Path) -> Result<Self, Failure> {
        if !self.name().is_empty() {
            return Ok(self.clone());
        }
        let name = file.file_name().and_then(|name| name.to_str()).filter(|name| *name != "-");
        let name = name.ok_or_else(|| Failure::usage(Check::Usage, format!("add the file's name to {self}")))?;
        Ok(Self { volume: self.volume.clone(), path: Some(format!("{}{name}", self.path())) })
    }
}
