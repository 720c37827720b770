//! `steadfast remote` as a child process.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::process::Process;

pub struct FarEnd {
    pub process: Process,
    pub address: SocketAddr,
    /// Its printed address, up to the host.
    keys: String,
    folder: TempDir,
}

impl FarEnd {
    pub async fn start(binary: &Path, config: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let file = |name| folder.path().join(name);
        fs::write(file("config"), format!("drain = '1s'\n{config}"))?;
        let mut command = Command::new(binary.canonicalize()?);
        command.args(["remote", "--config", "config", "--listen", "127.0.0.1:0"]);
        command.env_clear().env("HOME", folder.path()).current_dir(&folder).stdin(Stdio::null());
        command.stdout(File::create(file("address"))?).stderr(File::create(file("log"))?);
        let mut process = Process::spawn(&mut command)?;
        while !fs::read_to_string(file("address"))?.ends_with('\n') {
            ensure!(process.is_running(), "the far end did not start:\n{}", fs::read_to_string(file("log"))?);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let printed = fs::read_to_string(file("address"))?;
        let (keys, place) = printed.trim().split_once('@').context("the far end printed no address")?;
        Ok(Self { process, address: place.parse()?, keys: keys.into(), folder })
    }

    /// The setting for a near end that reaches it at `address`.
    pub fn via(&self, address: SocketAddr) -> String {
        format!("via = '{}@{address}'\n", self.keys)
    }

    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join("log"))?)
    }
}
