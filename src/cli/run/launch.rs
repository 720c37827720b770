//! The program's command line and environment, and what is added to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

use tokio::process::Command;

use super::private_file::PrivateFile;
use super::secrets::RUN_URL;

/// Stands for the proxy in whatever is added, since it gets its port only once its routes are known.
pub const PROXY: &str = "http://steadfast.invalid";
/// Likewise for its IP address.
pub const PROXY_IP: &str = "ip.steadfast.invalid";

pub struct Launch {
    pub program: OsString,
    arguments: Vec<OsString>,
    pub environment: BTreeMap<String, String>,
    variables: BTreeMap<String, String>,
    /// Variables of `environment` that the program does not get.
    removed: BTreeSet<String>,
    /// Each word, with the index of the argument that it goes before.
    flags: Vec<(usize, String)>,
    /// Each with its text. They are removed when this is dropped.
    files: Vec<(PrivateFile, String)>,
    /// What was left pointing past the proxy, and why.
    pub notes: Vec<String>,
    /// The program is given the name `localhost` instead of our IP address.
    pub uses_localhost: bool,
}

impl Launch {
    pub fn new(mut command: Vec<OsString>, environment: BTreeMap<String, String>) -> Self {
        let (program, variables) = (command.remove(0), BTreeMap::new());
        Self {
            program,
            arguments: command,
            environment,
            variables,
            removed: BTreeSet::new(),
            flags: Vec::new(),
            files: Vec::new(),
            notes: Vec::new(),
            uses_localhost: false,
        }
    }

    /// One of the user's variables. An empty one counts as unset.
    pub fn var(&self, name: &str) -> Option<String> {
        self.environment.get(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// The folder that `variable` names, or else this one in the user's home.
    pub fn folder(&self, variable: &str, in_home: &str) -> PathBuf {
        self.var(variable)
            .map_or_else(|| std::env::home_dir().unwrap_or_default().join(in_home), PathBuf::from)
    }

    /// The arguments before any `--`.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().map(|word| word.to_str().unwrap_or_default()).take_while(|word| *word != "--")
    }

    /// Each value given to a flag of one of these names, with the place of the word that holds it.
    pub fn values(&self, names: &[&str]) -> Vec<(usize, String)> {
        let words: Vec<&str> = self.words().collect();
        let value = |(at, word): (usize, &&str)| {
            let (name, rest) = names.iter().find_map(|name| Some((name, word.strip_prefix(name)?)))?;
            match rest.strip_prefix('=') {
                Some(value) => Some((at, value)),
                None if rest.is_empty() => Some((at + 1, *words.get(at + 1)?)),
                None => (!name.starts_with("--")).then_some((at, rest)),
            }
            .map(|(at, value)| (at, value.to_owned()))
        };
        words.iter().enumerate().filter_map(value).collect()
    }

    pub fn value(&self, names: &[&str]) -> Option<String> {
        self.values(names).pop().map(|(_, value)| value)
    }

    /// The values of a flag that takes any number of them.
    pub fn lists(&self, name: &str) -> Vec<String> {
        let words: Vec<&str> = self.words().collect();
        let list = |(at, first): (usize, String)| {
            let is_separate = words[at] == first;
            let rest = words[at + 1..].iter().take_while(move |word| is_separate && !word.starts_with('-'));
            [first].into_iter().chain(rest.map(|word| word.to_string()))
        };
        self.values(&[name]).into_iter().flat_map(list).collect()
    }

    pub fn added_var(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned()
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.variables.insert(name.into(), value.into());
    }

    pub fn remove(&mut self, name: &str) {
        self.removed.insert(name.into());
    }

    /// The user's variables, with ours over them.
    pub fn list_variables(&self) -> BTreeMap<String, String> {
        self.environment.clone().into_iter().chain(self.variables.clone()).collect()
    }

    /// Adds a flag, after the user's last use of it so that ours counts.
    pub fn add_flag(&mut self, names: &[&str], value: String) {
        let at = self.values(names).last().map_or(0, |(at, _)| at + 1);
        self.flags.extend([(at, names[0].into()), (at, value)]);
    }

    /// Adds a last value to a flag that takes any number, in the form that cannot swallow the next argument.
    pub fn add_to_list(&mut self, name: &str, value: &str) {
        let at = if self.value(&[name]).is_some() { self.words().count() } else { 0 };
        self.flags.push((at, format!("{name}={value}")));
    }

    /// The path of a file that only the user can read, and that will hold `text` while the program runs.
    pub fn private_file(&mut self, text: String) -> io::Result<String> {
        let file = PrivateFile::create()?;
        let name = file.path.to_string_lossy().into_owned();
        self.files.push((file, text));
        Ok(name)
    }

    /// The names of the variables and flags that point at the proxy.
    pub fn pointers(&self) -> Vec<&str> {
        let variables =
            self.variables.iter().filter(|(name, value)| value.contains(PROXY) && *name != RUN_URL);
        variables
            .map(|(name, _)| name)
            .chain(self.flags.first().map(|(_, flag)| flag))
            .map(String::as_str)
            .collect()
    }

    pub fn command(&self, proxy: SocketAddr) -> io::Result<Command> {
        let origin = if self.uses_localhost {
            format!("http://localhost:{}", proxy.port())
        } else {
            format!("http://{proxy}")
        };
        let resolved =
            |text: &String| text.replace(PROXY, &origin).replace(PROXY_IP, &proxy.ip().to_string());
        for (private, text) in &self.files {
            (&private.file).write_all(resolved(text).as_bytes())?;
        }
        let mut command = super::child::command(&self.program);
        for index in 0..=self.arguments.len() {
            let flags = self.flags.iter().filter(|(at, _)| *at == index);
            command.args(flags.map(|(_, word)| resolved(word))).args(self.arguments.get(index));
        }
        command.envs(self.variables.iter().map(|(name, value)| (name, resolved(value))));
        for name in &self.removed {
            command.env_remove(name);
        }
        Ok(command)
    }
}
