//! `steadfast status` and `steadfast cancel`: show, and halt, what the running proxies are doing.

mod lines;

use std::io::{IsTerminal, Write};
use std::time::Duration;

use futures_util::future::join_all;
use http::{Method, StatusCode};

use super::Error;
use super::client::{Proxies, Running, Unanswered};
use super::text::printable;
use crate::core::counted;
use crate::server::status::Cancelled;

const REFRESH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    /// Print all that each proxy knows, as one line of JSON
    #[arg(long)]
    json: bool,
    /// Keep the status up to date until Ctrl-C
    #[arg(long, short)]
    follow: bool,
    /// Print a link to each proxy's page that includes the owner token, for a browser that is refused without it
    #[arg(long, conflicts_with_all = ["json", "follow"])]
    page: bool,
}

pub async fn status(proxies: &Proxies, Options { json, follow, page }: Options) -> Result<(), Error> {
    let mut stdout = std::io::stdout();
    if page {
        for (proxy, answer) in ask_all(proxies, &["healthz"]).await? {
            answer?;
            writeln!(stdout, "{}", proxy.build_page_url()?)?;
        }
        return Ok(());
    }
    let redraws = follow && !json && stdout.is_terminal();
    let mut shown = Vec::new();
    loop {
        let lines = match look(proxies, json).await {
            Ok(lines) => lines,
            // A proxy may yet start, or come back.
            Err(problem) if follow && !json => vec![problem.to_string()],
            Err(_) if follow => Vec::new(),
            Err(problem) => return Err(problem),
        };
        if redraws {
            write!(stdout, "{}", screen(&lines))?;
            stdout.flush()?;
        } else if lines != shown {
            let gap = (!json && !shown.is_empty()).then(String::new);
            gap.iter().chain(&lines).try_for_each(|line| writeln!(stdout, "{line}"))?;
        }
        if !follow {
            return Ok(());
        }
        shown = lines;
        tokio::time::sleep(REFRESH).await;
    }
}

/// Draws over the screen from its top, with as many lines as fit, unwrapped.
fn screen(lines: &[String]) -> String {
    #[cfg(unix)]
    let height = rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| usize::from(size.ws_row));
    #[cfg(not(unix))]
    let height = 0;
    let fitting = lines.iter().take(if height > 1 { height - 1 } else { usize::MAX });
    let text: String = fitting.map(|line| format!("\x1b[K{line}\n")).collect();
    format!("\x1b[H\x1b[?7l{text}\x1b[?7h\x1b[J")
}

async fn look(proxies: &Proxies, as_json: bool) -> Result<Vec<String>, Error> {
    let answers = ask_all(proxies, &["steadfast", "status"]).await?;
    let (is_alone, mut lines) = (answers.len() == 1, Vec::new());
    for (proxy, answer) in answers {
        let described = answer.map_err(Error::from).and_then(|body| match as_json {
            true => {
                let mut status: serde_json::Map<_, _> = read(&body)?;
                status.insert("address".into(), proxy.address.as_str().into());
                Ok(vec![serde_json::to_string(&status)?])
            }
            false => {
                let gap = (!lines.is_empty()).then(String::new);
                let heading = (!is_alone || proxy.is_run()).then(|| format!("{proxy}"));
                let text = gap.into_iter().chain(heading).chain(lines::lines(&read(&body)?));
                Ok(text.map(|line| printable(&line)).collect())
            }
        });
        match described {
            Ok(more) => lines.extend(more),
            Err(problem) if is_alone => return Err(problem),
            Err(problem) if as_json => eprintln!("steadfast: {problem}"),
            Err(problem) => lines.push(printable(&format!("{proxy}: {problem}"))),
        }
    }
    Ok(lines)
}

type Answer = (Running, Result<bytes::Bytes, Unanswered>);

/// Leaves out a `serve` that is not running, unless there is no other proxy.
async fn ask_all(proxies: &Proxies, path: &[&str]) -> Result<Vec<Answer>, Error> {
    let ask = async |proxy: Running| {
        let answer = proxy.ask(Method::GET, path).await;
        (proxy, answer)
    };
    let mut answers = join_all(proxies.now()?.into_iter().map(ask)).await;
    if answers.len() > 1 {
        answers.retain(|(proxy, answer)| {
            proxy.is_run() || !answer.as_ref().is_err_and(|it| it.status.is_none())
        });
    }
    Ok(answers)
}

pub async fn cancel(proxies: &Proxies, session: &str) -> Result<(), Error> {
    let proxy = match proxies.now()? {
        mut alone if alone.len() == 1 => alone.remove(0),
        _ => holder(proxies, session).await?,
    };
    let body = proxy.ask(Method::POST, &["steadfast", "sessions", session, "cancel"]).await?;
    let Cancelled { sessions, halted } = read(&body)?;
    let (ids, calls) = (printable(&sessions.join(", ")), counted(halted as u64, "call"));
    let outlook = "Further calls are refused until the user writes again";
    Ok(writeln!(std::io::stdout(), "Cancelled {ids}, and halted {calls}. {outlook}.")?)
}

/// The one proxy that has the session. Two agents that were given the same task have sessions with the same id.
async fn holder(proxies: &Proxies, session: &str) -> Result<Running, Error> {
    let (mut holders, mut others): (Vec<_>, Vec<_>) =
        ask_all(proxies, &["steadfast", "sessions", session]).await?.into_iter().partition(|(_, answer)| {
            answer.as_ref().err().is_none_or(|refusal| refusal.status == Some(StatusCode::CONFLICT))
        });
    if holders.len() > 1 {
        let list: Vec<_> = holders.iter().map(|(proxy, _)| printable(&proxy.to_string())).collect();
        return Err(format!(
            "several proxies have such a session; choose with --listen:\n  {}",
            list.join("\n  ")
        )
        .into());
    }
    let (proxy, answer) = holders.pop().or_else(|| others.pop()).ok_or("no proxy is running")?;
    Ok(answer.map(|_| proxy)?)
}

fn read<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let unfit = "the answer is not from this version of steadfast; check --listen, or restart the proxy";
    serde_json::from_slice(body).map_err(|_| unfit.into())
}
