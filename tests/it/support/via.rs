//! What changes when a test runs in the `via` target, where every proxy has a remote server of its own.

use toml::Table;

/// These count what the remote server does, and it serves no metrics, so they are not asserted.
pub const REMOTE_METRICS: [&str; 5] = [
    "steadfast_backoff_seconds_count",
    "steadfast_breaker_trips_total",
    "steadfast_retries_total",
    "steadfast_stream_recoveries_total",
    "steadfast_upstream_errors_total",
];

const READS_BREAKER: &str = "it waits on the breaker's gauges, and the breaker is at the remote server";

/// Tests that do not apply through a remote server, each with the reason. They run with none in both targets.
const DIRECT_ONLY: &[(&str, &str)] = &[
    ("breaker::a_client_that_leaves_while_parked_is_never_sent", READS_BREAKER),
    ("breaker::a_hundred_requests_wait_out_an_outage_behind_one_probe", READS_BREAKER),
    ("breaker::a_probe_that_hangs_does_not_hold_the_others", READS_BREAKER),
    ("breaker::a_probe_whose_client_leaves_passes_its_turn_on", READS_BREAKER),
    ("breaker::a_reload_does_not_close_it", READS_BREAKER),
    (
        "breaker::a_typo_brought_in_by_a_reload_is_not_taken_for_an_outage",
        "it edits the client proxy's `url`, and the remote server's is the one in use",
    ),
    (
        "continuation::a_continuation_reads_the_prompt_cache_only_if_there_is_one",
        "the remote server cannot tell the client proxy's cache hint from the caller's, so it keeps it",
    ),
    (
        "continuation::verification::a_hedge_that_lacks_the_call_loses_to_a_server_that_buffers_it",
        "it waits on the error counter, and the remote server is the one that rejects the hedge",
    ),
    (
        "cuts::tokens::a_cut_attempt_is_estimated_as_wasted_or_saved",
        "the client proxy reads the joined stream's usage, which counts the prefilled tokens as output",
    ),
];

/// The test harness names each test's thread after the test.
pub fn is_enabled() -> bool {
    let is_direct_only = || DIRECT_ONLY.iter().any(|(name, _)| std::thread::current().name() == Some(name));
    env!("CARGO_CRATE_NAME") == "via" && !is_direct_only()
}

/// The same settings without those that both ends would apply, so that only the client proxy has keys and fallbacks.
pub fn build_remote_config(config: &str) -> String {
    let mut config: Table = config.parse().unwrap();
    let routes = config.get_mut("routes").and_then(|routes| routes.as_table_mut());
    for (_, route) in routes.into_iter().flatten() {
        let route = route.as_table_mut().unwrap();
        route.retain(|key, _| !["api_key_env", "fallback", "models", "headers"].contains(&key));
    }
    config.to_string()
}
