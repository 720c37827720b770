//! Turns on a link that drops about once a generation.

use std::{
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use futures_util::future::try_join_all;
use hyper::http::request::Parts;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    Arm, Options, ROUTE, Way,
    wire::{Conditions, Drops, Wire},
};
use crate::{
    mock::{
        Dialect,
        answer::Generation,
        client::post,
        faults::digest,
        history::History,
        judge::Received,
        provider::{Provider, Reply, Script, Step, Transport},
        text::{Corpus, Text},
    },
    report::{heading, row},
};

const AGENTS: usize = 10;
const WORDS: usize = 100;
const GENERATION: Duration = Duration::from_secs(10);
const ROUND_TRIP: Duration = Duration::from_millis(60);
const OUTAGE: Duration = Duration::from_millis(500);

/// A healthy provider, which words each generation differently.
#[derive(Default)]
struct Steady(Mutex<Vec<Generation>>);

impl Script for Steady {
    const READS_BODIES: bool = true;

    fn reply(&self, head: &Parts, body: &[u8]) -> Reply {
        let dialect = Dialect::of_path(&head.uri.to_string()).expect("the path is a dialect's");
        let mut made = self.0.lock().unwrap();
        let generation = Generation::new(made.len() as u64, WORDS);
        let mut events = generation.events(dialect).all;
        let pause = GENERATION / events.len() as u32;
        // Asked for the call that follows a text of its own, the model makes only the call.
        let body = String::from_utf8_lossy(body);
        let said = made.iter().find(|earlier| body.contains(&earlier.id)).map(|earlier| earlier.text.clone());
        if said.is_some() {
            events = Generation { text: String::new(), ..generation.clone() }.events(dialect).all;
        }
        made.push(Generation { text: said.unwrap_or(generation.text), ..generation });
        let gates: Vec<_> = events.iter().map(|_| CancellationToken::new()).collect();
        let steps =
            gates.iter().zip(events).flat_map(|(gate, event)| [Step::Until(gate.clone()), Step::Send(event)]);
        let steps = steps.collect();
        tokio::spawn(async move {
            let mut ticks = tokio::time::interval(pause);
            for gate in gates {
                ticks.tick().await;
                gate.cancel();
            }
        });
        Reply::Stream(steps)
    }
}

#[derive(Default)]
struct Totals {
    whole: usize,
    wrong: usize,
    requests: usize,
    output: usize,
    seconds: f64,
}

pub async fn run(options: &Options) -> Result<()> {
    let drops = Drops { seed: options.seed, mean_gap: GENERATION, outage: OUTAGE, are_silent: false };
    let cases = [
        ("no drops", Arm::NoProxy, None),
        ("resets", Arm::NoProxy, Some(drops)),
        ("resets", Arm::ProxyAlone, Some(drops)),
        ("resets", Arm::BothEnds, Some(drops)),
        ("silent drops", Arm::BothEnds, Some(Drops { are_silent: true, ..drops })),
    ];
    let corpus = Corpus::load(Text::Source)?;
    let histories = Dialect::ALL.map(|dialect| (dialect, History::new(dialect, &corpus, 50_000)));
    // Starting a program holds this thread up, so every one is started before any turn is timed.
    let mut benches = Vec::new();
    for (_, arm, drops) in cases {
        benches.push(Bench::new(options, arm, drops).await?);
    }
    let totals =
        try_join_all(benches.iter().map(|bench| bench.play(&histories, options.turns.into()))).await?;

    let turns = AGENTS * usize::from(options.turns);
    let title = format!(
        "{turns} turns of {GENERATION:?}; the link drops for {OUTAGE:?} every {GENERATION:?} on average"
    );
    heading(&title, &["Each whole turn, against the ideal", "Whole", "Wrong", "Requests", "Output", "Time"]);
    let ideal = &totals[0];
    for ((link, arm, _), of) in cases.iter().zip(&totals) {
        let cost =
            |spent: f64, ideal: f64| format!("{:.2}", spent / of.whole as f64 / (ideal / turns as f64));
        row(&[
            format!("{}, {link}", arm.name()),
            format!("{:.0}%", 100.0 * of.whole as f64 / turns as f64),
            of.wrong.to_string(),
            cost(of.requests as f64, ideal.requests as f64),
            cost(of.output as f64, ideal.output as f64),
            cost(of.seconds, ideal.seconds),
        ]);
    }
    try_join_all(benches.into_iter().flat_map(|bench| bench.ways).map(Way::close)).await.map(drop)
}

struct Bench {
    script: Arc<Steady>,
    provider: Provider,
    /// Counts what the provider sends.
    front: Wire,
    ways: Vec<Way>,
}

impl Bench {
    async fn new(options: &Options, arm: Arm, drops: Option<Drops>) -> Result<Self> {
        let script = Arc::new(Steady::default());
        let provider = Provider::start(script.clone(), Transport::Plain)?;
        let (front, mut ways) = (Wire::to(provider.address, Conditions::default()).await?, Vec::new());
        for agent in 0..AGENTS {
            let drops = drops.map(|drops| Drops { seed: digest((drops.seed, agent)), ..drops });
            let conditions = Conditions { round_trip: ROUND_TRIP, drops };
            ways.push(Way::new(options, arm, (&provider, front.address), conditions).await?);
        }
        Ok(Self { script, provider, front, ways })
    }

    async fn play(&self, histories: &[(Dialect, History)], turns: usize) -> Result<Totals> {
        let totals = Mutex::new(Totals::default());
        let agent = async |(number, way): (usize, &Way)| {
            let ((dialect, history), mut client) = (&histories[number % histories.len()], way.client());
            for turn in 0..turns {
                let (body, started) =
                    (history.body(number, 1 + turn % history.steps(), true), Instant::now());
                let answer = client.fetch(post(&dialect.path(ROUTE, true), body)).await;
                let received = answer.and_then(|answer| Received::read(*dialect, true, &answer));
                let is_whole =
                    received.as_ref().map(|it| self.script.0.lock().unwrap().iter().any(|made| it.is(made)));
                {
                    let mut totals = totals.lock().unwrap();
                    totals.whole += usize::from(matches!(is_whole, Ok(true)));
                    totals.wrong += usize::from(matches!(is_whole, Ok(false)));
                    totals.seconds += started.elapsed().as_secs_f64();
                }
                // Or one outage would use up all the turns of a client that fails at once.
                if is_whole.is_err() {
                    tokio::time::sleep(OUTAGE).await;
                }
            }
            anyhow::Ok(())
        };
        try_join_all(self.ways.iter().enumerate().map(agent)).await?;
        let (requests, output) =
            (self.provider.counts.requests.load(Relaxed), self.front.meter.down.load(Relaxed));
        Ok(Totals { requests, output, ..totals.into_inner()? })
    }
}
