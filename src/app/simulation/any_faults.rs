//! Whatever the faults and the settings, a request ends within its allowance.

use std::time::Duration;

use fastrand::Rng;

use super::{Act, Seen, Simulation, secs};

const CASES: u64 = 300;
const ACTS: [Act; 14] = [
    Act::Refuse,
    Act::Offline,
    Act::Reset,
    Act::Status(500),
    Act::Status(502),
    Act::Status(503),
    Act::Status(402),
    Act::Status(400),
    Act::Limit(0),
    Act::Limit(2),
    Act::Cut,
    Act::Stall,
    Act::Hang,
    Act::Answer,
];
const DELAYS: [f64; 6] = [0.0, 0.0, 0.01, 1.0, 5.2, 70.0];

#[derive(Debug)]
struct Case {
    max_attempts: usize,
    max_billed: usize,
    deadline: u64,
    has_fallback: bool,
    has_side_effects: bool,
    is_stream: bool,
    more_settings: String,
    /// Played in turn, over and over.
    faults: Vec<(Act, f64)>,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let more_settings = format!(
            "breaker = {{ failures = {}, wait = {} }}\nstream.hold = '{}'\nroutes.main.prefill = '{}'\n",
            rng.choice([1, 2, 5, 5]).unwrap(),
            rng.u8(..8) > 0,
            rng.choice(["auto", "opening", "all"]).unwrap(),
            rng.choice(["off", "assistant"]).unwrap(),
        );
        Self {
            max_attempts: rng.usize(1..=10),
            max_billed: rng.usize(1..=5),
            deadline: rng.choice([0, 3, 60, 300]).unwrap(),
            has_fallback: rng.bool(),
            has_side_effects: rng.u8(..8) == 0,
            is_stream: rng.bool(),
            more_settings,
            faults: (0..rng.usize(1..=4))
                .map(|_| (rng.choice(ACTS).unwrap(), rng.choice(DELAYS).unwrap()))
                .collect(),
        }
    }

    fn settings(&self) -> String {
        let Self { max_attempts, max_billed, deadline, more_settings, .. } = self;
        format!(
            "{more_settings}routes.main.fallback = [{}]
            retry = {{ max_attempts = {max_attempts}, max_billed_attempts = {max_billed}, deadline = '{deadline}s' }}
            timeouts = {{ first_token = '10m', idle = '10m', response = '10m' }}",
            if self.has_fallback { "'backup'" } else { "" },
        )
    }

    /// The attempts that followed the one that showed the route to exist.
    async fn run(&self) -> (Vec<Seen>, Duration) {
        let mut acts = std::iter::once((Act::Answer, 0.0)).chain(self.faults.clone().into_iter().cycle());
        let simulation = Simulation::new(&self.settings(), move |_, _| acts.next().unwrap());
        assert_eq!(simulation.ask("warm up", "", &[]).await.status, 200);
        let request = async {
            match self.has_side_effects {
                true => simulation.post("/batches", "{}".into(), &[]).await,
                false => {
                    simulation.ask("hi", if self.is_stream { r#""stream":true,"# } else { "" }, &[]).await
                }
            }
        };
        let got = tokio::time::timeout(secs(86_400.0), request).await;
        (simulation.seen().split_off(1), got.unwrap_or_else(|_| panic!("it never ended: {self:?}")).took)
    }
}

fn may_be_an_outage(seen: &Seen) -> bool {
    matches!(seen.act, Act::Refuse | Act::Offline | Act::Reset | Act::Status(502 | 503))
}

/// The provider has generated something, or has had the time to.
fn is_paid(seen: &Seen) -> bool {
    match seen.act {
        Act::Answer | Act::Cut | Act::Stall | Act::Hang => true,
        Act::Reset | Act::Status(500 | 502) => seen.delay > secs(3.0),
        _ => false,
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_ends_within_its_attempts_its_paid_generations_and_its_deadline() {
    let (mut probed, mut raced) = (0, 0);
    for seed in 0..CASES {
        fastrand::seed(seed);
        let case = Case::new(seed);
        let (seen, took) = case.run().await;
        let count = |is_wanted: fn(&Seen) -> bool| seen.iter().filter(|seen| is_wanted(seen)).count();
        let story = format!("seed {seed}: {case:?} took {took:?} for {seen:?}");

        assert!(
            count(|seen| !may_be_an_outage(seen) && !matches!(seen.act, Act::Limit(_))) <= case.max_attempts,
            "attempts; {story}"
        );
        assert!(count(is_paid) <= case.max_billed, "paid generations; {story}");
        let may_have_run =
            count(|seen| !matches!(seen.act, Act::Refuse | Act::Offline | Act::Limit(_) | Act::Status(402)));
        assert!(!case.has_side_effects || may_have_run <= 1, "side effects; {story}");

        // Only the request's own attempts, and on each route one probe that ran over, are outside the deadline.
        let mut spans: Vec<_> =
            seen.iter().map(|seen| seen.ended_at.expect("it was let go") - seen.at).collect();
        spans.sort();
        let own: Duration =
            spans.iter().rev().take(case.max_attempts + 1 + usize::from(case.has_fallback)).sum();
        assert!(took <= own + secs(case.deadline as f64 + 0.1), "deadline; {story}");

        probed += usize::from(seen.len() > case.max_attempts);
        raced += usize::from(seen.windows(2).any(|pair| pair[0].ended_at > Some(pair[1].at)));
    }
    assert!(probed >= 5 && raced >= 5, "the cases hold only {probed} outages and {raced} races");
}
