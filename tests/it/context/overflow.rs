//! Providers that refuse a context: for its length, or for the signatures of its thinking.

use super::talk::*;
use crate::support::*;

const PRUNE: &str = "context.on_overflow = 'prune'";

fn too_long(dialect: Dialect) -> Value {
    match dialect {
        Chat => json!({"error": {"type": "invalid_request_error",
            "message": "Invalid request: Your request exceeded model token limit: 8192"}}),
        Responses => {
            json!({"error": {"code": "context_length_exceeded", "message": "Your input is too big."}})
        }
        Messages => json!({"type": "error", "error": {"type": "invalid_request_error",
            "message": "prompt is too long: 9000 tokens > 8192 maximum"}}),
        Gemini => json!({"error": {"code": 400, "status": "INVALID_ARGUMENT",
            "message": "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."}}),
    }
}

fn fits(dialect: Dialect, bytes: usize) -> impl FnMut(&Received) -> Step + Send {
    move |request| match request.body.len() <= bytes {
        true => dialect.stream("It fits"),
        false => Step::json(400, too_long(dialect)),
    }
}

fn long_talk(dialect: Dialect) -> Talk {
    let mut talk = Talk::new(dialect);
    (0..40).for_each(|n| _ = talk.reply("", [read(n, source(n, 2000))]));
    talk
}

#[test]
fn an_overflow_is_pruned_and_tried_again_unseen() {
    let (provider, proxy) = pair(PRUNE);
    let mut retries = 0;
    for dialect in DIALECTS {
        provider.rescript(fits(dialect, 15_000));
        let talk = long_talk(dialect);
        let reply = proxy.send(talk.stream_request());
        assert_eq!((dialect.read(&reply).whole_text(), reply.attempts()), ("It fits", provider.count()));
        let received = provider.received();
        assert!(received[0].body == talk.stream_request().body);
        assert!(received.is_sorted_by(|a, b| a.body.len() > b.body.len()) && received.len() <= 5);
        let view = View::of(dialect, &provider.last());
        assert!(view.user[0].starts_with(TASK) && view.last_result() == source(39, 2000));
        retries += received.len() - 1;
    }
    expect_actions(&proxy, &[("overflow_retry", retries)]);
    proxy.expect_outcomes("recovered", 4);
}

#[test]
fn an_overflow_told_inside_a_stream_is_pruned_too() {
    let (provider, proxy) = pair(PRUNE);
    let failed = json!({"type": "response.failed", "response": too_long(Responses)});
    provider.replay([
        Step::sse(Responses.opening("a")).then(Responses.event(&failed)),
        Responses.stream("It fits"),
    ]);
    assert_eq!(Responses.read(&proxy.send(long_talk(Responses).stream_request())).whole_text(), "It fits");
    assert!(provider.last().body.len() < long_talk(Responses).stream_request().body.len() / 2);
}

#[test]
fn what_pruning_cannot_cure_gets_the_providers_own_error() {
    let (short, long) = (Talk::new(Chat).reads(1).request(), long_talk(Chat).request());
    let hosted = long.clone().field("tools", json!([{"type": "mcp"}]));
    let other = json!({"error": {"message": "unknown field"}});
    for (config, request, error, attempts) in [
        (PRUNE, &short, too_long(Chat), 1..=1),
        (PRUNE, &long, too_long(Chat), 2..=9),
        (PRUNE, &long, other, 1..=1),
        (PRUNE, &hosted, too_long(Chat), 1..=1),
        ("context.on_overflow = 'prune'\nretry.max_attempts = 2", &long, too_long(Chat), 2..=2),
        ("context.max_input_tokens = 900000", &long, too_long(Chat), 1..=1),
    ] {
        let (provider, proxy) = pair(config);
        provider.replay([Step::json(400, &error)]);
        assert_eq!(proxy.send(request.clone()).expect(400).json(), error);
        assert!(attempts.contains(&provider.count()), "{config}: {}", provider.count());
    }
}

fn is_thinking(block: &Value) -> bool {
    block["type"] == "thinking"
}

