//! The rule against a model of a link, second by second on a paused clock.

use std::ops::Range;
use std::time::Duration;

use super::rule::{Action, Ping, Rule, Signs, Trial};
use crate::core::now;
use crate::upstream::tcp_table::TcpState;

const NEVER: u64 = 1000;

#[derive(Clone, Copy, Debug)]
enum Asking {
    /// TCP probes a silent connection each second.
    Probes,
    /// TCP repeats data that was sent as the trouble began, each time after twice the wait.
    Data,
    /// A proxy server acknowledges everything, and only a pong shows that the far end lives.
    Pings,
}

const ALL: [Asking; 3] = [Asking::Probes, Asking::Data, Asking::Pings];

#[derive(Default)]
struct Scene {
    /// No packet passes in these seconds.
    outages: Vec<Range<u64>>,
    /// The old connection never answers again.
    is_dead: bool,
    is_idle: bool,
    upload: u64,
    /// A ping is answered no sooner.
    upload_ends: u64,
}

#[derive(Debug, PartialEq)]
enum Ending {
    Survived,
    GivenUpAt(u64),
}

impl Scene {
    fn open_from(&self, second: u64) -> u64 {
        (second..).find(|at| !self.outages.iter().any(|outage| outage.contains(at))).unwrap()
    }

    async fn play(&self, asking: Asking) -> Ending {
        let (start, secs) = (now(), Duration::from_secs);
        let tries: Vec<u64> = match asking {
            Asking::Probes => (5..2 * NEVER).collect(),
            _ => std::iter::successors(Some(1), |at| Some(at + at.min(&120))).take(30).collect(),
        };
        let gets_through = |at: &&u64| !self.is_dead && self.open_from(**at) == **at;
        let answer_at = tries.iter().find(gets_through).map_or(NEVER, |at| self.upload_ends.max(*at));
        let (mut rule, mut ping) = (Rule::new(start), None);
        let (mut trial, mut running) = (None, None::<Trial>);
        for second in 1..answer_at {
            tokio::time::sleep(secs(1)).await;
            trial = running.take_if(|it| it.started_at + it.took <= now()).or(trial);
            let can_ping = matches!(asking, Asking::Pings);
            let tcp = (!can_ping).then(|| TcpState {
                quiet_for: secs(second),
                is_unanswered: second >= tries[0],
                next_try_in: secs(tries.iter().find(|at| **at > second).unwrap() - second),
            });
            match rule
                .next(Signs { tcp, can_ping, ping, trial, is_idle: self.is_idle, ..Signs::default() }, now())
            {
                Action::Wait => {}
                Action::Ping => ping = Some(Ping { sent_at: now(), bytes_ahead: self.upload }),
                Action::TryNewConnection => {
                    let took = self.open_from(second) - second;
                    running.get_or_insert(Trial {
                        started_at: now(),
                        took: secs(took.min(10)),
                        has_worked: took < 10,
                    });
                }
                Action::GiveUp(_) => return Ending::GivenUpAt(second),
            }
        }
        Ending::Survived
    }
}

fn blackout(seconds: u64) -> Scene {
    Scene { outages: std::iter::once(0..seconds).collect(), ..Scene::default() }
}

#[tokio::test(start_paused = true)]
async fn a_blackout_of_any_length_is_survived() {
    for asking in ALL {
        for seconds in (1..45).chain((45..400).step_by(59)) {
            assert_eq!(blackout(seconds).play(asking).await, Ending::Survived, "{asking:?} for {seconds} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_that_is_back_for_a_moment_proves_nothing() {
    for asking in ALL {
        for back_at in (10..70).step_by(7) {
            let scene = Scene { outages: vec![0..back_at, back_at + 1..120], ..Scene::default() };
            assert_eq!(scene.play(asking).await, Ending::Survived, "{asking:?} at {back_at} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_mute_connection_is_given_up_once_new_ones_work() {
    let dead = Scene { is_dead: true, ..Scene::default() };
    assert_eq!(dead.play(Asking::Probes).await, Ending::GivenUpAt(16));
    assert_eq!(dead.play(Asking::Data).await, Ending::GivenUpAt(15));
    assert_eq!(dead.play(Asking::Pings).await, Ending::GivenUpAt(23));
    assert_eq!(Scene { is_dead: true, ..blackout(40) }.play(Asking::Probes).await, Ending::GivenUpAt(48));
}

#[tokio::test(start_paused = true)]
async fn a_ping_may_wait_behind_a_slow_upload() {
    for (upload, upload_ends) in [(2_500_000, 50), (400_000, 45), (2_500_000, 300)] {
        let scene = Scene { upload, upload_ends, ..Scene::default() };
        assert_eq!(scene.play(Asking::Pings).await, Ending::Survived);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_closed_on_doubt_alone() {
    assert_eq!(Scene { is_idle: true, ..blackout(40) }.play(Asking::Probes).await, Ending::GivenUpAt(7));
}

#[tokio::test(start_paused = true)]
async fn silence_with_nothing_owed_starts_no_trial() {
    let mut rule = Rule::new(now());
    for second in 0..NEVER {
        tokio::time::sleep(Duration::from_secs(1)).await;
        // On a lossy link some data is always being repeated, while other data is acknowledged.
        let is_unanswered = second % 100 < 50;
        let tcp =
            TcpState { quiet_for: Duration::from_millis(500), is_unanswered, next_try_in: Duration::ZERO };
        assert_eq!(rule.next(Signs { tcp: Some(tcp), ..Signs::default() }, now()), Action::Wait);
    }
    assert!(matches!(rule.next(Signs { has_moved: true, ..Signs::default() }, now()), Action::GiveUp(_)));
}
