use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::prune::{self, Fate, Landmark, SizeLimits, Weight};
use super::review::{Fitting, History, Thinking};
use super::{Settings, tokens};
use crate::dialect::conversation::{self, escaped};
use crate::dialect::{Dialect, Document};
use crate::wire::splice;

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() }
}

/// As Python's `json` writes it.
fn ascii_only(text: &str) -> Vec<u8> {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x80) => vec![byte],
        _ => format!("\\u{unit:04x}").into_bytes(),
    };
    String::from_utf8(escaped::encode(text)).unwrap().encode_utf16().flat_map(escape).collect()
}

/// Keys and values of every dialect, put together with no regard for any of them.
fn odd_message() -> impl Strategy<Value = Value> {
    let one_of = |words: &str| prop::sample::select(words.split(' ').map(String::from).collect::<Vec<_>>());
    let kinds = "user assistant tool system tool_use tool_result thinking function_call function_call_output";
    let word = one_of(&format!("{kinds} read a  {}", "é".repeat(60)));
    let keys = "role type content parts output text id call_id name signature";
    let key = one_of(&format!("{keys} tool_calls functionCall functionResponse response"));
    let leaf = prop_oneof![8 => word.prop_map(Value::from), 1 => Just(Value::Null), 1 => Just(json!(1))];
    let odd = leaf.prop_recursive(3, 24, 5, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            3 => prop::collection::vec((key.clone(), inner), 0..6).prop_map(Value::from_iter),
        ]
    });
    (0..9, odd.clone(), odd).prop_map(|(shape, a, b)| match shape {
        0 => json!({"role": "user", "content": a}),
        1 => json!({"role": "assistant", "content": [a, {"type": "thinking", "signature": "s"}, b]}),
        2 => json!({"role": "tool", "name": "read", "content": a}),
        3 => json!({"role": "user", "content": [{"type": "tool_result", "name": "read", "content": [a, b]}]}),
        4 => json!({"parts": [{"functionResponse": {"name": "read", "response": a, "parts": b}}]}),
        5 => json!({"role": "assistant", "reasoning_details": a, "tool_calls": b}),
        _ => a,
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn characters_are_the_same_however_they_are_escaped(text in r#"[a-u\\"\n\x01é汉🦀]{0,80}"#, skip in 0..90usize) {
        let head: String = text.chars().take(skip).collect();
        for encode in [escaped::encode, ascii_only] {
            let raw = encode(&text);
            prop_assert_eq!((escaped::decode(&raw), escaped::count(&raw)), (text.clone(), text.chars().count()));
            prop_assert_eq!(escaped::offset(&raw, skip), encode(&head).len());
        }
    }

    #[test]
    fn no_bytes_upset_the_readers(unit in prop::collection::vec(prop::sample::select(&b"\\ud83 a\x80\xE4\xF0"[..]), 1..40)) {
        let text = unit.repeat(30);
        prop_assert!(tokens::of_text(&text).tokens <= 2 * text.len());
        prop_assert!(escaped::offset(&text, 100) <= text.len() && !escaped::decode(&text).is_empty());
    }

    #[test]
    fn any_history_is_still_json_once_edited(messages in prop::collection::vec(odd_message(), 0..14), most in 1..9usize) {
        let context = json!({"max_tool_result_chars": most * 9, "max_messages": most, "max_input_tokens": 500, "keep_turns": 2});
        let workflow = json!({"comment_tools": ["read"], "checkpoint": {"reads": 1, "grace": 2}, "loops": "warn", "loop_rounds": 2});
        let settings = Settings { context: serde_json::from_value(context).unwrap(), workflow: serde_json::from_value(workflow).unwrap() };
        let fitting = Fitting { limits: SizeLimits::of(&settings.context), thinking: Thinking::DropStale, is_compaction: false };
        for dialect in Dialect::ALL {
            let body = format!("{:#}", json!({dialect.conversation_field(): messages}));
            let request = Document::scan(dialect, body.into()).unwrap();
            let messages: Vec<_> = conversation::messages(&request).collect();
            let history = History::new(dialect, &request, &messages, &settings);
            for review in [history.review(fitting, 0)].into_iter().chain(history.shrink(fitting).map(|it| it.1)) {
                let edited = splice::rewrite(request.text(), &review.edits);
                prop_assert!(serde_json::from_slice::<Value>(&edited).is_ok(), "{}", String::from_utf8_lossy(&edited));
            }
        }
    }

    #[test]
    fn a_step_is_never_taken_back_and_spares_the_newest_turn_the_user_and_the_latest_plan(
        turns in prop::collection::vec((1..4usize, 0..800usize, 9..99usize, 0..10u8), 2..40),
        messages in prop::option::of(1..30usize),
        limit in 1000..9000usize,
    ) {
        let weigh = |&(messages, results, cleared, kind): &(usize, usize, usize, u8)| Weight {
            messages,
            whole: cleared + results,
            cleared,
            brief: (kind < 2).then_some(cleared / 2),
            lasting: 0,
            landmarks: (kind == 1 || kind == 2).then_some(Landmark::PlanTool).into_iter().collect(),
        };
        let turns: Vec<Weight> = turns.iter().map(weigh).collect();
        let limits = SizeLimits { messages, tokens: Some(limit), keep_turns: 3, is_overflowing: false };
        let mut earlier = prune::replay(&turns[..1], limits);
        for now in 1..turns.len() {
            let pruning = prune::replay(&turns[..=now], limits);
            let fates = &pruning.fates;
            prop_assert!(pruning.last_step == Some(now) || fates.starts_with(&earlier.fates));
            prop_assert!(earlier.fates.iter().zip(fates).all(|(before, after)| *before as u8 <= *after as u8));
            prop_assert!(turns.iter().zip(fates).all(|(turn, fate)| turn.brief.is_none() || *fate != Fate::Dropped));
            let plan = (1..=now).rfind(|turn| !turns[*turn].landmarks.is_empty()).unwrap_or(now);
            prop_assert!(fates[now] == Fate::Whole && matches!(fates[plan], Fate::Whole | Fate::Cleared));
            let size = |(turn, fate): (&Weight, &Fate)| [turn.whole, turn.cleared, turn.cleared / 2, 0][*fate as usize];
            prop_assert_eq!(pruning.tokens, turns.iter().zip(fates).map(size).sum::<usize>());
            let said: usize = turns[..now].iter().filter_map(|turn| turn.brief).sum();
            let must_stay = turns[0].whole + said + turns[plan].cleared + turns[now].whole;
            prop_assert!(pruning.tokens <= limit || must_stay > limit);
            earlier = pruning;
        }
    }
}

#[test]
fn the_estimate_does_not_depend_on_how_a_client_escapes() {
    for line in
        ["代理会重新发送请求，并且只交出完整的回答。\n", "Прокси повторяет запрос, если связь оборвалась.\n"]
    {
        let text = line.repeat(301);
        let [plain, ascii] = [escaped::encode, ascii_only].map(|encode| tokens::of_text(&encode(&text)));
        assert!(plain.tokens.abs_diff(ascii.tokens) < plain.tokens / 8, "{plain:?} {ascii:?}");
        assert!(ascii.characters.abs_diff(text.chars().count()) < ascii.characters / 8, "{ascii:?}");
    }
}
