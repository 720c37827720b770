//! Memory and sockets stay bounded, whatever clients do.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use crate::support::*;

#[test]
fn a_client_that_stops_reading_stops_the_provider() {
    let (early, _) = Chat.split(&*"x".repeat(16_000), "xxx");
    for config in ["routes.main.prefill = 'partial'", "stream = { hold = 'all', max_held = '1MiB' }"] {
        let provider = Provider::play([Step::sse(&early).then_repeat(&early[1], Duration::ZERO)]);
        let proxy = Proxy::to(&provider, config);
        let mut exchange = proxy.open(Chat.ask_stream("hi"));
        exchange.head();
        wait_until("the provider can send no more", || {
            let before = provider.bytes_sent();
            std::thread::sleep(ms(300));
            assert!(before < 64 << 20, "the proxy keeps reading");
            provider.bytes_sent() == before
        });
        drop(exchange);
        wait_until("the provider is hung up on", || provider.hangups() == 1);
    }
}

#[test]
fn an_event_that_never_ends_is_given_up_on() {
    let endless = Step::sse(Chat.split("early late", "early").0).then("data: ");
    let provider = Provider::play([endless.then_repeat("x".repeat(1 << 20), Duration::ZERO)]);
    let proxy = Proxy::to(&provider, "");
    assert_eq!(Chat.read(&proxy.send(Chat.ask_stream("hi"))).failed_text(), "early");
}

#[cfg(target_os = "linux")]
#[test]
fn thousands_of_aborted_streams_leave_nothing_behind() {
    let provider = Provider::play([Step::sse(Chat.split("early late", "early").0).then_stall()]);
    let proxy = Proxy::to(&provider, "");
    let resident_kib = || -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", proxy.pid())).unwrap();
        status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1).unwrap().parse().unwrap()
    };
    let request = Chat.ask_stream(&"x".repeat(20_000));
    let abort = |streams| (0..streams).for_each(|_| _ = proxy.open(request.clone()).read_until("early"));

    abort(200);
    let (files, memory) = (open_files(&proxy), resident_kib());
    abort(2000);
    wait_until("every stream is closed", || provider.hangups() == 2200 && open_files(&proxy) <= files + 4);
    assert!(resident_kib() < memory + 20_000, "grew from {memory} to {} KiB", resident_kib());
}

#[test]
fn a_slow_client_is_not_taken_for_a_stalled_provider() {
    let text = format!(" {}", "x".repeat(16_000)).repeat(1500);
    let provider = Provider::play([Chat.stream(&*text)]);
    let proxy = Proxy::to(&provider, "timeouts.idle = '1s'");
    let mut exchange = proxy.open(Chat.ask_stream("hi"));
    exchange.head();
    std::thread::sleep(ms(3000));
    assert!(Chat.read(&exchange.finish()).whole_text() == text);
}

#[test]
fn past_max_memory_a_request_gets_503_until_there_is_room() {
    let gate = Gate::default();
    let provider = Provider::play([Chat.answer("ok").behind(&gate), Chat.answer("ok")]);
    let proxy = Proxy::to(&provider, "max_memory = '1MiB'");
    let large = Chat.ask(&"x".repeat(600_000));
    let first = proxy.open(large.clone());
    provider.wait_for(1);
    let many_messages = Chat.ask("hi").field("messages", vec![json!({}); 10_000]);
    let chunked = large.clone().header("transfer-encoding", "chunked");
    for reply in proxy.send_all([large.clone(), chunked, many_messages]) {
        assert!(reply.header("retry-after").is_some() && reply.header("x-should-retry").is_none());
        assert!(Chat.error_message(&reply.expect(503)).contains("max_memory"));
    }
    proxy.send(Chat.ask("small")).expect(200);
    gate.open();
    first.finish().expect(200);
    (0..3).for_each(|_| _ = proxy.send(large.clone()).expect(200));
    assert!(
        Chat.error_message(&proxy.send(Chat.ask(&"x".repeat(2 << 20))).expect(413)).contains("max_memory")
    );
}

#[test]
fn an_upload_that_lies_or_stalls_makes_way() {
    let provider = Provider::play([Chat.answer("ok")]);
    let proxy = Proxy::to(&provider, "max_memory = '1MiB'");
    for sent in [0, 900_000] {
        let mut hog = proxy.open(Chat.ask("").body(vec![b' '; sent]).header("content-length", 1_000_000));
        proxy.expect_metric("steadfast_in_flight_requests", MAIN, 1);
        wait_until("a request is served beside it", || {
            let is_served = proxy.send(Chat.ask(&"x".repeat(600_000))).status == 200;
            is_served && (sent == 0 || !hog.is_silent())
        });
        assert!(if sent == 0 { hog.is_silent() } else { hog.head().status == 408 });
    }
}

#[test]
fn a_head_past_64_kib_gets_431() {
    let provider = Provider::play([Chat.answer("ok")]);
    let proxy = Proxy::to(&provider, "");
    for (len, status) in [(65_000, 200), (65_600, 431), (70_000, 431)] {
        assert_eq!(proxy.send(Chat.ask("hi").header("x-long", "x".repeat(len))).status, status, "{len}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_burst_leaves_few_idle_connections() {
    let gate = Gate::default();
    let provider = Provider::play([Chat.answer("ok").behind(&gate)]);
    let proxy = Proxy::to(&provider, "");
    let before = open_files(&proxy);
    let burst: Vec<Exchange> = (0..300).map(|_| proxy.open(Chat.ask("hi"))).collect();
    provider.wait_for(300);
    gate.open();
    burst.into_iter().for_each(|exchange| _ = exchange.finish().expect(200));
    let workers = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    wait_until("the spare connections are closed", || open_files(&proxy) <= before + 16 * workers + 4);
}

#[cfg(target_os = "linux")]
fn open_files(proxy: &Proxy) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", proxy.pid())).unwrap().count()
}

#[cfg(unix)]
#[test]
fn clients_beyond_the_descriptors_wait_their_turn_and_no_provider_is_blamed() {
    let provider = Provider::play([Chat.answer("ok").after(ms(50))]);
    let proxy = Launch::to(&provider.url(), "").max_open_files(160).start();
    let idle: Vec<TcpStream> = (0..50).map(|_| TcpStream::connect(proxy.addresses()[0]).unwrap()).collect();
    (&idle[0]).write_all(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    for reply in proxy.send_all(vec![Chat.ask("hi"); 300]) {
        assert_eq!(reply.expect(200).attempts(), 1);
    }
    proxy.expect_metric("steadfast_upstream_errors_total", MAIN, 0);
    proxy.expect_log("out of file descriptors");
}
