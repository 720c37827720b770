//! The thread that prices ended calls and writes them down. A request only puts its counts in a queue.

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::prices::Price;
use super::report::QUARTER;
use super::store::{Key, Store};
use super::totals::Basis;
use super::{Error, Prices, Totals, pending};
use crate::core::counted;
use crate::route::Route;
use crate::session::SessionKey;
use crate::telemetry::label;

/// Calls are written together, this long after the first of them.
const GATHER: Duration = Duration::from_millis(400);
const RETRY: Duration = Duration::from_secs(2);
/// A disk that hangs does not keep the process from ending. This exceeds the waits for a locked file.
const FLUSH_PATIENCE: Duration = Duration::from_secs(10);
/// What waits for a disk that hangs, and for one that refuses.
const MAX_QUEUED: usize = 100_000;
const MAX_UNWRITTEN: usize = 10_000;
/// In one quarter of an hour. More share a row, or a flood of single calls would fill the disk.
const MAX_SESSIONS: usize = 1000;

static IS_ON: AtomicBool = AtomicBool::new(false);
/// Started by the first call.
static WRITER: OnceLock<Option<(Sender<Message>, Thread)>> = OnceLock::new();
static QUEUED: AtomicUsize = AtomicUsize::new(0);
static PROBLEM: Mutex<Option<String>> = Mutex::new(None);

pub struct Ended {
    /// The one that served it.
    pub route: Arc<Route>,
    pub asked_model: String,
    pub session: Option<(SessionKey, Option<Arc<str>>)>,
    pub totals: Totals,
    /// It was answered, or was left while the provider worked on it.
    pub may_be_billed: bool,
    /// The input tokens of one attempt, which choose a price's tier.
    pub prompt: u64,
    /// `usage_days`
    pub days: Option<u16>,
}

enum Message {
    Call(Ended),
    Flush(Sender<Totals>),
}

/// Calls are recorded from its start, and all are written when it is dropped.
pub struct Recording(());

impl Recording {
    pub fn start() -> Self {
        IS_ON.store(true, Relaxed);
        Self(())
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        flush();
        if let Some(problem) = problem() {
            let _ = writeln!(std::io::stderr(), "steadfast: {problem}");
        }
    }
}

pub fn submit(call: Ended) {
    if !IS_ON.load(Relaxed) || QUEUED.load(Relaxed) >= MAX_QUEUED {
        return;
    }
    let writer = WRITER.get_or_init(|| {
        let (sender, receiver) = mpsc::channel();
        let spawned =
            thread::Builder::new().name("usage".into()).spawn(move || Writer::default().run(&receiver));
        Some((sender, spawned.ok()?.thread().clone()))
    });
    if let Some((sender, _)) = writer {
        QUEUED.fetch_add(1, Relaxed);
        drop(sender.send(Message::Call(call)));
    }
}

/// Writes what is waiting before the process exits, and returns the totals of its calls. [`problem`] then tells of
/// any calls that are not in the record.
pub fn flush() -> Option<Totals> {
    let (sender, thread) = WRITER.get()?.as_ref()?;
    let (answer, totals) = mpsc::channel();
    sender.send(Message::Flush(answer)).ok()?;
    thread.unpark();
    let message = "timed out writing the usage record, so the latest calls may not be recorded";
    totals.recv_timeout(FLUSH_PATIENCE).inspect_err(|_| *PROBLEM.lock() = Some(message.into())).ok()
}

/// Why calls are not being written down just now.
pub fn problem() -> Option<String> {
    PROBLEM.lock().clone()
}

#[derive(Default)]
struct Writer {
    store: Option<Store>,
    unwritten: HashMap<Key, Totals>,
    /// The quarter of an hour, and the sessions that have a row in it.
    sessions: (i64, HashSet<SessionKey>),
    days: Option<u16>,
    since_start: Totals,
}

/// The calls of one batch to one route and model.
struct ModelCalls {
    model: String,
    price: Option<Price>,
    sums: HashMap<(Option<SessionKey>, Basis), Sum>,
}

/// With the name of its session.
type Sum = (Option<Arc<str>>, Totals);

