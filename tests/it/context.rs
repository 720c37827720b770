//! Context that fits.

mod overflow;
mod survivors;
pub mod talk;

use self::talk::*;
use crate::support::*;

#[test]
fn a_history_within_the_limits_or_with_none_set_passes_byte_for_byte() {
    for (config, size, turns) in [(PRESET, 6000, 3), ("", 20_000, 12)] {
        let pair = pair(config);
        for dialect in DIALECTS {
            let mut talk = Talk::new(dialect);
            (0..turns).for_each(|n| _ = talk.reply("Next.", [read(n, source(0, size))]));
            talk.send(&pair);
            assert!(pair.0.last().body == talk.request().body, "{dialect:?}");
        }
    }
}

#[test]
fn a_long_result_keeps_its_head_and_tail_the_same_way_every_turn() {
    let pair = pair("context = { max_tool_result_chars = 6000, max_instruction_file_chars = 3000 }");
    let text = format!("HEAD{}TAIL", "汉字 \"é\"\\ 🦀\n".repeat(2000));
    for dialect in DIALECTS {
        let mut talk = Talk::new(dialect);
        let paths = ["src/a.rs", "/repo/AGENTS.md", r"C:\repo\claude.md", "docs/NOT-AGENTS.md"];
        let first = talk.reply("", paths.map(|path| read(path, &*text))).send(&pair);
        for (result, limit) in first.results.iter().zip([6000, 3000, 3000, 6000]) {
            let (head, rest) = result.split_once("\n[steadfast cut ").unwrap();
            let (count, tail) = rest.split_once(" characters here]\n").unwrap();
            assert!(text.starts_with(head) && text.ends_with(tail) && tail.chars().count() > limit / 3);
            assert_eq!(
                format!("{head}{tail}").chars().count() + count.parse::<usize>().unwrap(),
                text.chars().count()
            );
            assert_eq!(result.chars().count(), limit, "{dialect:?}");
        }
        assert!(talk.reads(1).send(&pair).extends(&first));
    }
    expect_actions(&pair.1, &[("truncate", 4 * 4), ("prune", 0)]);
    assert!(!pair.1.logs().contains("HEAD"));
}

#[test]
fn a_cut_changes_no_other_byte() {
    let (provider, proxy) = pair("context.max_tool_result_chars = 100");
    provider.replay([Chat.answer("ok")]);
    let body = |result: &str| {
        format!(
            r#"{{ "z":1.0, "messages" : [ {{"content":"\ud83d go","role":"user"}} ,
            {{"tool_call_id":"a", "content":"{result}" ,"role":"tool"}} ], "seed":18446744073709551617 }}"#
        )
    };
    let crab = r"\ud83e\udd80";
    proxy.send(Chat.ask("").body(body(&crab.repeat(500)))).expect(200);
    let cut = format!(r"{}\n[steadfast cut 437 characters here]\n{}", crab.repeat(32), crab.repeat(31));
    assert_eq!(provider.last().text(), body(&cut));
}

