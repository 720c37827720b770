//! The link drops, and the call runs once and arrives whole.

use super::*;

const RESUMES: &str = "steadfast_link_resumes_total";

#[test]
fn a_stream_goes_on_from_its_byte_and_outlasts_the_near_ends_limits() {
    let limits = "retry.deadline = '20ms'\ntimeouts = { first_token = '20ms', idle = '20ms' }\nstream.hedge_after = '20ms'";
    let ends = ends(limits, "");
    for dialect in DIALECTS {
        let (exchange, gate, whole) = ends.half_way(dialect, dialect.ask_stream("hi"));
        let (target, sent) = (ends.wire.shut(), ends.provider.bytes_sent());
        gate.open();
        wait_until("the far end reads on alone", || ends.provider.bytes_sent() > sent);
        std::thread::sleep(ms(100));
        ends.wire.open(target);
        assert_eq!(exchange.finish().expect(200).text(), whole);
        assert_eq!((ends.provider.count(), ends.provider.hangups()), (1, 0));
    }
    assert!(ends.near.metric(RESUMES, MAIN) >= 4.0);
    ends.near.expect_outcomes("ok", 4);
}

#[test]
fn a_mute_connection_is_replaced() {
    let ends = ends("", "");
    let (exchange, gate, whole) = ends.half_way(Messages, Messages.ask_stream("hi"));
    ends.wire.silence(true);
    gate.open();
    assert_eq!(exchange.finish().expect(200).text(), whole);
    assert_eq!(ends.provider.count(), 1);
}

#[test]
fn a_side_effect_runs_once_though_the_near_end_never_heard_that_it_arrived() {
    let mut ends = ends("", "");
    let order = || Request::post("/main/v1/batches", "{}");
    ends.provider.replay([Step::json(200, "{}")]);
    ends.near.send(order()).expect(200);
    ends.wire.silence(false);
    ends.near.send(order()).expect(200);
    assert_eq!(ends.provider.count(), 2);

    // A far end that has restarted cannot know that it ran, so it is not sent the call at all.
    ends.provider.replay([Step::stall()]);
    ends.wire.silence(false);
    let exchange = ends.near.open(order());
    ends.provider.wait_for(1);
    ends.restart_far_end();
    assert!(exchange.finish().expect(502).text().contains("the far end has restarted"));
    assert_eq!(ends.provider.count(), 1);
}

#[test]
fn large_bodies_cross_a_link_that_breaks_every_few_kilobytes() {
    let ends = ends("", "");
    let (question, answer) = (words(1, 400_000), words(2, 400_000));
    ends.provider.replay([Chat.answer(&*answer)]);
    ends.wire.state().cut_after = Some(24_000);
    let reply = ends.near.send(Chat.ask(&question)).expect(200);
    assert!(reply.json() == Chat.whole(&*answer) && ends.provider.last().body == Chat.ask(&question).body);
    assert_eq!(ends.provider.count(), 1);
    assert!(ends.wire.state().connections >= 8);
}

#[test]
fn a_client_that_leaves_cancels_even_while_the_link_is_down() {
    let ends = ends("", "");
    drop(ends.half_way(Chat, Chat.ask_stream("hi")));
    wait_until("the provider is left", || ends.provider.hangups() == 1);

    let (exchange, ..) = ends.half_way(Chat, Chat.ask_stream("hi"));
    let target = ends.wire.shut();
    drop(exchange);
    ends.near.expect_outcomes("cancelled", 2);
    assert_eq!(ends.provider.hangups(), 1);
    ends.wire.open(target);
    wait_until("the provider is left", || ends.provider.hangups() == 2);
}

#[test]
fn a_near_end_that_stops_cancels_its_calls() {
    let mut ends = ends("", "");
    drop(ends.half_way(Chat, Chat.ask_stream("hi")));
    ends.near.signal("TERM");
    ends.near.wait_for_exit();
    wait_until("the provider is left", || ends.provider.hangups() == 1);
}

#[test]
fn a_client_is_kept_waiting_between_whole_events_and_nothing_is_raced() {
    let ends = ends("", "");
    let impatient = Messages.ask_stream("hi").header("x-stainless-read-timeout", 2);
    let (mut exchange, gate, whole) = ends.half_way(Messages, impatient);
    let target = ends.wire.shut();
    gate.open();
    let ping = "event: ping\ndata: {\"type\":\"ping\"}\n\n";
    exchange.read_until(&ping.repeat(3));
    ends.wire.open(target);
    assert_eq!(exchange.finish().expect(200).text().replace(ping, ""), whole.replace(ping, ""));
    assert_eq!(ends.provider.count(), 1);
}

#[test]
fn a_restart_of_the_far_end_is_an_ordinary_cut() {
    let mut ends = ends("", "");
    let (exchange, ..) = ends.half_way(Chat, Chat.ask_stream("hi"));
    ends.restart_far_end();
    assert!(Chat.read(&exchange.finish()).failed_text().starts_with("Hello"));

    ends.provider.replay([Step::stall(), Chat.stream("Second try")]);
    let exchange = ends.near.open(Chat.ask_stream("hi"));
    ends.provider.wait_for(1);
    ends.restart_far_end();
    assert_eq!(Chat.read(&exchange.finish()).whole_text(), "Second try");
}

#[test]
fn a_far_end_that_is_stopped_finishes_its_calls_first() {
    let mut ends = ends("", "");
    let (exchange, gate, whole) = ends.half_way(Chat, Chat.ask_stream("hi"));
    ends.far.process.signal("TERM");
    ends.far.process.expect_log("draining");
    gate.open();
    assert_eq!(exchange.finish().expect(200).text(), whole);
    assert!(ends.far.process.wait_for_exit().success());
}

#[test]
fn a_download_larger_than_max_memory_waits_for_its_reader() {
    let ends = ends("", "max_memory = '256KiB'");
    let mut file = vec![0; 6 << 20];
    fastrand::Rng::with_seed(3).fill(&mut file);
    ends.provider.replay([Step::body(200, "application/octet-stream", &file)]);
    assert!(ends.near.get("/main/v1/files/1/content").expect(200).body == file);
}

#[test]
fn an_sdk_that_times_out_in_an_outage_gets_the_same_generation_on_its_retry() {
    let (ends, gate) = (ends("", ""), Gate::default());
    let ask = |retries| {
        Chat.ask("hi").header("x-stainless-retry-count", retries).header("x-stainless-read-timeout", 0.01)
    };
    ends.provider.replay([Chat.answer("First").behind(&gate), Chat.answer("Second")]);
    let first = ends.near.open(ask(0));
    ends.provider.wait_for(1);
    let target = ends.wire.shut();
    ends.near.expect_log("is down");
    drop(first);
    ends.near.expect_outcomes("cancelled", 1);
    let retry = ends.near.open(ask(1));
    ends.near.expect_log("rejoined");
    gate.open();
    ends.wire.open(target);
    assert!(retry.finish().expect(200).text().contains("First") && ends.provider.count() == 1);
}
