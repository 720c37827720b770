//! A secret in the owner's private state directory. A caller whose account is unknown sends it to prove that it acts
//! for the owner. It grants access to the status and to cancel, never to a configured credential.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::core::folder;

const FILE_NAME: &str = "owner-token";

fn get_directory() -> io::Result<PathBuf> {
    folder::state().ok_or_else(|| io::Error::other("neither HOME nor XDG_STATE_HOME is set"))
}

/// The file is read on each use, so deleting it revokes the token at once.
pub fn read_token() -> io::Result<String> {
    let token = std::fs::read_to_string(get_directory()?.join(FILE_NAME))?.trim().to_owned();
    if token.is_empty() { Err(io::Error::other(format!("the file {FILE_NAME} is empty"))) } else { Ok(token) }
}

pub fn read_or_create_token() -> io::Result<String> {
    match read_token() {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        result => return result,
    }
    let (directory, mut secret) = (get_directory()?, [0; 24]);
    getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
    folder::create_private(&directory)?;
    let mut file = tempfile::NamedTempFile::new_in(&directory)?;
    file.write_all(BASE64_URL_SAFE_NO_PAD.encode(secret).as_bytes())?;
    match file.persist_noclobber(directory.join(FILE_NAME)) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => read_token(),
    }
}
