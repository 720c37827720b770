//! Seeded fuzzing of all that either end parses. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another
//! run. Each parser gets good input, which must come back the same, and damaged input, which must not panic.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::difference::{self, Base, Difference};
use super::far::read_order;
use super::frames::{Frame, MAX_PLAIN, Reader, Writer, heartbeat};
use super::notes::{Head, Loss, Note, Tally};
use super::protocol::{self, Position, Report, Terms, Version};
use super::{Address, Identity};
use crate::core::{Attempts, Cause, Failure, Received};
use crate::wire::fuzz::config;

/// Where to cut, how much to take out, and what to put in.
type Damage = Vec<(Index, usize, Vec<u8>)>;

fn damage() -> impl Strategy<Value = Damage> {
    let byte = prop_oneof![any::<u8>(), select(&b"\0\xff9-\"{}[]:,.@/"[..])];
    vec((any::<Index>(), 0..4_usize, vec(byte, 0..4)), 1..4)
}

fn damaged(bytes: &[u8], damage: &Damage) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for (at, out, new) in damage {
        let at = at.index(bytes.len() + 1);
        bytes.splice(at..(at + out).min(bytes.len()), new.iter().copied());
    }
    bytes
}

/// Repetitive, and often longer than a frame.
fn text() -> impl Strategy<Value = Vec<u8>> {
    let run = (vec(any::<u8>(), 0..12), 0..MAX_PLAIN / 8).prop_map(|(piece, times)| piece.repeat(times));
    vec(run, 0..5).prop_map(|runs| runs.concat())
}

fn notes(body: &[u8]) -> [Note; 2] {
    let headers =
        HeaderMap::from_iter([(http::header::SERVER, HeaderValue::from_bytes(b"n\xe4me").unwrap())]);
    let head = Note::Head { head: Head::new(StatusCode::OK, &headers), len: None, tally: Tally::default() };
    let response = Received { status: StatusCode::BAD_GATEWAY, headers, body: Bytes::copy_from_slice(body) };
    let failure = Failure { response: Some(response.clone().into()), ..Failure::new(Cause::Server, "oops") };
    let loss = Loss::new(&failure, &response, Default::default());
    assert_eq!(loss.failure(Attempts::default()).unwrap().response.unwrap().body, body);
    [head, Note::End { failure: Some(loss.into()), tally: Tally::default() }]
}

