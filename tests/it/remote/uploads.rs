//! A turn uploads only what is new.

use std::io::Write;

use super::*;

/// As agents write it: a clock at the start, a cache marker that moves, and the tools after the messages.
fn turn(session: u64, number: u64) -> Request {
    let mut messages =
        vec![json!({"role": "system", "content": format!("It is 10:{number}. {}", words(0, 8000))})];
    messages
        .extend((1..=number).map(|file| json!({"role": "user", "content": words(session + file, 10_000)})));
    messages[number as usize]["cache_control"] = json!({"type": "ephemeral"});
    let tools =
        json!([{"type": "function", "function": {"name": "read", "description": words(999, 20_000)}}]);
    let request = Chat.ask("hi").field("messages", messages).field("tools", tools);
    request.header("x-session-id", session)
}

fn gzipped_len(body: &[u8]) -> usize {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap().len()
}

#[test]
fn interleaved_conversations_each_upload_about_their_new_file() {
    let ends = ends("", "");
    ends.provider.replay([Chat.answer("Hello")]);
    for (number, session) in (1..=6).flat_map(|number| [(number, 100), (number, 200)]) {
        let (request, before) = (turn(session, number), ends.wire.state().bytes[0]);
        ends.near.send(request.clone()).expect(200);
        assert!(ends.provider.last().body == request.body);
        let (uploaded, new) = (ends.wire.state().bytes[0] - before, gzipped_len(words(1, 10_000).as_bytes()));
        // A loaded machine may make the near end connect afresh.
        let allowed = new + 1000 + 3000 * (ends.wire.state().connections - 1);
        assert!(uploaded < allowed || (number, session) == (1, 100), "{uploaded} bytes in turn {number}");
    }
    let bytes = |form| {
        ends.near.metric("steadfast_link_bytes_total", &[MAIN[0], ("direction", "up"), ("form", form)])
    };
    assert!(bytes("plain") > 10.0 * bytes("compressed"));
}

#[test]
fn a_body_goes_whole_when_the_far_end_has_lost_its_base() {
    // This far end has no room to keep any.
    let ends = ends("", "max_memory = '256KiB'");
    ends.provider.replay([Chat.answer("Hello")]);
    for number in 1..=4 {
        assert_eq!(ends.near.send(turn(1, number)).expect(200).attempts(), 1);
        assert!(ends.provider.last().body == turn(1, number).body && ends.provider.count() as u64 == number);
    }
}

#[test]
fn answers_are_compressed_and_the_far_ends_limit_on_bodies_holds() {
    let ends = ends("", "max_body = '50KB'");
    let stream = Chat.events(&*words(1, 20_000)).concat();
    ends.provider.replay([Step::sse([&stream])]);
    assert_eq!(ends.near.send(Chat.ask_stream("hi")).text(), stream);
    assert!(ends.wire.state().bytes[1] < stream.len() / 4);
    for prompt in ["a".repeat(60_000), words(1, 300_000)] {
        assert!(ends.near.send(Chat.ask(&prompt)).expect(413).text().contains("the far end's max_body"));
    }
    assert_eq!(ends.provider.count(), 1);
}
