//! How long a lone client waits for validation and for repair, with a provider that answers at once.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::{
    contender::{Contender, Running, Setup},
    mock::{
        client::{payload, post},
        provider::{Provider, Transport},
    },
    repair::Parrot,
    report,
};

const TIME_PER_CASE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_os_t = crate::release_binary())]
    steadfast: PathBuf,
}

pub async fn run(options: Options) -> Result<()> {
    let model = Arc::new(Parrot::default());
    let provider = Provider::start(model.clone(), Transport::Plain)?;
    let (steadfast, setup) =
        (Contender::steadfast("steadfast", &options.steadfast)?, Setup::new(&provider, &["main"]));
    let plain = steadfast.start(&setup).await?;
    let checking = steadfast.start(&Setup { settings: "validation.tool_arguments = true", ..setup }).await?;
    validation(&model, &plain, &checking).await?;
    repair(&model, &plain).await
}

async fn validation(model: &Parrot, plain: &Running, checking: &Running) -> Result<()> {
    let row = json!({"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}, "note": {"type": "string"}}});
    let schema = json!({"type": "object", "properties": {"rows": {"type": "array", "items": row}}});
    report::heading("Validation, median ms", &["Request bytes", "Tools", "Argument bytes", "Off", "On"]);
    for (prompt, tools, rows) in [(1_000, 1, 1), (200_000, 50, 100), (2_000_000, 200, 10_000)] {
        let tool =
            |n| json!({"type": "function", "function": {"name": format!("tool{n}"), "parameters": schema}});
        let messages = json!([{"role": "user", "content": "x".repeat(prompt)}]);
        let request =
            json!({"model": "m", "messages": messages, "tools": (0..tools).map(tool).collect::<Value>()});
        let rows: Value = (0..rows).map(|id| json!({"id": id, "note": "n".repeat(80)})).collect();
        let arguments = json!({"rows": rows}).to_string();
        let call =
            json!({"id": "c", "type": "function", "function": {"name": "tool0", "arguments": arguments}});
        model.say(json!({"role": "assistant", "tool_calls": [call]}));
        let mut cells = [request.to_string().len(), tools, arguments.len()].map(|it| it.to_string()).to_vec();
        for proxy in [plain, checking] {
            cells.push(median(proxy, "/main/chat/completions", &request, 200, "tool0").await?);
        }
        report::row(&cells);
    }
    Ok(())
}

async fn repair(model: &Parrot, proxy: &Running) -> Result<()> {
    let function = |n: usize| {
        format!("function f{n}(a: number): number {{\n  const b = g(a, \"({n}\");\n  return b * 2;\n}}\n")
    };
    let time = async |code: &str, is_dry: bool, status: u16| {
        let request = json!({"route": "main", "model": "m", "error": "a.ts:2: ')' expected", "code": code, "dry_run": is_dry});
        median(proxy, "/steadfast/repair", &request, status, &format!(r#""success":{}"#, status == 200)).await
    };
    model.say(json!({"role": "assistant", "content": format!("```ts\n{}```", function(0))}));
    report::heading("Repair, median ms", &["Code", "Dry run", "One attempt"]);
    for functions in [10, 1_000, 12_000] {
        let code = (0..functions).map(function).collect::<String>().replacen(");", ";", 1);
        report::row(&[
            format!("{} B of TypeScript", code.len()),
            time(&code, true, 200).await?,
            time(&code, false, 200).await?,
        ]);
    }
    for (what, code, status) in [
        ("2 MB, too large", "x".repeat(2_000_000), 413),
        ("1 MB of `(`, too deep", "(".repeat(1_000_000), 400),
    ] {
        report::row(&[what, "", &time(&code, false, status).await?]);
    }
    Ok(())
}

/// Each reply must have this status and hold `sign`.
async fn median(proxy: &Running, path: &str, request: &Value, status: u16, sign: &str) -> Result<String> {
    let (mut client, body) = (proxy.client(), Bytes::from(request.to_string()));
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || (times.len() < 500 && began.elapsed() < TIME_PER_CASE) {
        let start = Instant::now();
        let (head, reply) = client.send(post(path, payload(body.clone()))).await?.into_parts();
        let reply = reply.collect().await?.to_bytes();
        times.push(start.elapsed().as_secs_f64() * 1e3);
        let reply = String::from_utf8_lossy(&reply);
        ensure!(head.status == status && reply.contains(sign), "status {}: {reply:.300}", head.status);
    }
    Ok(report::figure(report::median(&times)))
}