fn answer(data: &[u8], error: &[u8]) -> Vec<Bytes> {
    let ([head, end], mut writer) = (notes(error), Writer::default());
    [writer.note(&head), writer.data(data).collect(), writer.note(&end)].concat()
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_difference_gives_the_exact_body_or_nothing(base in text(), edits in damage(), harm in damage()) {
        let body = damaged(&base, &edits);
        let upload = difference::encode(&body, Some(&Base { call: 3, body: base.clone().into() }));
        prop_assert!(upload.len() <= difference::longest_upload(body.len()));
        let parsed = Difference::parse(upload.clone()).unwrap();
        prop_assert_eq!((parsed.base, parsed.apply(&base)), (Some(3), Some(body.clone())));
        prop_assert!(parsed.apply(&damaged(&base, &harm)).is_none_or(|built| built == body));
        let harmed = Difference::parse(damaged(&upload, &harm).into()).filter(|it| it.len < 1 << 20);
        prop_assert!(harmed.and_then(|it| it.apply(&base)).is_none_or(|built| built == body));
    }

    #[test]
    fn an_answer_survives_a_cut_at_any_byte(data in text(), error in text(), cuts in vec(any::<Index>(), 0..6)) {
        let (frames, mut reader) = (answer(&data, &error), Reader::default());
        let (mut read, mut noted) = (Vec::new(), Vec::new());
        for cut in cuts.iter().map(Some).chain([None]) {
            let sent = [&[heartbeat(7)], &frames[reader.count as usize..]].concat().concat();
            reader.drop_unread();
            for piece in sent[..cut.map_or(sent.len(), |cut| cut.index(sent.len()))].chunks(61) {
                reader.push(piece);
                while let Some(frame) = reader.next().unwrap() {
                    match frame {
                        Frame::Data(bytes) => read.extend(bytes),
                        Frame::Note(note) => noted.push(*note),
                        Frame::Uploaded(count) => prop_assert_eq!(count, 7),
                    }
                }
            }
        }
        prop_assert!(read == data && noted == notes(&error));
    }

    #[test]
    fn damaged_frames_never_panic_or_grow(data in text(), harm in damage()) {
        let mut reader = Reader::default();
        reader.push(&damaged(&answer(&data, b"error").concat(), &harm));
        while let Ok(Some(frame)) = reader.next() {
            prop_assert!(!matches!(frame, Frame::Data(bytes) if bytes.is_empty() || bytes.len() > MAX_PLAIN));
        }
    }

    #[test]
    fn damaged_notes_never_panic(harm in damage()) {
        for note in notes(b"error") {
            match serde_json::from_slice(&damaged(&serde_json::to_vec(&note).unwrap(), &harm)) {
                Ok(Note::Head { head, .. }) => drop(head.parts()),
                Ok(Note::End { failure: Some(loss), tally }) => drop(loss.failure(tally.spent)),
                _ => {}
            }
        }
    }

    #[test]
    fn a_damaged_request_stays_under_its_route(harm in damage(), place in 0..5_usize) {
        let attempts = Attempts { all: 10, billed: 5 };
        let terms = Terms { route: "main".into(), method: "POST".into(), is_redirected: false, has_length: true, attempts, wait_ms: 9, handoff: None };
        let mut parts = [
            b"/call/v1/x?y".to_vec(),
            protocol::header(&Position { call: 1, size: 99, from: Some(2) }).as_bytes().into(),
            protocol::header(&terms).as_bytes().into(),
            protocol::header(&Version::own()).as_bytes().into(),
            serde_json::to_vec(&Report { next: 3, open: [(1, 2)].into(), bases: [0].into() }).unwrap(),
        ];
        parts[place] = damaged(&parts[place], &harm);
        let [path, position, terms, version, report] = parts;
        _ = (serde_json::from_slice::<Version>(&version).map(|it| it.to_string()), serde_json::from_slice::<Report>(&report));
        let request = Request::post(path).header(&protocol::POSITION, position).header(&protocol::TERMS, terms);
        let read = request.body(()).ok().and_then(|request| read_order(1, request.into_parts().0));
        prop_assert!(read.is_some() || place < 3);
        if let Some((_, order)) = read {
            prop_assert!(order.headers.is_empty() && (order.path.is_empty() || order.path.starts_with('/')));
        }
    }

    #[test]
    fn an_address_reads_back_and_a_damaged_one_never_panics(
        keys in any::<([u8; 18], [u8; 32])>(),
        place in select(&["far.example:8485", "127.0.0.1:443", "[::1]:1"][..]),
        harm in damage(),
    ) {
        let address = Address::new(keys.0, keys.1, place).unwrap();
        prop_assert!(address.expose().ends_with(place));
        prop_assert_eq!(format!(" {}/\r\n", address.expose()).parse(), Ok(address.clone()));
        if let Ok(other) = String::from_utf8_lossy(&damaged(address.expose().as_bytes(), &harm)).parse::<Address>() {
            prop_assert_eq!(other.expose().parse(), Ok(other));
        }
    }

    #[test]
    fn a_damaged_identity_is_refused_without_being_quoted(harm in damage()) {
        let sample = include_bytes!("../../tests/fixtures/remote-identity-v1.toml");
        if let Err(problem) = Identity::parse(&damaged(sample, &harm)) {
            prop_assert!(problem.starts_with("it is damaged") || problem.starts_with("it has version"));
        }
    }
}
