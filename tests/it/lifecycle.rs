//! Starting, reloading and stopping without dropping anyone.

use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::support::*;

/// A provider whose stream waits at the gate after its first word.
fn pausing() -> (Provider, Gate) {
    let gate = Gate::default();
    let (early, late) = Chat.split("early late", "early");
    (Provider::play([Step::sse(early).then_wait(&gate).then_each(late)]), gate)
}

fn mid_stream(proxy: &Proxy) -> Exchange {
    let mut exchange = proxy.open(Chat.ask_stream("hi"));
    exchange.read_until("early");
    exchange
}

#[test]
fn localhost_is_served_on_both_loopbacks() {
    let loopbacks = 1 + usize::from(TcpListener::bind("[::1]:0").is_ok());
    let proxy = Launch::new("").spawn(&["serve", "--listen", "localhost:0"]).listening();
    wait_until("each loopback is announced", || proxy.addresses().len() == loopbacks);
    for address in proxy.addresses() {
        assert!(address.ip().is_loopback() && address.port() == proxy.addresses()[0].port());
        Request::get("/healthz").open(address).finish().expect(200);
    }
}

#[test]
fn sigterm_lets_running_streams_finish() {
    let (provider, gate) = pausing();
    let mut proxy = Proxy::to(&provider, "");
    let address = proxy.addresses()[0];
    let _idle = TcpStream::connect(address).unwrap();
    let exchange = mid_stream(&proxy);
    proxy.signal("TERM");
    wait_until("new connections are refused", || TcpStream::connect(address).is_err());
    gate.open();
    assert_eq!(Chat.read(&exchange.finish()).whole_text(), "early late");
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn a_stream_that_outlasts_the_drain_does_not_look_whole() {
    let (provider, _gate) = pausing();
    let mut proxy = Proxy::to(&provider, "drain = '100ms'");
    let exchange = mid_stream(&proxy);
    proxy.signal("TERM");
    assert!(Chat.read(&exchange.finish()).error.is_some());
    proxy.wait_for_exit();
}

#[test]
fn a_reload_changes_new_requests_and_drops_no_stream() {
    for by_signal in [true, false] {
        let (old, gate) = pausing();
        let new = Provider::play([Chat.stream("new")]);
        let mut proxy = Proxy::to(&old, "");
        let exchange = mid_stream(&proxy);
        proxy.edit_config(&format!("routes.main.url = '{}'", new.url()));
        if by_signal {
            proxy.signal("HUP");
        }
        proxy.expect_log("reloaded");
        assert_eq!(Chat.read(&proxy.send(Chat.ask_stream("hi"))).whole_text(), "new");
        gate.open();
        assert_eq!(Chat.read(&exchange.finish()).whole_text(), "early late");
        proxy.expect_outcomes("ok", 2);
    }
}

#[test]
fn a_stream_is_still_recovered_after_a_reload_removes_its_route() {
    let gate = Gate::default();
    let cut = Step::sse(Chat.split("early late", "early").0).then_wait(&gate).then_reset();
    let provider = Provider::play([cut, Chat.stream(" end")]);
    let proxy = Proxy::to(&provider, "routes.main.prefill = 'partial'");
    let exchange = mid_stream(&proxy);
    proxy.replace_config("drain = '5s'");
    proxy.signal("HUP");
    proxy.expect_log("reloaded");
    proxy.send(Chat.ask("hi")).expect(404);
    gate.open();
    assert_eq!(Chat.read(&exchange.finish()).whole_text(), "early end");
}

#[test]
fn a_bad_file_at_reload_changes_nothing() {
    let provider = Provider::play([Chat.answer("ok")]);
    let proxy = Proxy::to(&provider, "");
    proxy.replace_config("[retry]\nmax_atempts = 1");
    proxy.signal("HUP");
    proxy.expect_log("max_atempts");
    proxy.send(Chat.ask("hi")).expect(200);
}

#[test]
fn an_emptied_or_half_written_file_is_not_reloaded() {
    let provider = Provider::play([Step::json(200, "{}")]);
    let start = "max_body = '1MiB'\n";
    let whole = format!("{start}access_token_env = 'TOKEN'\n[routes.main]\nurl = '{}'\n", provider.url());
    let proxy = Launch::new("").config_file(whole).env("TOKEN", "door-code").start();
    let ask = |key| proxy.send(Request::get("/main/models").header("x-api-key", key)).status;
    for (content, complaint) in [(start, "half written"), ("", "no settings left")] {
        std::fs::write(proxy.path("steadfast.toml"), content).unwrap();
        proxy.expect_log(complaint);
        assert_eq!((ask("wrong"), ask("door-code")), (401, 200));
    }
    proxy.signal("HUP");
    wait_until("the signal is answered", || proxy.logs().matches("no settings left").count() == 2);
    assert_eq!(ask("wrong"), 401);

    proxy.replace_config(start);
    proxy.signal("HUP");
    proxy.expect_log("reloaded");
    assert_eq!(ask("wrong"), 404);
}

/// A proxy whose standard output and error are one pipe, which only the test reads.
struct Piped {
    child: Child,
    log: BufReader<std::io::PipeReader>,
    address: SocketAddr,
}

impl Piped {
    /// A long name makes long lines, so that few requests fill the pipe.
    fn with_a_full_pipe() -> Self {
        let (route, (log, output)) = ("r".repeat(16 << 10), std::io::pipe().unwrap());
        let child = Command::new(env!("CARGO_BIN_EXE_steadfast"))
            .args(["serve", "--config", "/dev/null", "--listen", "127.0.0.1:0"])
            .env_clear()
            .env(format!("STEADFAST_ROUTES__{route}__URL"), "http://127.0.0.1:1")
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        let mut log = BufReader::new(log);
        let announced = |line: String| line.split_once("listening on http://")?.1.parse().ok();
        let address = log.by_ref().lines().map_while(Result::ok).find_map(announced).unwrap();
        let piped = Self { child, log, address };
        for _ in 0..200 {
            Request::get(&format!("/{route}/..")).open(piped.address).finish().expect(400);
        }
        piped
    }

    fn terminate(&self) {
        let pid = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_request_and_no_stop() {
    let mut proxy = Piped::with_a_full_pipe();
    proxy.terminate();
    wait_until("the process exits", || proxy.child.try_wait().unwrap().is_some());
    assert!(proxy.child.wait().unwrap().success());
}

#[test]
fn a_reader_that_comes_back_learns_of_the_gap_and_gets_the_last_line() {
    let mut proxy = Piped::with_a_full_pipe();
    proxy.log.by_ref().lines().map(Result::unwrap).find(|line| line.contains("log lines, because")).unwrap();
    proxy.terminate();
    let rest = std::io::read_to_string(&mut proxy.log).unwrap();
    assert!(rest.ends_with("connections still open\n"), "{rest}");
}
