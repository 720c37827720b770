//! Three scripted agents under the strict preset. Each model acts only on what the proxy lets it see.

use super::{expect_runs, latest_run};
use crate::context::talk::*;
use crate::support::*;

/// What a model says, and the tool that it calls; none if it is done.
type Move = (&'static str, Option<&'static str>);

struct Story {
    proxy: Proxy,
    /// For each request that the model got: the phase, and what the proxy had last put before the model.
    scenes: Vec<(String, &'static str)>,
    ending: Result<String, String>,
}

fn cue(view: &View) -> &'static str {
    let last = view.messages.last().unwrap().to_string();
    let cues = [
        ("Before you read more, post a checkpoint", "checkpoint?"),
        ("Before you read more, post a plan", "plan?"),
        ("] Warning", "warning"),
        ("] Final warning", "final warning"),
        ("] Error", "blocked"),
    ];
    cues.into_iter().find(|(words, _)| last.contains(words)).map_or("", |(_, cue)| cue)
}

/// Runs an agent's loop until its model is done or it gets an error. `model` is given the cue and its iteration.
fn play(dialect: Dialect, model: fn(&str, usize) -> Move) -> Story {
    let provider = Provider::with(move |request| {
        let (text, tool) = model(cue(&View::of(dialect, request)), request.index + 1);
        let call = tool.map(|tool| (tool.to_owned(), json!({"tool": tool}).to_string()));
        dialect.stream(Answer { tools: call.into_iter().collect(), ..text.into() })
    });
    let proxy = Proxy::to(&provider, PRESET);
    let (mut talk, mut scenes) = (Talk::new(dialect), Vec::new());
    let ending = loop {
        let reply = proxy.send(talk.stream_request());
        if reply.status != 200 {
            break Err(dialect.error_message(&reply));
        }
        let view = View::of(dialect, &provider.last());
        // Three turns, the checkpoint and the plan.
        assert!(view.replies() <= 5 && view.results.iter().all(|result| result.len() < 6300));
        scenes.push((latest_run(&proxy)["phase"].as_str().unwrap().to_owned(), cue(&view)));
        let (seen, n) = (dialect.read(&reply), scenes.len());
        match &*seen.arguments {
            "" => break Ok(seen.whole_text().to_owned()),
            r#"{"tool":"read_file"}"# => talk.reply(seen.whole_text(), [read(n, source(n, 9000))]),
            _ => talk.reply(seen.whole_text(), [run(n, "ok")]),
        };
    };
    Story { proxy, scenes, ending }
}

impl Story {
    /// The scenes, with repeats counted.
    fn outline(&self) -> Vec<String> {
        let word =
            |same: &[(String, &str)]| format!("{} {} {}", same.len(), same[0].0, same[0].1).trim().to_owned();
        self.scenes.chunk_by(PartialEq::eq).map(word).collect()
    }
}

#[test]
fn an_agent_goes_from_exploring_through_its_checkpoint_to_implementing() {
    for dialect in DIALECTS {
        let story = play(dialect, |cue, iteration| match (cue, iteration) {
            ("checkpoint?", _) => ("Checkpoint: the lexer drops spans.", Some("read_file")),
            ("plan?", _) => ("Implementation plan: carry spans through.", Some("bash")),
            (_, 14) => ("One more look.", Some("read_file")),
            (_, 15) => ("The parser is fixed.", None),
            _ => ("", Some("read_file")),
        });
        let outline = [
            "7 exploring",
            "1 exploring checkpoint?",
            "4 investigating",
            "1 investigating plan?",
            "2 implementing",
        ];
        assert_eq!(
            (story.outline(), story.ending),
            (outline.map(String::from).into(), Ok("The parser is fixed.".into()))
        );
        expect_actions(
            &story.proxy,
            &[("read_warned", 0), ("read_blocked", 0), ("truncate", 13), ("prune", 11)],
        );
        expect_runs(&story.proxy, [1, 0, 0]);
    }
}

#[test]
fn an_agent_recovers_within_its_grace() {
    for dialect in DIALECTS {
        let story = play(dialect, |cue, iteration| match (cue, iteration) {
            ("final warning", _) => ("I have reviewed the lexer, and it drops spans.", Some("read_file")),
            (_, 12) => ("The cause is in the lexer.", None),
            _ => ("", Some("read_file")),
        });
        let outline = [
            "7 exploring",
            "1 exploring checkpoint?",
            "1 exploring warning",
            "1 exploring final warning",
            "2 investigating",
        ];
        assert_eq!(story.outline(), outline);
        expect_actions(&story.proxy, &[("read_warned", 2), ("read_blocked", 0), ("checkpoint_posted", 1)]);
        expect_runs(&story.proxy, [1, 0, 0]);
    }
}

#[test]
fn an_agent_that_only_reads_is_blocked_and_then_stopped() {
    for dialect in DIALECTS {
        let story = play(dialect, |_, _| ("Just one more.", Some("read_file")));
        assert_eq!(story.outline()[4..], ["2 exploring blocked", "1 exploring plan?", "7 exploring blocked"]);
        let error = story.ending.unwrap_err();
        assert!(
            error.contains("Iterations: 20. Reads: 20. Checkpoint: not posted. Plan: not posted."),
            "{error}"
        );
        expect_actions(&story.proxy, &[("read_blocked", 10), ("iteration_limit", 1)]);
        expect_runs(&story.proxy, [0, 0, 1]);
        assert_eq!(latest_run(&story.proxy)["outcome"], "stopped");
    }
}
