//! Where the proxy keeps what outlives it, out of other users' reach.

use std::fs::{DirBuilder, OpenOptions};
use std::path::{Path, PathBuf};

/// `None` for a process that was given no home, which then stores nothing.
pub fn state() -> Option<PathBuf> {
    let named = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let usual =
        || if cfg!(windows) { named("LOCALAPPDATA") } else { Some(named("HOME")?.join(".local/state")) };
    Some(named("XDG_STATE_HOME").or_else(usual)?.join("steadfast"))
}

pub fn create_private(folder: &Path) -> std::io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// For writing. A file that it creates is the user's alone.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}
