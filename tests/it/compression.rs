//! Compressed bodies work, and their headers always match their bytes.

use std::io::{Read, Write};

use crate::support::*;

fn encode(encoding: &str, plain: &[u8]) -> Vec<u8> {
    let level = flate2::Compression::fast();
    let mut encoded = Vec::new();
    match encoding {
        "gzip" => flate2::write::GzEncoder::new(&mut encoded, level).write_all(plain).unwrap(),
        "deflate" => flate2::write::ZlibEncoder::new(&mut encoded, level).write_all(plain).unwrap(),
        _ => zstd::stream::copy_encode(plain, &mut encoded, 1).unwrap(),
    }
    encoded
}

/// The body as its own headers say to read it.
fn decode(headers: &Headers, body: &[u8]) -> String {
    let mut reader: Box<dyn Read> = match headers.get("content-encoding") {
        None => Box::new(body),
        Some("gzip") => Box::new(flate2::read::GzDecoder::new(body)),
        Some("deflate") => Box::new(flate2::read::ZlibDecoder::new(body)),
        Some(_) => Box::new(zstd::Decoder::new(body).unwrap()),
    };
    std::io::read_to_string(&mut reader).unwrap()
}

fn compressed(request: Request, encoding: &str) -> Request {
    let body = encode(encoding, &request.body);
    request.header("content-encoding", encoding).body(body)
}

fn gzipped(status: u16, content_type: &str, plain: &str) -> Step {
    Step::body(status, content_type, encode("gzip", plain.as_bytes())).header("content-encoding", "gzip")
}

#[test]
fn a_compressed_stream_request_has_its_failure_hidden() {
    let (provider, proxy) = pair("");
    for encoding in ["zstd", "gzip", "deflate"] {
        provider.replay([Step::sse(Responses.opening("lost")).then_reset(), Responses.stream("ok")]);
        let request = compressed(Responses.ask_stream("hi"), encoding);
        assert_eq!(Responses.read(&proxy.send(request.clone())).whole_text(), "ok");
        for received in provider.received() {
            assert_eq!(
                (received.header("content-encoding"), &received.body),
                (Some(encoding), &request.body)
            );
        }
    }
}

#[test]
fn an_edited_compressed_request_agrees_with_its_headers() {
    let provider = Provider::play([Chat.answer("ok")]);
    let proxy = Proxy::to(&provider, "routes.main.models = { m = 'renamed' }");
    proxy.send(compressed(Chat.ask("hi"), "zstd")).expect(200);
    let received = provider.last();
    assert_eq!(
        decode(&received.headers, &received.body).as_bytes(),
        Chat.ask("hi").field("model", "renamed").body
    );
}

#[test]
fn a_request_that_inflates_past_max_body_is_refused_or_left_packed() {
    let provider = Provider::play([Chat.answer("ok")]);
    let proxy = Proxy::to(&provider, "max_body = '64KiB'\nroutes.main.models = { m = 'renamed' }");
    let request = compressed(Chat.ask(&"x".repeat(1 << 20)), "zstd");
    let reply = proxy.send(request.clone());
    assert!(reply.status == 413 || provider.last().body == request.body, "{reply:?}");
}

#[test]
fn gzipped_permanent_errors_are_not_retried() {
    let (provider, proxy) = pair("");
    for (status, body) in
        [(404, r#"{"error":{"message":"no"}}"#), (429, r#"{"error":{"type":"insufficient_quota"}}"#)]
    {
        provider.replay([gzipped(status, "application/json", body)]);
        let reply = proxy.send(Chat.ask("hi").header("accept-encoding", "gzip")).expect(status);
        assert_eq!((&*decode(&reply.headers, &reply.body), provider.count()), (body, 1));
    }
}

#[test]
fn an_answer_gzipped_unasked_is_still_an_answer() {
    let (provider, proxy) = pair("");
    let cases = [
        (Chat.ask("hi"), "application/json", Chat.whole("ok").to_string()),
        (Chat.ask_stream("hi"), "text/event-stream", Chat.events("ok").concat()),
    ];
    for (request, content_type, body) in cases {
        provider.replay([gzipped(200, content_type, &body)]);
        let reply = proxy.send(request.header("accept-encoding", "gzip")).expect(200);
        assert_eq!((decode(&reply.headers, &reply.body), provider.count()), (body, 1));
    }
}

#[test]
fn generations_are_asked_for_uncompressed() {
    let provider = Provider::play([Chat.stream("ok")]);
    let proxy = Proxy::to(&provider, "");
    proxy.send(Chat.ask_stream("hi").header("accept-encoding", "gzip, br, zstd")).expect(200);
    assert_eq!(provider.last().headers.all("accept-encoding"), ["identity"]);
}

#[test]
fn a_damaged_compressed_request_is_refused_and_never_sent() {
    let (provider, proxy) = pair("");
    for encoding in ["gzip", "deflate", "zstd"] {
        let whole = compressed(Chat.ask("hi"), encoding);
        let cut = whole.clone().body(&whole.body[..whole.body.len() - 2]);
        let mut cases = vec![cut];
        if encoding != "zstd" {
            let mut bad_checksum = whole.clone();
            bad_checksum.body[whole.body.len() - if encoding == "gzip" { 5 } else { 1 }] ^= 1;
            cases.push(bad_checksum);
        }
        for request in cases {
            assert!(Chat.error_message(&proxy.send(request).expect(400)).contains("damaged"), "{encoding}");
        }
    }
    assert_eq!(provider.count(), 0);
}

#[test]
fn a_coding_that_is_not_known_is_left_to_the_provider() {
    let provider = Provider::play([Chat.answer("ok")]);
    let proxy = Proxy::to(&provider, "");
    for encoding in ["lz4", "deflate"] {
        proxy.send(Chat.ask("hi").header("content-encoding", encoding)).expect(200);
        assert_eq!(provider.last().body, Chat.ask("hi").body);
    }
}

#[test]
fn what_a_body_expands_to_counts_against_max_memory() {
    let gate = Gate::default();
    let provider = Provider::play([Chat.answer("ok").behind(&gate)]);
    let proxy = Proxy::to(&provider, "max_memory = '5MiB'");
    let expanding = |len| compressed(Chat.ask(&"x".repeat(len)), "zstd");
    let first = proxy.open(expanding(3 << 20));
    provider.wait_for(1);
    proxy.send(expanding(3 << 20)).expect(503);
    assert!(Chat.error_message(&proxy.send(expanding(6 << 20)).expect(413)).contains("max_memory"));
    gate.open();
    first.finish().expect(200);
}
