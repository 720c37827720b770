//! Rows that a process could not add to the record before it exited. Each batch is a file in the record's own format,
//! which reports include and the next writer moves into the record.

use std::path::{Path, PathBuf};

use super::store::{Key, Store};
use super::{Error, Totals};
use crate::core::folder;

pub fn get_directory() -> Result<PathBuf, Error> {
    Ok(folder::state().ok_or(Error::NoFolder)?.join("usage-pending"))
}

pub fn list_files() -> Vec<PathBuf> {
    let entries = get_directory().ok().and_then(|directory| directory.read_dir().ok());
    let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "db")).collect()
}

/// The file gets its `.db` name only when it is complete.
pub fn save_rows<'a>(
    directory: &Path,
    rows: impl Iterator<Item = (&'a Key, &'a Totals)>,
) -> Result<(), Error> {
    let path = directory.join(format!("{:032x}.tmp", fastrand::u128(..)));
    let saved = Store::create_at(&path).and_then(|mut store| store.add(rows, None));
    let renamed = saved.and_then(|()| Ok(std::fs::rename(&path, path.with_extension("db"))?));
    renamed.inspect_err(|_| drop(std::fs::remove_file(&path)))
}

/// A file that cannot be merged now is left for the next write.
pub fn merge_files(store: &mut Store) {
    for path in list_files() {
        if store.move_rows_from(&path).is_ok() {
            let _ = std::fs::remove_file(path);
        }
    }
}
