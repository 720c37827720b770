//! When an untrusted certificate is an outage, and not a mistake in the configuration.

use crate::remote::wire::Wire;
use crate::support::*;

fn start_provider() -> SecureProvider {
    SecureProvider::start(0, |_, _| {
        let (early, late) = Chat.split("Hello there", "Hello");
        Secure::Stream([early, late].concat())
    })
}

#[test]
fn a_retry_pattern_applies_to_a_certificate_error() {
    let provider = start_provider();
    let proxy =
        Launch::to(&provider.url(), "retry = { patterns = ['Certificate'], max_attempts = 3 }").start();
    let reply = proxy.send(Chat.ask("hi")).expect(502);
    assert!(reply.attempts() == 3 && Chat.error_message(&reply).contains("certificate"), "{reply:?}");
}

#[test]
fn a_captive_portal_on_a_route_that_has_worked_is_waited_out() {
    let (provider, portal) = (start_provider(), start_provider());
    let network = Wire::to(provider.address);
    let url = format!("https://localhost:{}", network.address.port());
    let proxy = Launch::to(&url, "ca_file = 'ca.pem'").file("ca.pem", &provider.certificate).start();
    proxy.send(Chat.ask_stream("hi")).expect(200);
    network.shut();
    network.open(portal.address);
    let waiting = proxy.open(Chat.ask_stream("hi"));
    wait_until("the probes outnumber the attempts", || {
        portal.record.lines().len() > 12 || !waiting.is_silent()
    });
    network.open(provider.address);
    assert_eq!(Chat.read(&waiting.finish()).whole_text(), "Hello there");
    assert!(portal.record.lines().iter().all(|line| line == "open"), "the portal received a request");
}
