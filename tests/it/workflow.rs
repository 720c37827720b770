//! Budgets, limits and loop guards.

mod agents;

use crate::context::talk::*;
use crate::support::*;

const BUDGETS: &str =
    "workflow = { checkpoint = { reads = 7, grace = 2 }, plan = { reads = 12, grace = 1 } }";

/// A letter for each result: `.` untouched, `w`arning, `f`inal warning, `x` replaced by an error.
fn marks(view: &View) -> String {
    let mark = |result: &String| match result.split_once("[steadfast] ") {
        None => '.',
        Some(("", error)) if error.starts_with("Error") && error.contains("To read again, post") => 'x',
        Some((kept, remark)) if !kept.is_empty() && remark.starts_with("Warning") => 'w',
        Some((kept, remark)) if !kept.is_empty() && remark.starts_with("Final warning") => 'f',
        _ => panic!("{result}"),
    };
    view.results.iter().map(mark).collect()
}

#[track_caller]
fn expect_runs(proxy: &Proxy, [completed, timed_out, stopped]: [usize; 3]) {
    for (outcome, count) in [("completed", completed), ("timed_out", timed_out), ("stopped", stopped)] {
        proxy.expect_metric("steadfast_workflow_duration_seconds_count", &[("outcome", outcome)], count);
    }
}

fn latest_run(proxy: &Proxy) -> Value {
    proxy.get("/steadfast/status").json()["sessions"][0]["run"].take()
}

#[test]
fn reads_past_a_budget_are_warned_of_then_blocked_and_every_edit_stays_in_place() {
    let pair = pair(BUDGETS);
    for dialect in DIALECTS {
        let mut talk = Talk::new(dialect);
        let mut earlier = talk.send(&pair);
        for read in 1..=16 {
            let text = match read {
                12 => "Checkpoint: the lexer is sound.",
                16 => "I will modify the parser.",
                _ => "",
            };
            let view = talk.reply(text, [self::read(read, "text")]).send(&pair);
            assert!(view.extends(&earlier), "{dialect:?} at read {read}");
            assert_eq!(view.notes().len(), usize::from(read >= 7) + usize::from(read >= 12));
            earlier = view;
        }
        assert_eq!(marks(&earlier), ".......wfxx.fxx.", "{dialect:?}");
        assert!(
            earlier.notes()[0].contains("post a checkpoint") && earlier.notes()[1].contains("post a plan")
        );

        let view = talk.reply("Done.", []).user("Now the lexer.").reads(8).send(&pair);
        assert!(view.extends(&earlier) && view.notes().len() == 3);
        assert_eq!(&marks(&view)[16..], ".......w");
    }
    let counts = [("checkpoint_asked", 2), ("plan_asked", 1), ("read_warned", 4), ("read_blocked", 4)];
    expect_actions(&pair.1, &counts.map(|(action, count)| (action, count * 4)));
    expect_actions(&pair.1, &[("checkpoint_posted", 4), ("plan_posted", 4)]);
}

