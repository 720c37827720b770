//! A client proxy that exits leaves nothing to run that its client will send again.

use super::*;

#[test]
fn a_waiting_side_effect_does_not_run_after_the_client_proxy_exits() {
    for (config, signals) in [("", &["TERM", "TERM"][..]), ("drain = '10ms'", &["TERM"]), ("", &["KILL"])] {
        let mut ends = ends(config, "");
        ends.provider.replay([Step::error(429, "slow down").header("retry-after", 2), Step::json(200, "{}")]);
        let create_batch = || Request::post("/main/v1/batches", "{}");
        let _first_try = ends.near.open(create_batch());
        ends.far.process.expect_log("retrying in");
        for signal in signals {
            ends.near.signal(signal);
            if *signal == "TERM" {
                ends.near.expect_log("draining");
            }
        }
        ends.near.wait_for_exit();
        // The retry queues behind the same 429, so the first try is due no later.
        let restarted = near(&ends.far.via, "").start();
        restarted.send(create_batch()).expect(200);
        std::thread::sleep(ms(500));
        assert_eq!(ends.provider.count(), 2, "{signals:?}");
    }
}

#[test]
fn a_waiting_side_effect_runs_once_when_the_link_returns() {
    let ends = ends("", "");
    ends.provider.replay([Step::error(429, "slow down").header("retry-after", "0.3"), Step::json(200, "{}")]);
    let exchange = ends.near.open(Request::post("/main/v1/batches", "{}"));
    ends.provider.wait_for(1);
    let target = ends.wire.shut();
    std::thread::sleep(ms(600));
    ends.wire.open(target);
    exchange.finish().expect(200);
    assert_eq!(ends.provider.count(), 2);
}
