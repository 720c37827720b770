//! What pruning spares, and the instruction files in agents' own prompts.

use super::talk::*;
use crate::support::*;

const CLEARED: &str = "[steadfast removed this old result";

fn long_reads(talk: &mut Talk, count: usize) -> &mut Talk {
    (0..count).for_each(|n| _ = talk.reply(&format!("Thought {n}."), [read(n, source(n, 3000))]));
    talk
}

#[test]
fn all_that_the_user_has_said_stays_and_later_system_messages_too() {
    for config in ["context.max_messages = 7", "context.max_input_tokens = 4000"] {
        let pair = pair(config);
        for dialect in DIALECTS {
            let mut talk = Talk::new(dialect);
            talk.reply("Hello.", []).user("The real task.");
            long_reads(&mut talk, 2).user("Mind the tabs.");
            if dialect != Gemini {
                talk.messages.push(json!({"role": "system", "content": "Never push."}));
            }
            let answer = format!("Main, please. {}", "Really. ".repeat(20));
            talk.reply("", [Use { tool: "AskUserQuestion", ..read("branch?", &*answer) }]);
            talk.reply(&format!("An essay. {}", "More. ".repeat(900)), []).user("Shorter.");
            talk.reply("Shall I add tests?", []).user("Yes, go on.");
            let view = long_reads(&mut talk, 60).send(&pair);
            let said = [TASK, "The real task.", "Mind the tabs.", "Shorter.", "Yes, go on."];
            let heard = view.user.iter().filter_map(|text| text.split("[steadfast]").next()).map(str::trim);
            assert_eq!(heard.filter(|text| !text.is_empty()).collect::<Vec<_>>(), said);
            assert!(view.results[0].starts_with(CLEARED) && view.results[1] == answer, "{view:?}");
            let body = pair.0.last().text();
            assert!(body.contains("Shall I add tests?") && body.contains("An essay.") && body.len() < 20_000);
            assert_eq!(body.contains("Never push."), dialect != Gemini);
            assert!(view.notes()[0].contains("since the user's last message"));
        }
    }
}

#[test]
fn a_long_chat_is_not_pruned_on_every_turn_for_the_users_messages_that_must_stay() {
    let pair = pair("context.max_messages = 7");
    let mut talk = Talk::new(Chat);
    for n in 0..12 {
        talk.reply("Yes.", []).user(&format!("Question {n}?")).send(&pair);
        assert!(pair.0.last().body == talk.request().body);
    }
    expect_actions(&pair.1, &[("prune", 0)]);
}

#[test]
fn the_latest_checkpoint_and_plan_stay() {
    let pair = pair("context.max_messages = 7");
    for dialect in DIALECTS {
        let mut talk = Talk::new(dialect);
        let todo = |item| Use { tool: "todowrite", arguments: json!({"todos": [item]}), result: "ok".into() };
        for (text, tool_use) in [
            ("Checkpoint: the lexer drops spans.", read("a", source(0, 900))),
            ("Implementation plan: the first idea.", todo("an old item")),
            ("## Revised plan\nThe second idea.", run("ls", "out")),
            ("## Revised plan\nThe third idea.", run("ls", "out")),
            ("As my implementation plan says, I'll modify a.rs.", run("ls", "out")),
            ("", todo("a new item")),
        ] {
            talk.reply(text, [tool_use]);
        }
        let view = talk.reads(5).reply("Done?", []).user("Go on.").reads(9).send(&pair);
        let body = pair.0.last().text();
        let stays = ["drops spans", "first idea", "third idea", "a new item", "second idea", "I'll modify"];
        assert_eq!(stays.map(|words| body.contains(words)), [true, true, true, true, false, false]);
        assert!(view.results[0].starts_with(CLEARED), "{view:?}");
    }
}

#[test]
fn old_results_go_before_what_the_model_said_and_did() {
    let pair = pair("context.max_input_tokens = 10000");
    for dialect in DIALECTS {
        let view = long_reads(&mut Talk::new(dialect), 9).send(&pair);
        assert!(
            view.replies() == 9 && view.notes().is_empty() && pair.0.last().text().contains("Thought 0.")
        );
        assert!(view.results[0].starts_with(CLEARED) && view.last_result() == source(8, 3000));
    }
}

