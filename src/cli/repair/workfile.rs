//! The file under repair. Whenever it holds anything but the user's text, a backup lies beside it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::repair::MAX_CODE;

pub struct Workfile {
    path: PathBuf,
    backup: PathBuf,
    pub original: String,
}

/// A patch that is in the file for now. Dropping it puts the original back.
pub struct Trial<'a> {
    file: &'a Workfile,
    code: &'a str,
    ended: bool,
}

impl Workfile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = fs::canonicalize(path)?;
        let backup = path.with_added_extension("steadfast-backup");
        if backup.exists() {
            return Err(io::Error::other(format!(
                "another repair of it is running, or was killed; the original is in {}. Move that back, or delete it",
                backup.display()
            )));
        }
        let file = File::open(&path)?;
        if file.metadata()?.len() > MAX_CODE as u64 {
            return Err(io::Error::other(format!("it is larger than {MAX_CODE} bytes")));
        }
        let original = io::read_to_string(file.take(MAX_CODE as u64 + 1))?;
        Ok(Self { path, backup, original })
    }

    pub fn try_out<'a>(&'a self, code: &'a str) -> io::Result<Trial<'a>> {
        if fs::read(&self.path)? != self.original.as_bytes() {
            return Err(io::Error::other("it was edited during the repair, and is left as it is"));
        }
        let file = OpenOptions::new().write(true).open(&self.path)?;
        self.save_copy(&self.backup, self.original.as_bytes())?;
        if let Err(error) = overwrite(file, code) {
            return self.restore().and(Err(error));
        }
        Ok(Trial { file: self, code, ended: false })
    }

    pub fn keep(&self, code: &str) -> io::Result<()> {
        self.try_out(code)?.ended = true;
        fs::remove_file(&self.backup)
    }

    fn restore(&self) -> io::Result<()> {
        let restored = File::options().write(true).create(true).truncate(false).open(&self.path);
        restored.and_then(|file| overwrite(file, &self.original)).map_err(|error| {
            io::Error::other(format!("{error}; the original is in {}", self.backup.display()))
        })?;
        fs::remove_file(&self.backup)
    }

    /// Writes a new file that no more people can read than the original.
    fn save_copy(&self, to: &Path, content: &[u8]) -> io::Result<()> {
        let mut copy = File::create_new(to)?;
        let saved = fs::metadata(&self.path)
            .and_then(|original| copy.set_permissions(original.permissions()))
            .and_then(|()| copy.write_all(content))
            .and_then(|()| copy.sync_all());
        // Half a backup would be taken for a whole one.
        saved.inspect_err(|_| _ = fs::remove_file(to))
    }
}

/// Writes in place, which keeps the file's links, owner and mode.
fn overwrite(mut file: File, text: &str) -> io::Result<()> {
    let before = file.metadata()?.modified()?;
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)?;
    // Python's cache takes a file of the same size from the same second for the same file.
    // Only an owner may set the time, and the write is good without it.
    _ = file.set_modified(SystemTime::now().max(before + Duration::from_secs(1)));
    file.sync_all()
}

impl Trial<'_> {
    pub fn end(mut self) -> io::Result<()> {
        self.undo()
    }

    fn undo(&mut self) -> io::Result<()> {
        let file = self.file;
        if std::mem::replace(&mut self.ended, true) {
            return Ok(());
        }
        let Some(edited) = fs::read(&file.path).ok().filter(|now| now != self.code.as_bytes()) else {
            return file.restore();
        };
        let aside = file.path.with_added_extension(format!("steadfast-edited-{}", std::process::id()));
        file.save_copy(&aside, &edited)?;
        file.restore()?;
        Err(io::Error::other(format!(
            "it was edited while the check ran; that version is in {}",
            aside.display()
        )))
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.undo() {
            _ = writeln!(io::stderr(), "steadfast: {}: {error}", self.file.path.display());
        }
    }
}