#[test]
fn a_prompt_waits_for_the_last_of_parallel_results_and_only_reads_count() {
    let pair = pair(&format!("{BUDGETS}\ncontext.max_tool_result_chars = 200"));
    for dialect in DIALECTS {
        let mut talk = Talk::new(dialect);
        let long = |n| read(n, source(n, 900));
        let by_mcp = Use { tool: "mcp__fs__Read_File", ..read("e", "text") };
        talk.reads(5)
            .reply("", [long(1), long(2), run("ls", "out"), long(3), by_mcp, long(4), run("pwd", "out")]);
        let view = talk.send(&pair);
        assert_eq!(marks(&view), "........wff.");
        assert!(view.results[8].contains("[steadfast cut") && view.notes().len() == 1);
        assert!(view.messages.last().unwrap().to_string().contains("You have used 10 reads"));
        assert_eq!(marks(&talk.reads(1).send(&pair)), "........wff.x");
        assert_eq!(pair.0.last().text().contains(r#""is_error":true"#), dialect == Messages);
    }
}

#[test]
fn nothing_is_withheld_before_the_model_has_seen_the_prompt_which_states_the_grace() {
    let pair = pair(BUDGETS);
    for dialect in DIALECTS {
        let mut talk = Talk::new(dialect);
        let view = talk.reply("", (0..12).map(|n| read(n, "text"))).send(&pair);
        assert_eq!(marks(&view), ".......wffff");
        assert!(view.notes()[0].contains("Until you do, further reads are blocked"));
        assert!(marks(&talk.reads(1).send(&pair)).ends_with("ffx"));
        let view = Talk::new(dialect).reads(7).send(&pair);
        assert!(view.notes()[0].contains("a grace of 2 reads"), "{view:?}");
    }
}

#[test]
fn plain_reads_through_a_shell_count_and_other_commands_do_not() {
    let (counting, blind) =
        (pair(BUDGETS), pair(&BUDGETS.replace("{ checkpoint", "{ shell_reads = false, checkpoint")));
    for dialect in DIALECTS {
        let mut talk = Talk::new(dialect);
        for n in 0..10 {
            talk.reply("", [run(format!("sed -n '1,{n}p' a.rs"), "text"), run("cat a.rs > b.rs", "ok")]);
        }
        assert_eq!(marks(&talk.send(&counting)), format!("{}w.f.x.", ".".repeat(14)));
        assert_eq!(marks(&talk.send(&blind)), ".".repeat(20));
    }
}

#[test]
fn a_loop_is_found_though_each_result_has_its_own_id_and_timing() {
    let [warn, block] = ["warn", "block"].map(|it| pair(&format!("workflow.loops = '{it}'")));
    for dialect in DIALECTS {
        let (mut looping, mut polling) = (Talk::new(dialect), Talk::new(dialect));
        for n in 1..=3 {
            let head = format!(
                "Chunk ID: c383d{n}\nWall time: 0.00{n} seconds\nProcess exited with code 1\nOutput:"
            );
            looping.reply("", [run("make", format!("{head}\nno rule"))]);
            polling.reply("", [run("status", format!("{head}\n{n} of 9 done"))]);
        }
        assert_eq!([marks(&looping.send(&warn)), marks(&polling.send(&warn))], ["..w", "..."]);
        assert!(looping.refused(&block).contains("because it is in a loop"));
        polling.send(&block);
    }
}

#[test]
fn progress_states_the_limits_and_is_posted_for_the_user() {
    let pair = pair(&PRESET.replace("\"60s\"", "\"50ms\""));
    Talk::new(Chat).reads(7).reply("Checkpoint: fine.", [read("a", "text")]).send(&pair);
    let line = pair.1.expect_log("progress: investigating, iteration 9/20, elapsed ");
    assert!(line.contains("/5m, reads 8/12"), "{line}");
    wait_until("the notice is posted", || pair.1.get("/steadfast/status").text().contains("reads 8/12"));
}

#[test]
fn a_result_with_no_text_is_warned_of_and_blocked_like_any_other() {
    let pair = pair("workflow.checkpoint = { reads = 1, grace = 1 }");
    for dialect in DIALECTS {
        let mut talk = Talk::new(dialect);
        let picture = if dialect == Gemini { json!({"size": 1}) } else { json!([talk.image("PIXELS")]) };
        let view =
            talk.reads(1).reply("", [read("a.png", picture.clone()), read("b.png", picture)]).send(&pair);
        assert!(
            view.results[1].contains("Final warning") && view.results[2].starts_with("[steadfast] Error")
        );
        assert_eq!(pair.0.last().text().matches("PIXELS").count(), usize::from(dialect != Gemini));
    }
}

#[test]
fn a_checkpoint_is_known_in_the_models_text_or_comments_and_nowhere_else() {
    let pair = pair("workflow.checkpoint = { reads = 7, grace = 2, phrases = ['Zwischenstand'] }");
    let using =
        |tool, text: &str| Use { tool, arguments: json!({"issue": 1, "body": text}), result: "ok".into() };
    for dialect in DIALECTS {
        let is_taken = |after_reads, text, uses: Vec<Use>| {
            let mut talk = Talk::new(dialect);
            talk.reads(after_reads).reply(text, uses.into_iter().chain([run("ls", "out")]));
            marks(&talk.reads(8 - after_reads).send(&pair)).ends_with('.')
        };
        assert!(is_taken(2, "Key findings so far", vec![]));
        assert!(is_taken(2, "Mein ZWISCHENSTAND", vec![]));
        assert!(is_taken(7, "", vec![using("linear_createComment", "Done\nPhase 1")]));
        assert!(is_taken(7, "I examined the lexer", vec![]));
        assert!(!is_taken(2, "I examined the lexer", vec![]));
        assert!(!is_taken(7, "", vec![using("write_file", "checkpoint"), run("grep", "checkpoint")]));
    }
}

#[test]
fn an_agents_own_notes_do_not_restart_the_count() {
    let mut talk = Talk::new(Messages);
    talk.reads(4).user("<system-reminder>Mind the todo list.</system-reminder>").reads(4);
    assert_eq!(marks(&talk.send(&pair(BUDGETS))), ".......w");
}

#[test]
fn a_stored_history_has_its_results_cut_and_no_run_counted() {
    let (provider, proxy) = pair(PRESET);
    provider.replay([Responses.answer("ok")]);
    let output = json!([{"type": "function_call_output", "call_id": "a", "output": source(0, 9000)}]);
    let request = Responses.ask("").field("previous_response_id", "resp_1");
    proxy.send(request.clone().field("input", output)).expect(200);
    assert_eq!(provider.last().json()["input"][0]["output"].as_str().unwrap().len(), 6000);
    assert!(latest_run(&proxy).is_null());
    proxy.send(request.field("input", "stop")).expect(400);
}

#[test]
fn a_loop_is_observed_warned_of_or_blocked() {
    let [observe, warn, block] =
        ["observe", "warn", "block"].map(|it| pair(&format!("workflow.loops = '{it}'")));
    for dialect in DIALECTS {
        for cycle in [&["make"][..], &["make", "ls"]] {
            let mut talk = Talk::new(dialect);
            let go_round =
                |talk: &mut Talk| cycle.iter().for_each(|it| _ = talk.reply("", [run(it, "same")]));
            (0..2).for_each(|_| go_round(&mut talk));
            assert!(!marks(&talk.send(&warn)).contains('w'));
            talk.send(&block);

            go_round(&mut talk);
            talk.send(&observe);
            assert!(observe.0.last().body == talk.request().body);
            let warned = talk.send(&warn);
            assert!(warned.last_result().starts_with("same\n\n[steadfast] Warning: you are in a loop"));
            assert!(talk.refused(&block).contains("because it is in a loop"));

            talk.user("Try something else.").reads(1).send(&block);
            assert!(talk.send(&warn).extends(&warned));
        }
        let mut polling = Talk::new(dialect);
        (0..9).for_each(|n| _ = polling.reply("", [run("status", format!("{n}0%"))]));
        polling.send(&block);
    }
    expect_actions(&warn.1, &[("loop_warned", 8)]);
    expect_actions(&block.1, &[("loop_blocked", 8)]);
}

#[test]
fn the_iteration_limit_ends_the_run_until_the_user_speaks() {
    let pair = pair("workflow.max_iterations = 4");
    for dialect in DIALECTS {
        let mut talk = Talk::new(dialect);
        talk.reads(2).reply("Checkpoint: fine.", [run("ls", "out")]).send(&pair);
        let error = talk.reads(1).refused(&pair);
        let facts = "iteration limit of 4. Iterations: 4. Reads: 3. Checkpoint: posted. Plan: not posted. Next steps:";
        assert!(error.contains(facts), "{error}");
        assert_eq!(talk.refused(&pair), error);
        talk.user("Go on.").send(&pair);
    }
    expect_actions(&pair.1, &[("iteration_limit", 4)]);
    pair.1.expect_metric("steadfast_workflow_duration_seconds_count", &[("outcome", "stopped")], 4);
}

#[test]
fn the_time_limit_ends_a_call_that_waits_or_streams() {
    let (provider, proxy) =
        pair("workflow.timeout = '3s'\nretry.max_attempts = 100000\nbreaker.failures = 100000");
    provider.rescript(|request| {
        match DIALECTS.into_iter().find(|it| request.header("x-dialect") == Some(&format!("{it:?}"))) {
            Some(dialect) => Step::sse(dialect.split("Half of it", "Half").0).then_stall(),
            None if request.header("x-dialect").is_some() => {
                Step::error(503, "busy").header("retry-after", 100)
            }
            None => Step::stall(),
        }
    });
    let talk = |dialect, session: &str| {
        Talk::new(dialect).reads(2).stream_request().header("x-steadfast-session", session)
    };
    let streams = DIALECTS.map(|it| talk(it, &format!("{it:?}")).header("x-dialect", format!("{it:?}")));
    let waits = [talk(Chat, "silent"), talk(Chat, "backing off").header("x-dialect", "none")];
    let replies = proxy.send_all(streams.into_iter().chain(waits));
    let facts =
        "time limit of 3s. Iterations: 3. Reads: 2. Checkpoint: not posted. Plan: not posted. Next steps:";
    for (dialect, reply) in DIALECTS.into_iter().zip(&replies) {
        assert_eq!(dialect.read(reply).failed_text(), "Half");
        assert!(reply.text().contains(facts) && !reply.text().contains("server_error"), "{reply:?}");
    }
    assert!(
        replies[4..].iter().all(|reply| reply.status == 400 && Chat.error_message(reply).contains(facts))
    );
    wait_until("the provider's connections close", || provider.hangups() == 5);
    expect_runs(&proxy, [0, 6, 0]);
}

#[test]
fn the_time_limit_runs_between_calls_and_starts_again_with_the_user() {
    let pair = pair("workflow.timeout = '2s'");
    let mut talk = Talk::new(Chat);
    let start = talk.clone();
    talk.send(&pair);
    pair.1.expect_log("run timed_out");
    assert!(talk.reads(1).refused(&pair).contains("Iterations: 1. Reads: 1."));
    expect_runs(&pair.1, [0, 1, 0]);
    start.send(&pair);
    pair.1.expect_metric("steadfast_workflow_duration_seconds_count", &[("outcome", "timed_out")], 2);
    talk.user("Go on.").send(&pair);
}

#[test]
fn an_answer_with_no_tool_call_completes_the_run() {
    let (provider, proxy) = pair("workflow.max_iterations = 9");
    let mut completed = 0;
    for (dialect, is_stream) in DIALECTS.into_iter().flat_map(|dialect| [(dialect, false), (dialect, true)]) {
        let mut talk = Talk::new(dialect);
        for answer in
            [Answer::from("").tool("bash", "{}"), r#"No "tool_use", "call_id" or "functionCall""#.into()]
        {
            completed += usize::from(answer.tools.is_empty());
            provider.replay([if is_stream { dialect.stream(answer) } else { dialect.answer(answer) }]);
            proxy.send(if is_stream { talk.stream_request() } else { talk.request() }).expect(200);
            proxy.expect_metric("steadfast_in_flight_requests", MAIN, 0);
            expect_runs(&proxy, [completed, 0, 0]);
            talk.reads(1);
        }
    }
}

#[test]
fn progress_goes_by_the_clock_to_the_log_the_status_and_the_webhook() {
    let hook = Provider::play([Step::error(500, "down"), Step::json(200, "{}")]);
    let pair =
        pair(&format!("workflow = {{ progress_every = '50ms', webhook = '{}/secret-path' }}", hook.url()));
    let mut talk = Talk::new(Chat);
    talk.reads(2).reply("Checkpoint: a private finding", [run("ls", "out")]).send(&pair);
    hook.wait_for(3);
    let (posted, proxy) = (hook.last(), &pair.1);
    let facts =
        json!({"phase": "investigating", "iteration": 4, "reads": 2, "checkpoint": true, "plan": false});
    for (key, value) in facts.as_object().unwrap() {
        assert_eq!([&posted.json()[key], &latest_run(proxy)[key]], [value; 2], "{key}");
    }
    assert!(posted.json()["event"] == "progress" && posted.json()["elapsed_ms"].as_u64() >= Some(100));
    assert_eq!((&*posted.target, posted.header("authorization")), ("/secret-path", None));
    assert!(proxy.expect_log("progress: investigating, iteration 4, elapsed ").contains("reads 2"));
    proxy.expect_log("the webhook failed: status 500");

    pair.0.replay([Chat.answer("All done.")]);
    proxy.send(talk.reads(1).request()).expect(200);
    wait_until("the end is posted", || hook.received().iter().any(|it| it.json()["event"] == "completed"));
    let reports = || proxy.metric("steadfast_guard_actions_total", &[("action", "progress")]);
    std::thread::sleep(ms(100));
    let at_the_end = reports();
    std::thread::sleep(ms(200));
    assert_eq!(reports(), at_the_end);

    let mut check = Launch::new("workflow.webhook = 'https://me:secret@hooks.example/secret'").spawn(&[
        "check",
        "--config",
        "steadfast.toml",
    ]);
    assert!(check.wait_for_exit().success() && check.stdout().contains("https://hooks.example"));
    assert!(
        ![proxy.logs(), check.stdout(), posted.text()]
            .iter()
            .any(|it| it.contains("secret") || it.contains("private"))
    );
}

#[test]
fn a_message_of_just_stop_or_cancel_halts_the_run() {
    let (guarded, unguarded) = (pair("workflow.max_iterations = 20"), pair("context.max_messages = 99"));
    for (dialect, word) in DIALECTS.into_iter().zip(["stop", " Cancel\n", "STOP!", "Stop."]) {
        let mut talk = Talk::new(dialect);
        talk.reads(1);
        guarded.0.replay([Step::stall()]);
        let running = guarded.1.open(talk.request());
        guarded.0.wait_for(1);
        assert!(talk.user(word).refused(&guarded).contains("its user said to stop"));
        running.finish().expect(400);
        talk.send(&unguarded);
        talk.user("Stop using tabs.").send(&guarded);
        talk.reply("", [run("echo", "stop")]).send(&guarded);
    }
    expect_actions(&guarded.1, &[("user_stop", 4)]);
    expect_runs(&guarded.1, [0, 0, 4]);
}

#[test]
fn a_user_turn_that_the_agent_wrote_does_not_start_a_new_run() {
    let pair = pair("workflow.max_iterations = 3");
    let prompts = [
        "Your response above was cut off mid-stream. Resume.",
        "Output token limit hit. Resume.",
        "[Your previous response had no visible output.]",
        "Stop hook feedback:\nThe tests fail.",
        "<subagent_notification>done</subagent_notification>",
        "Continue working toward the active goal.",
    ];
    for dialect in DIALECTS {
        for prompt in prompts {
            let mut talk = Talk::new(dialect);
            talk.reads(2).reply("The parser", []).user(prompt);
            assert!(talk.refused(&pair).contains("iteration limit"), "{dialect:?} {prompt}");
            talk.user(&format!("Why did it say: {prompt}")).send(&pair);
        }
    }
    let mut talk = Talk::new(Chat);
    let content = [talk.block("Attached media from tool result:"), talk.image("AAAA")];
    talk.reads(3).messages.push(json!({"role": "user", "content": content}));
    assert!(talk.refused(&pair).contains("iteration limit"));
}

#[test]
fn only_a_successful_finish_completes_a_run() {
    let (provider, proxy) = pair("workflow.timeout = '1h'");
    for dialect in DIALECTS {
        for is_stream in [false, true] {
            for (reason, outcome) in [(Some("max_tokens"), Value::Null), (None, json!("completed"))] {
                let talk = Talk::new(dialect);
                provider.replay([crate::effects::build_response(dialect, "Done.", reason, is_stream)]);
                proxy.send(if is_stream { talk.stream_request() } else { talk.request() }).expect(200);
                wait_until("the run has its outcome", || latest_run(&proxy)["outcome"] == outcome);
            }
        }
    }
    expect_runs(&proxy, [8, 0, 0]);
}

/// Appends a call of Codex's `exec` tool that runs `command`, and its result.
fn push_script(talk: &mut Talk, command: &str) {
    let index = talk.messages.len();
    let script = format!("const r = await tools.exec_command({{cmd: {command:?}}});\ntext(r);");
    let result =
        format!(r#"{{"chunk_id":"a{index}","wall_time_seconds":0.{index},"exit_code":1,"output":"x"}}"#);
    let output =
        [talk.block(&format!("Script completed\nWall time 0.{index} seconds\n")), talk.block(&result)];
    let id = format!("call-{index}");
    talk.messages.extend([
        json!({"type": "custom_tool_call", "call_id": id, "name": "exec", "input": script}),
        json!({"type": "custom_tool_call_output", "call_id": id, "output": output}),
    ]);
}

#[test]
fn commands_in_a_codex_script_count_as_reads_and_as_loops() {
    let pair = pair("workflow = { checkpoint = { reads = 2 }, loops = 'block' }");
    let (provider, proxy) = &pair;
    let mut talk = Talk::new(Responses);
    provider.replay([Responses.answer(Answer::from("").tool("wait", "{}"))]);
    for (command, is_prompted) in [("cat a.rs", false), ("make", false), ("sed -n 1,9p b.rs", true)] {
        push_script(&mut talk, command);
        proxy.send(talk.request()).expect(200);
        assert_eq!(provider.last().text().contains("post a checkpoint"), is_prompted, "{command}");
    }
    (0..3).for_each(|_| push_script(&mut talk, "make"));
    assert!(talk.refused(&pair).contains("loop"));
}
