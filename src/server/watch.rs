//! Notices when the configuration should be read again.

use std::sync::Arc;
use std::time::Duration;

use crate::app::App;
use crate::config::read_text;

/// Comparing contents works however the file is replaced: by an editor, a bind mount or a swapped link.
const POLL: Duration = Duration::from_millis(500);

/// Reloads on SIGHUP, and when the file has changed and then stood still for one poll. Signals are caught
/// from this call on; the future never ends.
pub fn reload_on_change(app: Arc<App>) -> std::io::Result<impl Future<Output = ()>> {
    let mut hangup = hangups()?;
    let file = app.sources.file.clone();
    let read = move || file.as_deref().filter(|path| path.is_file()).and_then(|path| read_text(path).ok());
    let mut in_force = read().unwrap_or_default();
    let has_file = app.sources.file.is_some();
    Ok(async move {
        let (mut seen, mut judged) = (Some(in_force.clone()), in_force.clone());
        loop {
            let is_asked = tokio::time::timeout(POLL, hangup.recv()).await.is_ok();
            let before = std::mem::replace(&mut seen, read());
            let text = match &seen {
                Some(text) if is_asked || seen == before && *text != judged => text,
                // A pipe reads as empty the second time.
                None if is_asked && has_file => {
                    tracing::error!("keeping the old configuration: its file cannot be read again");
                    continue;
                }
                None if is_asked => "",
                _ => continue,
            };
            judged = text.to_owned();
            match damage(&in_force, text) {
                Some(Damage::Emptied) => tracing::error!(
                    "keeping the old configuration: the file has no settings left; if that is meant, restart the proxy"
                ),
                Some(Damage::CutShort) if !is_asked => tracing::error!(
                    "keeping the old configuration: the file has lost its end, and may be half written; if that is meant, send SIGHUP"
                ),
                _ if app.reload() => in_force = text.to_owned(),
                _ => {}
            }
        }
    })
}

/// What a full disk or an interrupted copy leaves. It is often valid TOML, which would drop the access token or send
/// a private route's traffic to the public provider.
#[derive(Debug, PartialEq)]
enum Damage {
    Emptied,
    CutShort,
}

fn damage(old: &str, new: &str) -> Option<Damage> {
    let last_setting = lines(old).rfind(|line| is_setting(line))?;
    if !lines(new).any(is_setting) {
        return Some(Damage::Emptied);
    }
    let count = |text| lines(text).filter(|line| *line == last_setting).count();
    // A file that ends in a new line of text was edited there.
    let end = lines(new).next_back()?;
    let is_old_end =
        |line: &str| line == end || !new.ends_with('\n') && old.ends_with('\n') && line.starts_with(end);
    (count(new) < count(old) && lines(old).any(is_old_end)).then_some(Damage::CutShort)
}

fn lines(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty())
}

fn is_setting(line: &str) -> bool {
    !line.starts_with('#') && line.contains('=')
}

#[cfg(unix)]
fn hangups() -> std::io::Result<tokio::signal::unix::Signal> {
    tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())
}

#[cfg(windows)]
fn hangups() -> std::io::Result<tokio::signal::windows::CtrlBreak> {
    tokio::signal::windows::ctrl_break()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\u{feff}# Ours.\r\ndrain = '5s'\r\n\r\n[routes.openai]\r\n# The gateway.\r\n\
        url = 'http://gateway'\r\n[retry]\r\nmax_attempts = 12\r\n";

    #[test]
    fn a_file_cut_at_any_byte_is_damaged() {
        for (at, _) in FILE.trim_end().char_indices() {
            assert!(damage(FILE, &FILE[..at]).is_some(), "{:?}", &FILE[..at]);
        }
        let edited = FILE.replace("5s", "6s");
        assert_eq!(damage(FILE, &edited[..edited.find("url").unwrap()]), Some(Damage::CutShort));
        assert_eq!(damage(FILE, " \n# Ours.\n"), Some(Damage::Emptied));
    }

    #[test]
    fn edits_are_not_damage() {
        for edited in [
            FILE.to_owned(),
            FILE.trim_end().to_owned(),
            FILE.replace("= 12", "= 1"),
            FILE.replace("max_attempts", "# max_attempts"),
            FILE.replace("drain = '5s'", ""),
            FILE.replace("url = 'http://gateway'", ""),
            format!("{FILE}deadline = '1m'\n"),
            "[retry]\nmax_attempts = 12\n[routes.openai]\nurl = 'http://gateway'\n".to_owned(),
        ] {
            assert_eq!(damage(FILE, &edited), None, "{edited}");
        }
        assert_eq!(damage("# Nothing yet.\n", ""), None);
    }
}