#[test]
fn a_request_to_compact_is_pruned_only_if_the_provider_refuses_it() {
    let pair = pair("context = { max_messages = 7, max_input_tokens = 4000 }\nworkflow.max_iterations = 5");
    for (dialect, words) in [
        (
            Messages,
            "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools.\n\nYour task is to create a summary",
        ),
        (Responses, "You are performing a CONTEXT CHECKPOINT COMPACTION. Create a handoff summary"),
        (Chat, "You are about to run out of context. Create a handoff summary"),
        (Gemini, "First, reason in your scratchpad. Then, generate the <state_snapshot>."),
    ] {
        let mut talk = Talk::new(dialect);
        long_reads(&mut talk, 20).user(words).send(&pair);
        assert!(pair.0.last().body == talk.request().body, "{dialect:?}");

        pair.0.replay([
            Step::error(400, "prompt is too long: 9000 tokens > 8192 maximum"),
            dialect.answer("ok"),
        ]);
        pair.1.send(talk.request()).expect(200);
        let view = View::of(dialect, &pair.0.last());
        assert!(view.replies() == 20 && view.results[0].starts_with(CLEARED) && view.user[1] == words);
    }
    expect_actions(&pair.1, &[("prune", 0), ("over_limit", 0), ("overflow_retry", 4)]);
}

#[test]
fn the_summary_of_a_compacted_history_stays_whole() {
    let pair = pair("context.max_messages = 7");
    let summary = source(1, 4000);
    let mut talk = Talk::new(Chat);
    talk.reply(&summary, []).user("Continue.").reply("Done.", []).user("More.").reads(9).send(&pair);
    assert_eq!(pair.0.last().json()["messages"][2]["content"], summary);

    let mut talk = Talk::new(Responses);
    talk.messages.push(json!({"type": "compaction", "encrypted_content": "SUMMARY"}));
    pair.0.replay([Responses.answer("ok")]);
    pair.1.send(talk.reads(9).request()).expect(200);
    assert!(pair.0.last().text().contains("SUMMARY") && !pair.0.last().text().contains("content 2"));
}

#[test]
fn instruction_files_in_an_agents_own_prompt_are_cut_each_by_itself() {
    let pair = pair("context = { max_instruction_file_chars = 300, max_input_tokens = 3000 }");
    let file = format!("HEAD\n\n# 规则\n{}TAIL", "Contents of a rule:\n\nbe \"kind\".\n".repeat(900));
    let claude = "<system-reminder>\nShown below.\n\nContents of /u/.claude/CLAUDE.md (user's own):\n\n@\n\n\
                  Contents of C:\\my repo (old)\\claude.md:\n\n@\n</system-reminder>";
    let codex = "# AGENTS.md instructions for /repo\n\n<INSTRUCTIONS>\n@\n\n--- project-doc ---\n\n@\n</INSTRUCTIONS>";
    let opencode = "You are.\nInstructions from: /u/AGENTS.md\n@\nInstructions from: /repo/AGENTS.md\n@\n\
                    Skills provide specialized instructions and workflows.";
    for (dialect, field, form) in [
        (Messages, "user", claude),
        (Responses, "user", codex),
        (Chat, "system", opencode),
        (Responses, "instructions", opencode),
        (Gemini, "user", claude),
    ] {
        let (mut talk, text) = (Talk::new(dialect), form.replace('@', &file));
        match field {
            "user" => _ = talk.user(&text),
            "system" => talk.messages[0]["content"] = text.clone().into(),
            _ => {}
        }
        let request = talk.reads(6).request();
        pair.0.replay([dialect.answer("ok")]);
        pair.1.send(if field == "instructions" { request.field(field, text) } else { request }).expect(200);
        let body = pair.0.last().text();
        assert_eq!(["HEAD", "[steadfast cut", "TAIL"].map(|it| body.matches(it).count()), [2; 3], "{body}");
        let own_words = form.split('@').map(|words| json!(words).to_string());
        assert!(own_words.into_iter().all(|words| body.contains(words.trim_matches('"'))), "{body}");
    }
    expect_actions(&pair.1, &[("truncate", 10), ("over_limit", 0), ("prune", 0)]);

    let mut typed = Talk::new(Chat);
    typed.user(&format!("Review this. Contents of /repo/AGENTS.md:\n\n{file}")).send(&pair);
    assert!(pair.0.last().body == typed.request().body);
}

#[test]
fn a_large_history_is_pruned_like_a_small_one() {
    let pair = pair(PRESET);
    let mut talk = Talk::new(Messages);
    for n in 0..20 {
        talk.reply("", [read(n, source(n, 60_000))]).user("Go on.");
    }
    let view = talk.send(&pair);
    assert!(
        view.user.len() == 21 && view.results[0].starts_with(CLEARED) && view.last_result().len() == 6000
    );
}
