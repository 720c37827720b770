//! Property tests of the dialects' readers.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::stencil::Stencil;
use super::{Dialect, Document, Mark, Progress, ProviderError};
use crate::wire::fuzz::{WORDS, config, encoded, text, value};
use crate::wire::json::{Cursor, Json};
use crate::wire::{splice, sse};

/// Events in which `$` stands for words and `#` for a number. Some repeat harmlessly and some do not.
const EVENTS: [(Dialect, &[&str]); 4] = [
    (
        Dialect::Chat,
        &[
            r#"{"id":"a","choices":[{"delta":{"content":$},"finish_reason":null}],"obfuscation":$}"#,
            r#"{"choices":[{"delta":{"content":null,"reasoning_content":$}}],"usage":{"completion_tokens":#}}"#,
            r#"{"choices":[{"delta":{"content":$,"reasoning":$}}]}"#,
            r#"{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":$}}]}}]}"#,
        ],
    ),
    (
        Dialect::Responses,
        &[
            r#"{"type":"response.output_text.delta","sequence_number":#,"delta":$,"obfuscation":$}"#,
            r#"{"type":"response.output_text.delta","delta":"","text":$}"#,
            r#"{"type":"response.output_item.added","item":{"type":"function_call","call_id":"a"}}"#,
            r#"{"type":"response.output_item.done","item":{"type":"function_call","call_id":"a","arguments":$}}"#,
        ],
    ),
    (
        Dialect::Messages,
        &[
            r#"{"type":"content_block_delta","delta":{"type":"text_delta","text":$}}"#,
            r#"{"type":"content_block_delta","delta":{"thinking":$}}"#,
            r#"{"type":"content_block_start","content_block":{"type":"tool_use","input":{"text":$}}}"#,
            r#"{"type":"content_block_stop","delta":{"text":$}}"#,
        ],
    ),
    (
        Dialect::Gemini,
        &[
            r#"{"candidates":[{"content":{"parts":[{"text":$}]}}],"usageMetadata":{"candidatesTokenCount":#}}"#,
            r#"{"candidates":[{"content":{"parts":[{"text":$,"thought":true}]}}]}"#,
        ],
    ),
];

fn stream() -> impl Strategy<Value = (Dialect, String)> {
    let odd = ["\"\"", "null", "\"a\n\nb\"", "\"a\rb\"", "\"a\",\"error\":\"b\"", "\"a\\\""];
    let words = prop_oneof![12 => text().prop_map(|text| json!(text).to_string()), 1 => select(odd.to_vec()).prop_map(String::from)];
    let runs = vec((any::<Index>(), vec((words, select(vec!["1", "1", "1", "20", "1.5"])), 1..6)), 1..6);
    (select(EVENTS.to_vec()), runs).prop_map(|((dialect, forms), runs)| {
        let filled = runs.iter().flat_map(|(form, values)| {
            values.iter().map(|(words, number)| form.get(forms).replace('#', number).replace('$', words))
        });
        (dialect, filled.map(|data| format!("data: {data}\n\n")).collect())
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn an_event_that_fits_the_stencil_means_what_it_would_if_read((dialect, stream) in stream()) {
        let (mut stencil, mut progress, mut rest) = (Stencil::default(), Progress::new(1, true), stream.as_bytes());
        while !rest.is_empty() {
            let mut compared = progress.clone();
            let (alike, after) = rest.split_at(stencil.read(rest, &mut compared));
            for event in sse::events(alike) {
                prop_assert_eq!(dialect.read_event(&event, &mut progress), Ok(Mark::Content));
            }
            prop_assert_eq!(&compared, &progress);
            let (event, before) = (sse::first_event(after), progress.position());
            stencil.forget();
            if dialect.read_event(&event, &mut progress) == Ok(Mark::Content) {
                stencil.learn(dialect, &event, before, &progress);
            }
            rest = &after[event.raw.len()..];
        }
    }

    #[test]
    fn damaged_text_is_read_safely_and_never_refused_if_valid(
        (_, mut text) in encoded(),
        damage in vec((any::<Index>(), select(b"\"\\{}[],:0 \xff".to_vec())), 0..3),
    ) {
        for (at, byte) in damage {
            *at.get_mut(&mut text) = byte;
        }
        let is_valid = serde_json::from_slice::<Value>(&text).is_ok();
        prop_assert!(Json::parse(&text).is_ok() || !is_valid);
        prop_assert!(Cursor::new(&text).skim(drop).is_ok() || !is_valid);
        ProviderError::read(&text);
        for dialect in Dialect::ALL {
            dialect.read_answer(&text);
            let event = sse::Event { data: text[..].into(), ..Default::default() };
            prop_assert!(dialect.read_event(&event, &mut Progress::new(1, true)).is_ok() || !is_valid);
        }
    }

    #[test]
    fn setting_a_field_changes_nothing_else(
        members in btree_map(select(WORDS.to_vec()), value(), 0..6),
        key in select(WORDS.to_vec()),
    ) {
        let mut value = json!(members);
        let document = Document::scan(Dialect::Chat, format!("{value:#}\n").into()).unwrap();
        prop_assert_eq!(document.messages().len(), value["messages"].as_array().into_iter().flatten().filter(|it| it.is_array() || it.is_object()).count());
        let edit = document.set(key, "[7]");
        let edited = splice::apply(document.text(), std::slice::from_ref(&edit)).concat();
        prop_assert!(edited.starts_with(&document.text()[..edit.range.start]));
        prop_assert!(edited.ends_with(&document.text()[edit.range.end..]));
        value[key] = json!([7]);
        prop_assert_eq!(serde_json::from_slice::<Value>(&edited).unwrap(), value);
    }

}

#[test]
fn each_dialects_usual_event_fits_the_stencil() {
    for (dialect, forms) in EVENTS {
        let event = |words| format!("data: {}\n\n", forms[0].replace('#', "1").replace('$', words));
        let (first, rest) = (event("\"one\""), event("\"two \\\"more\\\"\"").repeat(3));
        let (mut stencil, mut progress) = (Stencil::default(), Progress::new(1, true));
        let first = sse::first_event(first.as_bytes());
        // The first of its kind may begin a block.
        dialect.read_event(&first, &mut progress).unwrap();
        let before = progress.position();
        assert_eq!(dialect.read_event(&first, &mut progress), Ok(Mark::Content));
        stencil.learn(dialect, &first, before, &progress);
        assert_eq!(stencil.read(rest.as_bytes(), &mut progress), rest.len(), "{dialect:?}");
    }
}
