//! Seeded fuzzing of the scanner, the splice and the framer. `PROPTEST_CASES` and
//! `PROPTEST_RNG_SEED` make a longer or another run.

use bytes::Bytes;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::json::{Cursor, Json};
use super::splice::{self, Edit};
use super::sse::{self, Framer};

pub fn config() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(8484) } else { config.rng_seed };
    ProptestConfig { rng_seed, ..config }
}

/// Long enough to span the scanner's blocks, and rich in what could end a string early.
pub fn text() -> impl Strategy<Value = String> {
    let pieces = ["\\", "\"", "\\\\\"", "\n", "a", "模型", "}],", "sixteen letters."];
    vec(select(pieces.to_vec()), 0..40).prop_map(|pieces| pieces.concat())
}

/// Keys and words that the dialects act on, so that random values reach their branches.
pub const WORDS: [&str; 24] = [
    "choices",
    "delta",
    "content",
    "finish_reason",
    "index",
    "usage",
    "error",
    "type",
    "tool_calls",
    "id",
    "response",
    "item",
    "message",
    "content_block",
    "text",
    "stop_reason",
    "candidates",
    "parts",
    "finishReason",
    "messages",
    "content_block_stop",
    "response.completed",
    "input_tokens",
    "code",
];

pub fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        select(vec![json!(null), json!(true), json!(false), json!(0), json!(-1.5e30), json!(u64::MAX)]),
        select(WORDS.to_vec()).prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 40, 5, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(select(WORDS.to_vec()), inner, 0..5).prop_map(|members| json!(members)),
        ]
    })
}

pub fn encoded() -> impl Strategy<Value = (Value, Vec<u8>)> {
    (value(), any::<bool>()).prop_map(|(value, is_pretty)| {
        let text = if is_pretty { format!(" {value:#}\r\n") } else { value.to_string() };
        (value, text.into_bytes())
    })
}

fn rebuilt(json: Json) -> Value {
    if json.is_object() {
        json.members().map(|(key, value)| (String::from_utf8_lossy(key), rebuilt(value))).collect()
    } else if json.is_array() {
        json.items().map(rebuilt).collect()
    } else {
        json.text().map_or_else(|| serde_json::from_slice(json.raw()).unwrap(), Value::from)
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_scanner_finds_what_serde_finds((value, text) in encoded()) {
        prop_assert_eq!(rebuilt(Json::parse(&text).unwrap()), value);
        let followed = [&text[..], br#",{"a":["]}"]}]}"#].concat();
        let (whole, mut children) = (Json::parse(&text).unwrap(), Vec::new());
        prop_assert_eq!(Cursor::new(&followed).skim(|child| children.push(child)), Ok(whole));
        let inner = whole.items().chain(whole.members().map(|(_, value)| value));
        prop_assert_eq!(children, inner.filter(|value| value.is_array() || value.is_object()).collect::<Vec<_>>());
    }

    #[test]
    fn no_beginning_of_an_object_passes_for_whole(value in value(), cut: Index) {
        let text = json!({"choices": value}).to_string().into_bytes();
        let beginning = &text[..cut.index(text.len())];
        prop_assert!(Json::parse(beginning).is_err() && Cursor::new(beginning).skim(drop).is_err());
    }

    #[test]
    fn edits_in_any_order_give_the_same_text(
        parts in vec((vec(any::<u8>(), 1..9), vec(any::<u8>(), 0..9), vec(any::<u8>(), 0..9)), 0..8),
        turn: Index,
    ) {
        let (mut text, mut expected, mut edits) = (Vec::new(), Vec::new(), Vec::new());
        for (kept, old, new) in parts {
            text.extend([&kept[..], &old].concat());
            expected.extend([&kept[..], &new].concat());
            edits.push(Edit { range: text.len() - old.len()..text.len(), with: new.into() });
        }
        let by = turn.index(edits.len() + 1);
        edits.rotate_left(by);
        prop_assert_eq!(splice::rewrite(&text, &edits), expected);
    }

    #[test]
    fn any_split_of_a_stream_gives_the_same_events(
        datas in vec(text(), 1..8),
        line_end in select(vec!["\n", "\r\n", "\r"]),
        space in select(vec!["", " "]),
        sizes in vec(1..40usize, 1..8),
    ) {
        let encode = |data: &String| {
            let lines: String = data.split('\n').map(|line| format!("data:{space}{line}\n")).collect();
            format!(": note\nevent:{space}name\n{lines}\n").replace('\n', line_end)
        };
        let stream: String = datas.iter().map(encode).collect();
        let (mut rest, mut framer, mut read, mut passed) = (Bytes::from(stream.clone()), Framer::default(), Vec::new(), Vec::new());
        for size in sizes.into_iter().cycle() {
            for event in sse::events(&framer.push(rest.split_to(size.min(rest.len())))) {
                prop_assert_eq!(event.name, b"name");
                read.push(String::from_utf8(event.data.into()).unwrap());
                passed.extend_from_slice(event.raw);
            }
            if rest.is_empty() {
                break;
            }
        }
        prop_assert_eq!((read, passed), (datas, stream.into_bytes()));
    }

    #[test]
    fn the_framer_loses_no_byte_of_anything(chunks in vec(vec(select(b"\r\n\r\nd: \xef\xbb\xbf".to_vec()), 0..12), 0..12)) {
        let (mut framer, mut passed) = (Framer::default(), Vec::new());
        for chunk in &chunks {
            sse::events(&framer.push(chunk.clone().into())).for_each(|event| passed.extend_from_slice(event.raw));
        }
        passed.extend(framer.take_partial());
        prop_assert_eq!(passed, chunks.concat());
    }
}

#[test]
fn lone_surrogates_are_scanned_and_deep_nesting_is_refused() {
    assert_eq!(Json::parse(br#"{"a":"\ud83d","b":2}"#).unwrap().get("b").number(), Some(2));
    for (depth, is_read) in [(256, true), (257, false), (100_000, false)] {
        let text = ["[".repeat(depth), "0".into(), "]".repeat(depth)].concat();
        assert_eq!(Json::parse(text.as_bytes()).is_ok(), is_read);
        assert_eq!(Cursor::new(text.as_bytes()).skim(drop).is_ok(), is_read);
    }
}
