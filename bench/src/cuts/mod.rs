//! The lone cut: one reset in a paced turn, on a fresh proxy, at ten moments and on each kind of route.

mod model;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use self::model::{Model, Shape, TOKENS};
use crate::{
    contender::{Contender, Setup},
    mock::{
        Dialect::{self, Chat, Gemini, Messages, Responses},
        client::{payload, post},
        faults::digest,
        judge::Received,
        provider::{Provider, Transport},
    },
    report::{heading, row},
};

const MOMENTS: usize = 10;
const KEEP_ALIVES: [&str; 3] = [
    ": keep-alive\n\n",
    "event: ping\ndata: {\"type\":\"ping\"}\n\n",
    "event: keepalive\ndata: {\"type\":\"keepalive\"}\n\n",
];

/// A proxy's port is chosen before it listens, so no other turn may take a port meanwhile.
static STARTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

#[derive(Clone, Copy)]
struct Route {
    provider: &'static str,
    dialect: Dialect,
    model: &'static str,
    /// Whether the model goes on from a last assistant message, with tools offered and thinking on.
    takes_prefill: bool,
}

const fn route(provider: &'static str, dialect: Dialect, model: &'static str) -> Route {
    Route { provider, dialect, model, takes_prefill: false }
}

const ROUTES: [Route; 12] = [
    route("openai", Chat, "gpt-5"),
    route("openai", Responses, "gpt-5"),
    route("anthropic", Messages, "claude-sonnet-4-5"),
    route("anthropic", Messages, "claude-opus-4-6"),
    Route { takes_prefill: true, ..route("moonshot", Chat, "kimi-k3") },
    route("kimi", Chat, "kimi-for-coding"),
    route("deepseek", Chat, "deepseek-reasoner"),
    route("openrouter", Chat, "qwen/qwen3"),
    route("gemini", Gemini, "gemini-3-pro"),
    route("groq", Chat, "gpt-oss"),
    route("zai", Chat, "glm-5"),
    route("ollama", Chat, "qwen3"),
];

#[derive(clap::Args)]
pub struct Options {
    /// The binary to test
    #[arg(long, value_name = "FILE", default_value_os_t = crate::release_binary())]
    steadfast: PathBuf,
    /// How long a whole turn takes
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=50))]
    seconds: u16,
    /// How many turns run at once, each with a proxy of its own
    #[arg(long, default_value_t = 66, value_parser = clap::value_parser!(u16).range(1..))]
    agents: u16,
    /// Only the routes of this provider
    #[arg(long)]
    provider: Option<String>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

impl Options {
    fn routes(&self) -> impl Iterator<Item = usize> {
        (0..ROUTES.len())
            .filter(|&index| self.provider.as_ref().is_none_or(|name| name == ROUTES[index].provider))
    }
}

struct Arm {
    contender: Contender,
    /// The route's own settings.
    settings: &'static str,
}

struct Turn {
    route: usize,
    shape: Shape,
    is_cut: bool,
    is_whole: bool,
    /// It raised no error, and is not an answer that the model gave.
    is_wrong: bool,
    is_unchanged: bool,
    tokens: usize,
}

pub async fn run(options: Options) -> Result<()> {
    ensure!(options.routes().next().is_some(), "no route has that provider");
    let proxy = |name| Contender::steadfast(name, &options.steadfast);
    let arms = [
        Arm { contender: Contender::Direct, settings: "" },
        Arm { contender: proxy("steadfast")?, settings: "" },
        Arm { contender: proxy("steadfast, `prefill = \"ask\"`")?, settings: "prefill = 'ask'" },
    ];
    let title =
        format!("One cut in a turn of {} s, at {MOMENTS} moments, seed {}", options.seconds, options.seed);
    let columns = [
        "",
        "Tool turns whole",
        "Answers whole",
        "All turns whole",
        "Wrong",
        "Tokens a turn",
        "Uncut turns unchanged",
    ];
    heading(&title, &columns);
    let mut results = Vec::new();
    for arm in &arms {
        let turns = arm.run(&options).await?;
        let (cut, uncut): (Vec<_>, Vec<_>) = turns.into_iter().partition(|turn| turn.is_cut);
        row(&[
            arm.contender.name().to_owned(),
            whole_share(&cut, |turn| turn.shape == Shape::ToolTurn),
            whole_share(&cut, |turn| turn.shape == Shape::Answer),
            whole_share(&cut, |_| true),
            cut.iter().filter(|turn| turn.is_wrong).count().to_string(),
            format!("{}%", 100 * cut.iter().map(|turn| turn.tokens).sum::<usize>() / (cut.len() * TOKENS)),
            format!("{} of {}", uncut.iter().filter(|turn| turn.is_unchanged).count(), uncut.len()),
        ]);
        results.push(cut);
    }
    heading(
        "All turns whole, by route",
        &[&[""][..], &arms.each_ref().map(|arm| arm.contender.name())].concat(),
    );
    for index in options.routes() {
        let Route { provider, dialect, model, .. } = ROUTES[index];
        let shares = results.iter().map(|turns| whole_share(turns, |turn| turn.route == index));
        row(&[format!("{provider}, {dialect:?}, `{model}`")].into_iter().chain(shares).collect::<Vec<_>>());
    }
    ensure!(results.iter().flatten().all(|turn| !turn.is_wrong), "a broken answer passed as whole");
    Ok(())
}

