//! A folder in which each `steadfast run` lists its proxy, so that `status` and `cancel` can find it.
//!
//! A proxy holds a lock on its file. The system releases it however the process ends, so an unlocked file is stale.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::core::folder;

/// Names the format too: a later one would get another folder.
const FOLDER: &str = "running-1";

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub address: String,
    /// Without its arguments, which may hold a prompt.
    pub program: String,
    pub folder: String,
}

fn place() -> io::Result<PathBuf> {
    Ok(folder::state().ok_or(io::ErrorKind::NotFound)?.join(FOLDER))
}

/// The proxy is listed for as long as the file is kept.
pub fn list(entry: &Entry) -> io::Result<NamedTempFile> {
    let place = place()?;
    folder::create_private(&place)?;
    let mut file = tempfile::Builder::new().prefix(&format!("{}-", std::process::id())).tempfile_in(place)?;
    // Locked before it has any content, since readers leave an empty file alone.
    file.as_file().lock_shared()?;
    file.write_all(&serde_json::to_vec(entry)?)?;
    Ok(file)
}

/// Removes the files of proxies that have gone.
pub fn read() -> Vec<Entry> {
    let files = place().and_then(fs::read_dir).into_iter().flatten().flatten();
    let mut paths: Vec<_> = files.map(|file| file.path()).collect();
    paths.sort();
    let live = |path: &PathBuf| {
        let entry = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        if File::open(path).ok()?.try_lock().is_err() {
            return Some(entry);
        }
        drop(fs::remove_file(path));
        None
    };
    paths.iter().filter_map(live).collect()
}
