//! Puts one fault in each of many real files, replies rightly in every form, and compares with the original.

mod fault;
mod forms;
mod sample;

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::{Result, ensure};
use hyper::http::request::Parts;
use serde_json::{Value, json};

use self::{fault::Fault, sample::LANGUAGES};
use crate::{
    contender::{Contender, Setup},
    mock::{
        client::{payload, post},
        provider::{Provider, Reply, Script, Transport},
    },
    report,
};

#[derive(clap::Args)]
pub struct Options {
    /// Folders to search for Python, JavaScript, TypeScript, Rust and Go files, which are only read
    #[arg(required = true)]
    folders: Vec<PathBuf>,
    /// Files for each language
    #[arg(long, default_value_t = 100)]
    files: usize,
    /// Odd and even seeds draw on different halves of the files
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Write each case that is not exact into this folder
    #[arg(long)]
    keep: Option<PathBuf>,
    #[arg(long, default_value_os_t = crate::release_binary())]
    steadfast: PathBuf,
}

/// A model that says what it was last told to.
#[derive(Default)]
pub struct Parrot(Mutex<Value>);

impl Parrot {
    pub fn say(&self, message: Value) {
        *self.0.lock().expect("nothing panics under the lock") = message;
    }
}

impl Script for Parrot {
    fn reply(&self, _: &Parts, _: &[u8]) -> Reply {
        let message = &*self.0.lock().expect("nothing panics under the lock");
        let answer = json!({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]});
        Reply::Json(200, answer.to_string().into())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Exact,
    /// The model would have been asked again.
    Refused,
    /// Accepted, and other than the original by as much as a byte.
    Damaged,
}

struct Trial {
    /// The rows of the tables that it counts in.
    groups: [&'static str; 4],
    outcome: Outcome,
}

pub async fn run(options: Options) -> Result<()> {
    let model = Arc::new(Parrot::default());
    let provider = Provider::start(model.clone(), Transport::Plain)?;
    let setup = Setup { settings: "repair.max_attempts = 1", ..Setup::new(&provider, &["main"]) };
    let proxy = Contender::steadfast("steadfast", &options.steadfast)?.start(&setup).await?;
    let (mut client, mut trials, mut files) = (proxy.client(), Vec::new(), 0);
    let paths = sample::paths(&options.folders);
    for language in &LANGUAGES {
        let mut random = fastrand::Rng::with_seed(options.seed);
        for sample in sample::draw(&paths, language, options.seed).take(options.files) {
            let fault = Fault::put_in(&sample, &mut random);
            files += 1;
            for (form, reply) in forms::replies(&sample, &fault) {
                model.say(json!({"role": "assistant", "content": reply}));
                let asked = json!({"route": "main", "model": "m", "language": language.name, "code": fault.code, "error": fault.error});
                let report: Value = serde_json::from_slice(
                    &client.fetch(post("/steadfast/repair", payload(asked.to_string()))).await?,
                )?;
                let outcome = match report["success"] == true {
                    true if report["code"] == *sample.code => Outcome::Exact,
                    true => Outcome::Damaged,
                    false => Outcome::Refused,
                };
                if let Some(folder) = options.keep.as_ref().filter(|_| outcome != Outcome::Exact) {
                    let case = json!({"file": sample.path, "form": form, "fault": fault.kind, "asked": asked, "reply": reply,
                        "refusal": report["error"], "result": report["code"]});
                    fs::create_dir_all(folder)?;
                    fs::write(folder.join(format!("{}.json", trials.len())), case.to_string())?;
                }
                let hint = if fault.names_line { "The error names the line" } else { "It does not" };
                trials.push(Trial { groups: [form, language.name, fault.kind, hint], outcome });
            }
        }
    }
    ensure!(files > 0, "the folders hold no file that can be used");
    print(&trials, &format!("{files} files, seed {}", options.seed));
    ensure!(trials.iter().all(|trial| trial.outcome != Outcome::Damaged), "a file was damaged");
    Ok(())
}

fn print(trials: &[Trial], title: &str) {
    let row = |name: &str, trials: Vec<&Trial>| {
        let count = |outcome| trials.iter().filter(|trial| trial.outcome == outcome).count();
        let exact = format!("{:.1}%", 100.0 * count(Outcome::Exact) as f64 / trials.len() as f64);
        report::row(&[
            name.into(),
            trials.len().to_string(),
            exact,
            count(Outcome::Refused).to_string(),
            count(Outcome::Damaged).to_string(),
        ]);
    };
    report::heading(title, &["", "Replies", "Exact", "Asked again", "Damaged"]);
    row("All", trials.iter().collect());
    for table in 0..4 {
        let names: std::collections::BTreeSet<_> = trials.iter().map(|trial| trial.groups[table]).collect();
        for name in names {
            row(name, trials.iter().filter(|trial| trial.groups[table] == name).collect());
        }
    }
}