fn whole_share(turns: &[Turn], is_counted: impl Fn(&&Turn) -> bool + Copy) -> String {
    let whole = turns.iter().filter(is_counted).filter(|turn| turn.is_whole).count();
    format!("{:.1}%", 100.0 * whole as f64 / turns.iter().filter(is_counted).count() as f64)
}

impl Arm {
    async fn run(&self, options: &Options) -> Result<Vec<Turn>> {
        let moments = || (0..MOMENTS).map(Some).chain([None]);
        let kinds = options.routes().flat_map(|route| [(route, Shape::ToolTurn), (route, Shape::Answer)]);
        let cases = kinds.flat_map(|(route, shape)| moments().map(move |moment| (route, shape, moment)));
        let turns =
            stream::iter(cases).map(|(route, shape, moment)| self.turn(options, route, shape, moment));
        turns.buffer_unordered(options.agents.into()).try_collect().await
    }

    async fn turn(
        &self,
        options: &Options,
        index: usize,
        shape: Shape,
        moment: Option<usize>,
    ) -> Result<Turn> {
        let (route, seed) = (ROUTES[index], digest((options.seed, index, shape as u8, moment)));
        // Anywhere in its tenth of the turn.
        let cut_at =
            moment.map(|moment| (moment as f64 + fastrand::Rng::with_seed(seed).f64()) / MOMENTS as f64);
        let length = Duration::from_secs(options.seconds.into());
        let model = Arc::new(Model { route, shape, seed, length, cut_at, record: Default::default() });
        let starting = STARTING.lock().await;
        let provider = Provider::start(model.clone(), Transport::Plain)?;
        let settings = format!("[routes.{}]\nurl = '{{origin}}/v1'\n{}", route.provider, self.settings);
        let running =
            self.contender.start(&Setup { settings: &settings, ..Setup::new(&provider, &[]) }).await?;
        drop(starting);
        let call = post(&route.dialect.path(route.provider, true), payload(request(route)));
        let body = running.client().fetch(call).await;
        let received = body.as_ref().ok().and_then(|body| Received::read(route.dialect, true, body).ok());
        let is_whole = received.as_ref().is_some_and(|received| model.made(received));
        let record = model.record.lock().unwrap();
        if self.contender.is_steadfast() && !is_whole && (received.is_some() || shape == Shape::ToolTurn) {
            eprintln!(
                "{} {:?}, cut at {cut_at:?}: {received:?}\n{:?}",
                route.provider, route.dialect, record.answers
            );
        }
        Ok(Turn {
            route: index,
            is_cut: moment.is_some(),
            is_wrong: received.is_some() && !is_whole,
            is_unchanged: body
                .is_ok_and(|body| without_keep_alives(&body) == without_keep_alives(&record.first_stream)),
            tokens: record.tokens,
            shape,
            is_whole,
        })
    }
}

/// An agent's request: it offers a tool, whether or not the model then calls it.
fn request(Route { dialect, model, .. }: Route) -> String {
    let (turns, tools) = (json!([{"role": "user", "content": "Go."}]), json!([{"name": "read_file"}]));
    match dialect {
        Chat => json!({"model": model, "stream": true, "messages": turns, "tools": tools}),
        Responses => json!({"model": model, "stream": true, "store": false, "input": turns, "tools": tools}),
        Messages => {
            json!({"model": model, "stream": true, "max_tokens": 4096, "messages": turns, "tools": tools,
            "thinking": {"type": "enabled", "budget_tokens": 1024}})
        }
        Gemini => json!({"contents": [{"role": "user", "parts": [{"text": "Go."}]}], "tools": tools}),
    }
    .to_string()
}

/// Gemini's are blank lines.
fn without_keep_alives(stream: &[u8]) -> String {
    let text = String::from_utf8_lossy(stream);
    text.split_inclusive("\n\n").filter(|event| *event != "\n\n" && !KEEP_ALIVES.contains(event)).collect()
}
