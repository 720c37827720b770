//! What a link that does not drop saves in bytes, and costs in time.

use std::{
    io::Write,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use super::{Arm, Options, ROUTE, Way, wire::Conditions};
use crate::{
    mock::{
        Dialect,
        answer::Generation,
        client::{Client, payload, post},
        judge::Received,
        provider::{Provider, Reply, Transport, paced},
        text::{Corpus, Text},
    },
    report::{figure, heading, median, row},
};

const FILE: usize = 10_000;
const TURNS: usize = 40;
/// With the prompt and the tools, these make 600 KB and 200 KB.
const LONG_HISTORY: usize = 57;
const USUAL_HISTORY: usize = 17;
const MEGABIT: usize = 125_000;
const CPU_TURNS: usize = 300;

/// An agent that reads files of this repository's source, none of them twice.
struct Agent {
    corpus: Corpus,
    generation: Generation,
    provider: Provider,
}

impl Agent {
    fn new() -> Result<Self> {
        let generation = Generation::new(1, 50);
        let reply = Reply::Stream(paced(&generation.events(Dialect::Chat).all, usize::MAX).into());
        let provider = Provider::start(Arc::new(reply), Transport::Plain)?;
        Ok(Self { corpus: Corpus::load(Text::Source)?, generation, provider })
    }

    async fn way(&self, options: &Options, arm: Arm, round_trip: u64) -> Result<Way> {
        let conditions = Conditions { round_trip: Duration::from_millis(round_trip), drops: None };
        Way::new(options, arm, (&self.provider, self.provider.address), conditions).await
    }

    /// A prompt of 10 KB, then the files, then 20 KB of tools.
    fn body(&self, files: impl IntoIterator<Item = usize>) -> String {
        let text = |index: usize, bytes| self.corpus.piece(3 * index, bytes);
        let opening = [
            json!({"role": "system", "content": text(0, FILE)}),
            json!({"role": "user", "content": "Read."}),
        ];
        let read = files.into_iter().flat_map(|file| {
            let function = json!({"name": "read_file", "arguments": format!(r#"{{"path":"{file}.rs"}}"#)});
            let id = format!("call_{file}");
            [
                json!({"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}),
                json!({"role": "tool", "tool_call_id": id, "content": text(3 + file, FILE)}),
            ]
        });
        let messages: Vec<_> = opening.into_iter().chain(read).collect();
        let tools = json!([{"type": "function", "function": {"name": "read_file", "description": text(1, 2 * FILE)}}]);
        format!(r#"{{"model":"mock","messages":{},"tools":{tools},"stream":true}}"#, json!(messages))
    }

    /// The answer comes in one piece, so this is also the time until it starts.
    async fn turn(&self, client: &mut Client, body: String) -> Result<Duration> {
        let started = Instant::now();
        let answer = client.fetch(post(&Dialect::Chat.path(ROUTE, true), payload(body))).await?;
        let took = started.elapsed();
        ensure!(Received::read(Dialect::Chat, true, &answer)?.is(&self.generation), "a wrong answer");
        Ok(took)
    }
}

pub async fn uploads(options: &Options) -> Result<()> {
    let agent = Agent::new()?;
    let bodies: Vec<_> = (1..=TURNS).map(|files| agent.body(0..files)).collect();
    let gzipped = bodies.iter().map(|body| gzipped_len(body)).sum::<Result<usize>>()? as f64;
    let columns = ["", "Forty turns, KB", "Against gzip", "A turn on 600 KB at 1 Mbit/s starts after, s"];
    heading("Uploads: each turn reads a new 10 KB file; the round trip is 60 ms", &columns);
    row(&["gzip", &figure(gzipped / 1000.0), "1.000", ""]);
    for arm in Arm::ALL {
        let way = agent.way(options, arm, 60).await?;
        let mut client = way.client();
        for body in &bodies {
            agent.turn(&mut client, body.clone()).await?;
        }
        let uploaded = way.link.meter.up.load(Relaxed) as f64;
        agent.turn(&mut client, agent.body(0..LONG_HISTORY - 1)).await?;
        way.link.meter.up_bytes_a_second.store(MEGABIT, Relaxed);
        let start = agent.turn(&mut client, agent.body(0..LONG_HISTORY)).await?;
        row(&[
            arm.name(),
            &figure(uploaded / 1000.0),
            &format!("{:.3}", uploaded / gzipped),
            &figure(start.as_secs_f64()),
        ]);
        way.close().await?;
    }
    Ok(())
}

fn gzipped_len(body: &str) -> Result<usize> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(body.as_bytes())?;
    Ok(encoder.finish()?.len())
}

pub async fn cost(options: &Options) -> Result<()> {
    const ROUND_TRIP: u64 = 500;
    let agent = Agent::new()?;
    let columns = ["", "Round trips, first turn", "Round trips, later turns", "CPU for a 200 KB turn, ms"];
    heading("A healthy link; only the link has TLS, whose handshake is one round trip", &columns);
    // Each turn has a file that the one before did not.
    let body = |turn: usize| agent.body((0..USUAL_HISTORY - 1).chain([USUAL_HISTORY + turn % TURNS]));
    for arm in Arm::ALL {
        let way = agent.way(options, arm, ROUND_TRIP).await?;
        let (mut client, mut trips) = (way.client(), Vec::new());
        for files in 0..6 {
            let took = agent.turn(&mut client, agent.body(0..files)).await?;
            trips.push(took.as_secs_f64() * 1000.0 / ROUND_TRIP as f64);
        }
        way.close().await?;

        let way = agent.way(options, arm, 0).await?;
        let cpu = || -> Result<Duration> {
            let near = way.near.iter().map(|near| near.process()?.cpu());
            near.chain(way.far.iter().map(|far| far.process.cpu())).sum()
        };
        let mut client = way.client();
        agent.turn(&mut client, body(0)).await?;
        let before = cpu()?;
        for turn in 1..=CPU_TURNS {
            agent.turn(&mut client, body(turn)).await?;
        }
        let each = (cpu()? - before).as_secs_f64() * 1000.0 / CPU_TURNS as f64;
        row(&[
            arm.name(),
            &format!("{:.1}", trips[0]),
            &format!("{:.1}", median(&trips[1..])),
            &figure(each),
        ]);
        way.close().await?;
    }
    Ok(())
}
