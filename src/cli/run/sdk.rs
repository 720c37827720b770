//! Any other program, through the variables that the official SDKs read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::files;
use super::launch::Launch;
use super::network::{LOWER_CASE_FIRST, ProgramNetwork};
use super::routing::{Base, Credential, KeyUse, Routing};
use crate::cli::Error;
use crate::dialect::Dialect;
use crate::provider::Provider;
use crate::upstream::network::{CA_VARIABLES, NO_PROXY, PROXY_VARIABLES};

/// The first name is the SDK's own; LangChain and LiteLLM also read the others.
const SDKS: [(Provider, &[&str]); 3] = [
    (Provider::OpenAi, &["OPENAI_BASE_URL", "OPENAI_API_BASE"]),
    (Provider::Anthropic, &["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"]),
    (Provider::Gemini, &["GOOGLE_GEMINI_BASE_URL"]),
];

/// Fails if a `.env` file has a network variable that is not exported, since the program may or may not load it.
/// If `is_forced` the program cannot run without the proxy, so a CA is no error: a provider that needs it fails TLS.
pub fn read_network(launch: &Launch, is_forced: bool) -> Result<ProgramNetwork, Error> {
    let saved = Saved::near(launch)?;
    let is_exported = |name: &str| launch.var(name).or_else(|| launch.var(&name.to_lowercase())).is_some();
    let no_proxy = PROXY_VARIABLES.into_iter().any(is_exported).then_some(NO_PROXY);
    let mut names =
        PROXY_VARIABLES.into_iter().chain(CA_VARIABLES.into_iter().filter(|_| !is_forced)).chain(no_proxy);
    match names.find_map(|name| Some((name, saved.setting(name).filter(|_| !is_exported(name))?))) {
        Some((name, file)) => Err(format!("{} sets {name}; export it", file.display()).into()),
        None => Ok(ProgramNetwork::new(LOWER_CASE_FIRST, Vec::new())),
    }
}

pub fn point(launch: &mut Launch, routing: &mut Routing) -> Result<(), Error> {
    let saved = Saved::near(launch)?;
    let key_of = |launch: &Launch, provider: Provider| {
        provider.key_variable().and_then(|name| launch.var(name).or_else(|| saved.value(name)))
    };
    let has_keys = Provider::ALL.into_iter().any(|provider| key_of(launch, provider).is_some());
    for (provider, names) in SDKS {
        let suits_upstream = routing.upstream().is_some_and(|upstream| match provider {
            Provider::Gemini => upstream.provider == provider,
            Provider::Anthropic => upstream.provider.speaks(Dialect::Messages),
            _ => upstream.provider.usual_dialect() != Dialect::Messages,
        });
        let is_forced = suits_upstream && routing.is_forced;
        let is_set = |name: &&str| launch.var(name).is_some() || saved.setting(name).is_some();
        let mut chosen: Vec<&str> = names.iter().copied().filter(is_set).collect();
        if chosen.is_empty() || is_forced && chosen[0] != names[0] {
            chosen.push(names[0]);
        }
        for name in chosen {
            let (url, key) = (launch.var(name), key_of(launch, provider));
            let file = saved.setting(name).filter(|_| url.is_none() && !is_forced);
            // A program that uses this SDK for another provider often has that URL as the variable's default.
            if url.is_none() && file.is_none() && key.is_none() && has_keys && !suits_upstream {
                continue;
            }
            let base = Base::new(provider, url, key.map_or(Credential::Unknown, Credential::Key));
            let routed = match file {
                Some(file) => {
                    routing.record_key_use(&base, KeyUse::Passed);
                    Err(format!("{} sets it; export it, or give it to --upstream", file.display()).into())
                }
                None if suits_upstream => routing.choose(&base),
                None => routing.keep(&base),
            };
            match routed {
                Ok(url) => launch.set(name, url),
                Err(reason) => launch.notes.push(format!("{name} is left as it is: {reason}")),
            }
        }
    }
    // Such a program calls its provider itself.
    if launch.pointers().is_empty() {
        for provider in Provider::ALL {
            routing.record_key_use(
                &Base::new(provider, None, Credential::or_login(key_of(launch, provider))),
                KeyUse::Passed,
            );
        }
    }
    Ok(())
}

/// The `.env` files that the program may load, with their texts. A variable that we set would hide their URL
/// and send their key elsewhere. Nor can their URL be taken over, since the program may not load them at all.
struct Saved(Vec<(PathBuf, String)>);

impl Saved {
    fn near(launch: &Launch) -> Result<Self, Error> {
        let here = std::env::current_dir()?;
        let words = launch.words().chain(launch.program.to_str());
        let named = words.map(|word| here.join(word.rsplit('=').next().unwrap_or(word)));
        let named: Vec<PathBuf> = named.filter(|path| path.is_file()).collect();
        let starts = named.iter().filter_map(|path| path.parent()).chain([here.as_path()]);
        let folders: BTreeSet<&Path> = starts.flat_map(Path::ancestors).collect();
        let beside = folders.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
        let paths =
            beside.map(|entry| entry.path()).chain(named.iter().cloned()).filter(|path| is_dotenv(path));
        // What we cannot read, the program cannot either.
        Ok(Self(paths.flat_map(|path| files::text(&path).map(|text| (path, text))).collect()))
    }

    /// A file that sets the variable, in a way that any loader may understand.
    fn setting(&self, name: &str) -> Option<&Path> {
        let sets = |text| files::list_assigned_names(text).any(|it| it.eq_ignore_ascii_case(name));
        self.0.iter().find(|(_, text)| sets(text)).map(|(path, _)| &**path)
    }

    /// From the deepest folder that has one.
    fn value(&self, name: &str) -> Option<String> {
        let mut pairs = self.0.iter().rev().flat_map(|(_, text)| files::dotenv(text));
        pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

fn is_dotenv(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_sample = ["example", "sample", "template", "dist"].iter().any(|word| name.contains(word));
    (name.starts_with(".env") || name.ends_with(".env")) && !is_sample && path.is_file()
}
