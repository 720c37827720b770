//! A file that only the user can read, and that is gone when this process ends, even by SIGKILL.

use std::fs::File;
use std::io;
use std::path::PathBuf;

pub struct PrivateFile {
    pub file: File,
    pub path: PathBuf,
    /// Removes the file when its standard input closes.
    #[cfg(unix)]
    _remover: Option<std::process::Child>,
}

#[cfg(unix)]
impl PrivateFile {
    pub fn create() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Ok(file) = Self::create_in_memory() {
            return Ok(file);
        }
        Self::create_with_remover()
    }

    /// It never reaches a disk. Fails where `/proc` is not this process's.
    #[cfg(target_os = "linux")]
    fn create_in_memory() -> io::Result<Self> {
        use std::os::fd::AsRawFd;

        use rustix::fs::{MemfdFlags, Mode, fchmod, memfd_create};

        let file = File::from(memfd_create("steadfast", MemfdFlags::CLOEXEC)?);
        fchmod(&file, Mode::RUSR | Mode::WUSR)?;
        let process = std::fs::canonicalize("/proc/self")?;
        let path = process.join("fd").join(file.as_raw_fd().to_string());
        File::open(&path)?;
        Ok(Self { file, path, _remover: None })
    }

    fn create_with_remover() -> io::Result<Self> {
        use std::os::unix::process::CommandExt;
        use std::process::{Command, Stdio};

        let named = tempfile::NamedTempFile::with_prefix("steadfast-private-")?;
        let mut remover = Command::new("/bin/sh");
        remover
            .args(["-c", r#"trap '' HUP INT TERM; read -r _; /bin/rm -f -- "$0""#])
            .arg(named.path())
            .env_clear();
        // In a group of its own, a signal for our group does not end it.
        remover.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let remover = remover.spawn()?;
        let (file, path) = named.keep()?;
        Ok(Self { file, path, _remover: Some(remover) })
    }
}

#[cfg(windows)]
impl PrivateFile {
    pub fn create() -> io::Result<Self> {
        use std::os::windows::fs::OpenOptionsExt;

        const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
        let open = |path: &std::path::Path| {
            File::options().write(true).create_new(true).custom_flags(FILE_FLAG_DELETE_ON_CLOSE).open(path)
        };
        let named = tempfile::Builder::new().prefix("steadfast-private-").disable_cleanup(true).make(open)?;
        let path = named.path().to_owned();
        Ok(Self { file: named.into_file(), path })
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn the_remover_deletes_the_file_when_its_pipe_closes() {
        let PrivateFile { path, _remover, .. } = PrivateFile::create_with_remover().unwrap();
        assert!(path.exists());
        // `wait` closes the pipe, as the end of this process would.
        _remover.unwrap().wait().unwrap();
        assert!(!path.exists());
    }
}
