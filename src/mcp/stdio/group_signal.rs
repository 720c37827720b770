//! Tells a signal to the whole process group from one to this process alone. The server has already received the
//! first kind, and a second copy would interrupt its shutdown.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

const SCRIPT: &str = "trap exit HUP INT QUIT TERM; while read -r _; do echo; done";
const ECHO_TIMEOUT: Duration = Duration::from_millis(250);

/// A shell in this process's group. It echoes lines until it gets a signal or its input ends.
pub struct GroupSignalDetector(Option<Child>);

impl GroupSignalDetector {
    /// Without `/bin/sh`, it detects nothing.
    pub fn start() -> Self {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT]).env_clear();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        Self(cfg!(unix).then(|| command.spawn().ok()).flatten())
    }

    /// Whether the group has received a signal since the last call.
    pub async fn take_signal(&mut self) -> bool {
        let Some(Child { stdin: Some(input), stdout: Some(output), .. }) = &mut self.0 else { return false };
        let echo = async {
            input.write_all(b"\n").await?;
            output.read_u8().await
        };
        let has_exited = matches!(tokio::time::timeout(ECHO_TIMEOUT, echo).await, Ok(Err(_)));
        if has_exited {
            *self = Self::start();
        }
        has_exited
    }
}