/// What Claude would sign after `messages`: all but their thinking.
fn signature(messages: &[Value]) -> String {
    let mut hasher = blake3::Hasher::new();
    for message in messages {
        let content = &message["content"];
        let blocks = content.as_array().map_or(vec![content], |blocks| blocks.iter().collect());
        blocks
            .iter()
            .filter(|block| !is_thinking(block))
            .for_each(|block| _ = hasher.update(block.to_string().as_bytes()));
    }
    hasher.finalize().to_string()
}

fn thinking(messages: &[Value]) -> impl Iterator<Item = (usize, &Value)> {
    messages.iter().map(|message| &message["content"][0]).enumerate().filter(|(_, block)| is_thinking(block))
}

/// Plays 30 turns against a provider that checks each thinking block against the messages before it. Returns how
/// many requests it refused for that, and how many blocks it accepted.
fn think_for_30_turns(config: &str, model: &'static str, room: usize) -> (usize, usize) {
    let (provider, proxy) = pair(config);
    let is_forged = |request: &Received| {
        let messages = View::of(Messages, request).messages;
        thinking(&messages).any(|(index, block)| block["signature"] != signature(&messages[..index]))
    };
    let mut answer = fits(Messages, room);
    provider.rescript(move |request| match is_forged(request) {
        true => Step::error(
            400,
            "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
        ),
        false => answer(request),
    });
    let (mut talk, mut accepted) = (Talk::new(Messages), 0);
    talk.model = model;
    for turn in 0..30 {
        assert_eq!(Messages.read(&proxy.send(talk.stream_request())).whole_text(), "It fits", "turn {turn}");
        let seen = View::of(Messages, &provider.last()).messages;
        accepted += thinking(&seen).count();
        talk.reply("", [read(turn, source(turn, 2000))]);
        let reply = talk.messages.iter_mut().nth_back(1).unwrap();
        let block = json!({"type": "thinking", "thinking": "", "signature": signature(&seen)});
        reply["content"].as_array_mut().unwrap().insert(0, block);
        if turn == 17 {
            talk.reply("Done.", []).user("Now the lexer.");
        }
    }
    (provider.received().iter().filter(|request| is_forged(request)).count(), accepted)
}

#[test]
fn signed_thinking_stays_valid_through_cuts_prompts_and_prune_steps() {
    let config = "context = { max_input_tokens = 6000, max_tool_result_chars = 1500 }
        workflow.checkpoint = { reads = 7, grace = 2 }";
    for model in ["claude-fable-5-1", "an-alias"] {
        let (refused, accepted) = think_for_30_turns(config, model, usize::MAX);
        assert!(refused == 0 && accepted > 30, "{model}: {refused} refused, {accepted} accepted");
    }
}

#[test]
fn thinking_that_is_refused_all_the_same_is_left_out() {
    assert!(think_for_30_turns(PRUNE, "claude-fable-5-1", 20_000).0 > 0);
    assert!(think_for_30_turns("context.max_input_tokens = 6000", "claude-opus-4-6", usize::MAX).0 > 0);
}

#[test]
fn models_that_do_not_tie_thinking_to_the_prefix_get_it_back() {
    let pair = pair("context.max_messages = 7");
    let signed = json!({"type": "thinking", "thinking": "hm", "signature": "s"});
    for (model, kept) in
        [("claude-sonnet-4-5-20250929", 3), ("claude-opus-5", 3), ("kimi-k3", 3), ("claude-opus-5-5", 0)]
    {
        let mut talk = Talk::new(Messages);
        talk.reads(5).model = model;
        for reply in talk.messages.iter_mut().filter(|message| message["role"] == "assistant") {
            reply["content"].as_array_mut().unwrap().insert(0, signed.clone());
        }
        assert_eq!(thinking(&talk.send(&pair).messages).count(), kept, "{model}");
    }
    for (model, details) in [("anthropic/claude-fable-5.1", json!([])), ("google/gemini-3", json!([signed]))]
    {
        let mut talk = Talk::new(Chat);
        talk.reads(5).messages.iter_mut().nth_back(1).unwrap()["reasoning_details"] = json!([signed]);
        pair.0.replay([Chat.answer("ok")]);
        pair.1.send(talk.request().field("model", model)).expect(200);
        assert_eq!(
            View::of(Chat, &pair.0.last()).messages.iter().nth_back(1).unwrap()["reasoning_details"],
            details
        );
    }
}
