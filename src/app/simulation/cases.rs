//! Outages, hangs and bad neighbours, at their real lengths and with the default settings.

use futures_util::future::join_all;
use tokio::time::sleep;
use tower::ServiceBuilder;

use super::{Act, Simulation, prompt, secs};
use crate::stack::{for_each_attempt, for_each_request};

const STREAM: &str = r#""stream":true,"#;

/// A route that has answered once, and then does as `script` says.
async fn warmed(
    settings: &str,
    mut script: impl FnMut(&str, f64) -> (Act, f64) + Send + 'static,
) -> Simulation {
    let simulation = Simulation::new(settings, move |call, at| match &*prompt(call) {
        "warm up" => (Act::Answer, 0.0),
        prompt => script(prompt, at.as_secs_f64()),
    });
    assert_eq!(simulation.ask("warm up", "", &[]).await.status, 200);
    simulation
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_is_waited_out_and_its_end_is_soon_noticed() {
    let faults = [
        (Act::Refuse, 0.0),
        (Act::Refuse, 5.0),
        (Act::Reset, 0.1),
        (Act::Status(502), 0.1),
        (Act::Status(503), 5.2),
    ];
    for fault in faults {
        let simulation = warmed("", move |_, at| if at < 280.0 { fault } else { (Act::Answer, 0.0) }).await;
        let got = simulation.ask("hi", "", &[]).await;
        assert!(got.status == 200 && got.took < secs(280.0 + fault.1 + 6.0), "{fault:?}: {got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_with_no_network_waits_though_the_route_never_answered() {
    let simulation =
        Simulation::new("", |_, at| (if at < secs(200.0) { Act::Offline } else { Act::Answer }, 0.0));
    assert_eq!(simulation.ask("hi", "", &[]).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn slow_probes_of_two_routes_end_at_the_deadline() {
    for failures in [1, 2, 5] {
        let settings = format!(
            "routes.main.fallback = ['backup']\nretry = {{ deadline = '3s', max_attempts = 3 }}\nbreaker.failures = {failures}"
        );
        let simulation = warmed(&settings, |_, _| (Act::Status(503), 5.2)).await;
        let got = simulation.ask("hi", "", &[]).await;
        assert!(got.status == 503 && simulation.attempts_at("hi") <= 4, "{got:?} {:?}", simulation.seen());
        assert!(simulation.seen().iter().any(|seen| &*seen.route == "backup"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_always_fails_ends_alone_and_holds_nobody_up() {
    for fault in [Act::Status(502), Act::Status(503), Act::Reset] {
        for first_neighbour_at in [0.0, 6.0, 12.0] {
            let script = move |prompt: &str, _| (if prompt == "poison" { fault } else { Act::Answer }, 0.0);
            let simulation = warmed("", script).await;
            let neighbours = join_all((0..4).map(|n| {
                let simulation = &simulation;
                async move {
                    sleep(secs(first_neighbour_at + f64::from(n) * 0.7)).await;
                    simulation.ask("hi", "", &[]).await
                }
            }));
            let (poison, neighbours) = tokio::join!(simulation.ask("poison", "", &[]), neighbours);
            assert!(
                neighbours.iter().all(|got| got.status == 200 && got.took < secs(0.01)),
                "{neighbours:?}"
            );
            assert!(
                poison.status >= 500 && simulation.attempts_at("poison") <= 10,
                "{:?}",
                simulation.seen()
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_keeps_failing_holds_no_other_key_up() {
    for fault in [Act::Status(503), Act::Reset] {
        let simulation =
            warmed("", move |prompt, _| (if prompt == "a" { fault } else { Act::Answer }, 0.1)).await;
        let on_a = join_all((0..50).map(|_| simulation.ask("a", "", &[("authorization", "Bearer a")])));
        let on_b = async {
            sleep(secs(1.0)).await;
            simulation.ask("b", "", &[("authorization", "Bearer b")]).await
        };
        let (_, on_b) = tokio::join!(on_a, on_b);
        assert!(on_b.status == 200 && on_b.took < secs(0.11), "{on_b:?}");
        assert!(simulation.attempts_at("a") <= 50 * 10, "{}", simulation.attempts_at("a"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hang_is_raced_by_the_time_that_its_client_would_try_again() {
    let declared: &[_] = &[("x-stainless-read-timeout", "90")];
    for (headers, patience) in [(&[][..], 300.0), (declared, 90.0)] {
        let simulation = warmed("", |_, at| (if at < 1.0 { Act::Hang } else { Act::Answer }, 0.0)).await;
        let got = simulation.ask("hi", STREAM, headers).await;
        assert!(got.text.ends_with("[DONE]\n\n") && simulation.attempts_at("hi") == 2, "{got:?}");
        assert!(got.took > secs(0.95 * patience) && got.took <= secs(patience), "{got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_attempt_still_wins_against_a_race_that_is_slower_or_fails() {
    for racer in [Act::Hang, Act::Refuse, Act::Status(400)] {
        let simulation =
            warmed("", move |_, at| if at < 1.0 { (Act::Answer, 330.0) } else { (racer, 0.0) }).await;
        let got = simulation.ask("hi", STREAM, &[]).await;
        assert!(got.text.ends_with("[DONE]\n\n") && got.took < secs(330.1), "{racer:?}: {got:?}");
        assert!(simulation.seen().iter().all(|seen| seen.ended_at.is_some()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_is_not_forbidden_a_retry_that_was_not_made() {
    for (settings, may_retry) in
        [("retry.max_attempts = 1", true), ("retry.deadline = '0s'", true), ("", false)]
    {
        let simulation = warmed(settings, |_, _| (Act::Status(500), 0.0)).await;
        assert_eq!(simulation.ask("hi", "", &[]).await.may_retry, may_retry, "{settings}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stock_tower_layer_works_in_the_middle_of_the_stack() {
    let mut simulation = Simulation::new("", |_, _| (Act::Answer, 10.0));
    let limited =
        ServiceBuilder::new().concurrency_limit(2).service(for_each_attempt(simulation.provider.clone()));
    simulation.stack = for_each_request(Default::default(), limited);
    let got = join_all((0..5).map(|_| simulation.ask("hi", "", &[]))).await;
    let outcomes: Vec<_> = got.iter().map(|got| (got.status, got.took.as_secs())).collect();
    assert_eq!(outcomes, [(200, 10), (200, 10), (200, 20), (200, 20), (200, 30)]);
}