impl Writer {
    fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let first = if self.unwritten.is_empty() {
                messages.recv().ok()
            } else {
                messages.recv_timeout(RETRY).ok()
            };
            if matches!(first, Some(Message::Call(_))) {
                // Nobody waits on the queue meanwhile, so sending to it wakes no thread.
                thread::park_timeout(GATHER);
            }
            let mut flushes = Vec::new();
            let batch = first.into_iter().chain(messages.try_iter().take(MAX_QUEUED));
            let now = jiff::Timestamp::now().as_second();
            self.take(
                now,
                batch.filter_map(|message| match message {
                    Message::Call(call) => Some(call),
                    Message::Flush(answer) => {
                        flushes.push(answer);
                        None
                    }
                }),
            );
            // An exit does not wait for a file that has just failed.
            if !self.unwritten.is_empty() && (flushes.is_empty() || problem().is_none()) {
                self.write(now);
            }
            if !self.unwritten.is_empty() && !flushes.is_empty() {
                self.save_pending_rows();
            }
            flushes.into_iter().for_each(|answer| _ = answer.send(self.since_start));
        }
    }

    fn take(&mut self, now: i64, calls: impl Iterator<Item = Ended>) {
        let at = now.div_euclid(QUARTER) * QUARTER;
        if self.sessions.0 != at {
            self.sessions = (at, HashSet::default());
        }
        let mut batch: HashMap<(*const Route, String), (Arc<Route>, ModelCalls)> = HashMap::default();
        let mut taken = 0;
        for Ended { route, asked_model, session, totals, may_be_billed, prompt, days } in calls {
            (taken, self.days) = (taken + 1, days);
            let (_, same_model) =
                batch.entry((Arc::as_ptr(&route), asked_model)).or_insert_with_key(|(_, asked)| {
                    let model = route.model(asked);
                    let same_model = ModelCalls {
                        model: label(model),
                        price: self.price(&route, model),
                        sums: HashMap::default(),
                    };
                    (route, same_model)
                });
            let (basis, dollars) = cost(&totals, may_be_billed, prompt, same_model.price.as_ref());
            let totals = totals.priced(basis, dollars);
            self.since_start.add(&totals);
            if days != Some(0) {
                let (session, name) = session.filter(|(key, _)| self.has_row_for(*key)).unzip();
                same_model
                    .sums
                    .entry((session, basis))
                    .or_insert((name.flatten(), Totals::default()))
                    .1
                    .add(&totals);
            }
        }
        QUEUED.fetch_sub(taken, Relaxed);
        for (route, same_model) in batch.into_values() {
            for ((session, basis), (session_name, totals)) in same_model.sums {
                let key = Key {
                    at,
                    route: route.name.clone(),
                    model: same_model.model.clone(),
                    session: session.map(|key| key.to_string()).unwrap_or_default(),
                    basis,
                    provider: route.config.provider.name().into(),
                    session_name,
                };
                if self.unwritten.len() < MAX_UNWRITTEN || self.unwritten.contains_key(&key) {
                    self.unwritten.entry(key).or_default().add(&totals);
                }
            }
        }
    }

    fn has_row_for(&mut self, session: SessionKey) -> bool {
        let sessions = &mut self.sessions.1;
        sessions.contains(&session) || sessions.len() < MAX_SESSIONS && sessions.insert(session)
    }

    fn price(&mut self, route: &Route, model: &str) -> Option<Price> {
        route.settings::<Prices>().of(model).or_else(|| {
            if self.store.is_none() {
                self.store = Store::existing(&super::store::path()?).ok()?;
            }
            let url = route.config.format_base_url();
            self.store.as_ref()?.price(Some(&url), route.config.provider.name(), &route.name, model).ok()?
        })
    }

    fn write(&mut self, now: i64) {
        let oldest = self.days.filter(|days| *days > 0).map(|days| now - i64::from(days) * 24 * 3600);
        let add = |mut store: Store| store.add(self.unwritten.iter(), oldest).map(|()| store);
        // The file may have been moved or replaced since it was opened, so a failure is followed by a new opening.
        let kept =
            self.store.take().map(add).filter(|result| result.as_ref().err().is_none_or(Error::is_locked));
        let problem = match kept.unwrap_or_else(|| Store::create().and_then(add)) {
            Ok(mut store) => {
                pending::merge_files(&mut store);
                self.store = Some(store);
                None
            }
            // A service with no home has not asked for a record.
            Err(Error::NoFolder) => None,
            Err(error) => Some(error.explained()),
        };
        if problem.is_none() {
            self.unwritten.clear();
        }
        let was_fine = std::mem::replace(&mut *PROBLEM.lock(), problem.clone()).is_none();
        if let Some(problem) = problem.filter(|_| was_fine) {
            tracing::warn!("{problem}");
        }
    }

    /// Saves the unwritten rows beside the record, and adds the result to the reported problem.
    fn save_pending_rows(&mut self) {
        let rows = std::mem::take(&mut self.unwritten);
        let calls = counted(rows.values().map(|totals| totals.calls).sum(), "call");
        let saved =
            pending::get_directory().and_then(|path| pending::save_rows(&path, rows.iter()).map(|()| path));
        let result = match saved {
            Ok(directory) => format!("; saved {calls} in {}, to be added later", directory.display()),
            Err(error) => format!("; {calls} could not be recorded ({error})"),
        };
        PROBLEM.lock().get_or_insert_default().push_str(&result);
    }
}

/// The provider's own figure beats a price, but it does not cover the attempts that reported nothing.
fn cost(call: &Totals, may_be_billed: bool, prompt: u64, price: Option<&Price>) -> (Basis, f64) {
    let prompt = if prompt > 0 { prompt } else { call.tokens.estimated_input };
    let (reported, estimated) = price.map_or((0.0, 0.0), |price| price.charge(call.tokens, prompt));
    match (call.has_tokens(), may_be_billed) {
        _ if call.tokens.cost_nanos > 0 => (Basis::Reported, call.tokens.cost_nanos as f64 / 1e9 + estimated),
        (true, _) if price.is_some() => (Basis::Listed, reported + estimated),
        (true, _) => (Basis::Unlisted, 0.0),
        (false, true) => (Basis::Uncounted, 0.0),
        (false, false) => (Basis::Nothing, 0.0),
    }
}