#[test]
fn the_limit_is_on_a_whole_result_however_it_is_divided_and_images_stay() {
    let pair = pair("context.max_tool_result_chars = 1000");
    let pixels = "A".repeat(5000);
    for dialect in [Chat, Responses, Messages] {
        let mut talk = Talk::new(dialect);
        let image = talk.image(&pixels);
        let mut lines: Vec<_> = (0..300).map(|n| talk.block(&format!("line number {n}"))).collect();
        lines.insert(100, image.clone());
        let one_long = vec![talk.block("title"), talk.block(&source(0, 9000)), image];
        let view = talk.reply("", [run("ls", lines), run("cat", one_long)]).send(&pair);
        let [many, one] = [0, 1].map(|index| view.results[index].split('|').collect::<Vec<_>>());
        assert!(many[0].starts_with("line number 0\n") && many[0].ends_with("line number 299"), "{many:?}");
        assert_eq!((many[0].len(), one[0].len() + one[1].len(), one[0]), (1000, 1000, "title"));
        assert!(many[1].ends_with(&pixels) && one[2].ends_with(&pixels), "{dialect:?}");
    }
    let numbers = json!({"rows": (0..5000).collect::<Vec<_>>()});
    let wrapped = json!({"exit": "zero", "stdout": source(0, 9000)});
    let view = Talk::new(Gemini).reply("", [run("query", numbers), run("cat", wrapped)]).send(&pair);
    assert!(view.results[0].starts_with(r#"{"rows":[0,1,"#) && view.results[0].ends_with("4999]}"));
    assert!(view.results[1].starts_with("zero|    let value"));
    assert_eq!([view.results[0].len(), view.results[1].len()], [1000, 1001]);
}

#[test]
fn past_the_message_count_the_system_prompt_the_task_and_three_turns_stay() {
    let pair = pair("context.max_messages = 7");
    for dialect in DIALECTS {
        let mut talk = Talk::new(dialect);
        assert!(talk.reads(3).send(&pair).notes().is_empty());
        let view = talk.reads(2).send(&pair);
        assert_eq!(view.results, ["content 3", "content 4", "content 5"]);
        assert!(view.user[0].starts_with(TASK) && pair.0.last().text().contains(SYSTEM));
        let [note] = view.notes()[..] else { panic!("{view:?}") };
        assert!(
            ["2 earlier turns", "iteration 6", "5 reads"].iter().all(|fact| note.contains(fact)),
            "{note}"
        );
        // Reasoning and signatures that are not tied to the prefix stay as they came.
        assert!(talk.messages.ends_with(&view.messages[if dialect == Chat { 2 } else { 1 }..]));
    }
    expect_actions(&pair.1, &[("prune", 4)]);
}

#[test]
fn a_tight_context_keeps_two_turns_and_at_worst_the_newest() {
    let pair = pair("context.max_input_tokens = 10000");
    for dialect in DIALECTS {
        let kept = |size: usize| {
            let mut talk = Talk::new(dialect);
            (0..4).for_each(|n| _ = talk.reply("", [read(n, "word ".repeat(size))]));
            talk.send(&pair).results.iter().filter(|result| result.starts_with("word")).count()
        };
        assert_eq!([1000, 1600, 3000, 6000].map(kept), [4, 3, 2, 1], "{dialect:?}");
    }
    expect_actions(&pair.1, &[("over_limit", 0)]);
    Talk::new(Chat).reply("", [read("big", "word ".repeat(20_000))]).send(&pair);
    expect_actions(&pair.1, &[("over_limit", 1)]);
}

#[test]
fn under_a_token_limit_most_turns_of_a_long_run_keep_the_prefix() {
    let (pair, replica) = (pair("context.max_input_tokens = 7500"), pair("context.max_input_tokens = 7500"));
    let mut steps = 0;
    for (seed, dialect) in DIALECTS.into_iter().enumerate() {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut talk = Talk::new(dialect);
        let (mut earlier, mut kept) = (talk.send(&pair), 0);
        for turn in 0..100 {
            let uses: Vec<_> =
                (0..random.usize(1..4)).map(|n| read(n, source(turn, random.usize(50..1500)))).collect();
            let newest = uses.last().unwrap().result.clone();
            let view = talk.reply("Next.", uses).send(&pair);
            assert!(view.last_result() == newest && view.user[0].starts_with(TASK));
            assert!(view.replies() >= 2.min(turn + 1) && pair.0.last().body.len() < 5 * 7500);
            kept += usize::from(view.extends(&earlier));
            earlier = view;
        }
        println!("{dialect:?}: {kept} of 100 turns kept the prefix");
        assert!((80..100).contains(&kept), "{dialect:?}: {kept}");
        steps += 100 - kept;
        talk.send(&replica);
        assert!(replica.0.last().body == pair.0.last().body, "another proxy decides otherwise");
    }
    expect_actions(&pair.1, &[("prune", steps), ("over_limit", 0)]);
    pair.1.expect_metric("steadfast_cache_breaks_total", &[("cause", "context_pruned")], steps);
}

#[test]
fn wherever_the_limit_falls_calls_stay_with_their_results() {
    let limits = (1..14).map(|n| format!("routes.r{n}.context = {{ max_messages = {n} }}\n"));
    let limits =
        limits.chain((14..30).map(|n| format!("routes.r{n}.context.max_input_tokens = {}\n", n * 90 - 1200)));
    let provider = Provider::play([Step::error(418, "no steps were given")]);
    let urls = (1..30).map(|n| format!("routes.r{n}.url = '{}'\n", provider.url()));
    let proxy =
        Launch::to(&provider.url(), &limits.collect::<String>()).config(&urls.collect::<String>()).start();
    for dialect in DIALECTS {
        let mut talk = Talk::new(dialect);
        for turn in 0..12 {
            talk.reply("", (0..=turn % 3).map(|n| read(n, source(turn, 200))));
            if turn == 4 {
                talk.user("Also the lexer.");
            }
        }
        provider.replay([dialect.answer("ok")]);
        for route in 1..30 {
            proxy.send(talk.request().route(&format!("r{route}"))).expect(200);
            let view = View::of(dialect, &provider.last());
            assert!(
                view.results.iter().filter(|it| it.len() == 200).count() < 24
                    && view.last_result() == source(11, 200),
                "{dialect:?} {route}"
            );
            assert!(
                provider.last().text().contains(SYSTEM)
                    && view.user.iter().any(|it| it.starts_with("Also the lexer."))
            );
        }
    }
}

#[test]
fn a_result_that_comes_late_keeps_its_call() {
    let (provider, proxy) = pair("context = { max_messages = 1, keep_turns = 1 }");
    provider.replay([Responses.answer("ok")]);
    let call = |id| json!({"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"});
    let output = |id| json!({"type": "function_call_output", "call_id": id, "output": "out"});
    let tail = [call("a"), call("b"), output("a"), call("c"), output("c"), output("b")];
    let mut talk = Talk::new(Responses);
    talk.reads(2).messages.extend(tail.clone());
    proxy.send(talk.request()).expect(200);
    assert_eq!(provider.last().json()["input"].as_array().unwrap()[1..], tail);
}

#[test]
fn an_inline_image_is_not_counted_as_text() {
    let pair = pair("context = { max_input_tokens = 30000, max_tool_result_chars = 6000 }");
    let pixels = "iVBORw0K".repeat(1 << 19);
    for dialect in DIALECTS {
        let mut talk = Talk::new(dialect);
        let key = if dialect == Gemini { "parts" } else { "content" };
        let picture = json!({"role": "user", key: [talk.block("What is this?"), talk.image(&pixels)]});
        talk.reads(5).messages.push(picture);
        talk.reads(5).send(&pair);
        assert!(pair.0.last().body == talk.request().body, "{dialect:?}");
    }
}

#[test]
fn moving_cache_markers_do_not_move_a_step() {
    let pair = pair("context.max_input_tokens = 3000");
    let mut talk = Talk::new(Messages);
    (0..30).for_each(|n| _ = talk.reply("", [read(n, source(n, 900))]));
    let plain = talk.send(&pair);
    for message in &mut talk.messages[1..] {
        message["content"][0]["cache_control"] = json!({"type": "ephemeral"});
    }
    talk.messages[0]["content"] = json!([talk.block(TASK)]);
    let marked = talk.send(&pair);
    assert_eq!((marked.messages.len(), &marked.messages[0]), (plain.messages.len(), &plain.messages[0]));
    assert_eq!(plain.notes().len(), 1);
}

#[test]
fn bad_settings_are_named() {
    for (config, problem) in [
        ("context.max_messages = 0", "context.max_messages: must be at least 1"),
        ("context.on_overflow = 'prun'", "did you mean `prune`?"),
        ("context.instruction_files = ['docs/A.md']", "context.instruction_files: must hold file names"),
        ("workflow.checkpoint = { grace = 1 }", "workflow.checkpoint: missing field `reads`"),
        ("workflow.plan = { reads = 3, phrases = [' '] }", "workflow.plan.phrases: must not hold an empty"),
        ("workflow.read_tools = ['a*b']", "workflow.read_tools: `*` may stand only"),
        ("workflow.timeout = '0s'", "workflow.timeout: must be above zero"),
        ("workflow.webhook = 'hooks/secret'", "workflow.webhook: must be a URL"),
    ] {
        let mut check = Launch::new(config).spawn(&["check", "--config", "steadfast.toml"]);
        assert!(!check.wait_for_exit().success() && check.logs().contains(problem), "{}", check.logs());
    }
}
