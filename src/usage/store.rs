//! The SQLite file, which any number of proxies write to at once.
//!
//! It uses SQLite's default journal rather than WAL. So it is one file, it can be read in a read-only folder, it works
//! in a home folder on a network, and a writer notices when the user has moved it away.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, Row, TransactionBehavior, params_from_iter};

use super::totals::Basis;
use super::{Error, Grouping, Totals};
use crate::core::{Usage, folder};

const VERSION: i64 = 1;
/// How long to wait for another process to finish with the file.
const BUSY: Duration = Duration::from_secs(2);
const COUNTS: [&str; 11] = [
    "calls",
    "failed",
    "hidden_failures",
    "input",
    "cached",
    "cache_write",
    "output",
    "estimated_input",
    "estimated_output",
    "wasted",
    "saved",
];

pub struct Store {
    pub(super) database: Connection,
}

/// What the calls of one row have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub at: i64,
    pub route: Arc<str>,
    pub model: String,
    pub session: String,
    pub basis: Basis,
    pub provider: String,
    pub session_name: Option<Arc<str>>,
}

pub fn path() -> Option<PathBuf> {
    Some(folder::state()?.join("usage.db"))
}

impl Store {
    pub fn create() -> Result<Self, Error> {
        Self::create_at(&path().ok_or(Error::NoFolder)?)
    }

    pub fn create_at(path: &Path) -> Result<Self, Error> {
        path.parent().map_or(Ok(()), folder::create_private)?;
        // SQLite would let others read a file that it made. It gives the journal the file's mode.
        match folder::private_file().create_new(true).open(path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
            file => drop(file),
        }
        let mut store = Self::connect(path)?;
        if is_blank(&store.database)? {
            store.write(|_| Ok(()))?;
        }
        Ok(store)
    }

    /// For reading. `None` if nothing has been recorded yet.
    pub fn existing(path: &Path) -> Result<Option<Self>, Error> {
        if !path.try_exists()? {
            return Ok(None);
        }
        let store = Self::connect(path)?;
        Ok((!is_blank(&store.database)?).then_some(store))
    }

    fn connect(path: &Path) -> Result<Self, Error> {
        // Even a reader may have to undo the half-done write of a process that was killed.
        let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        database.busy_timeout(BUSY)?;
        database.pragma_update(None, "synchronous", "NORMAL")?;
        Ok(Self { database })
    }

    /// Does all of `work` or none. The format is checked each time, since a newer proxy may have changed it.
    pub fn write(&mut self, work: impl FnOnce(&Connection) -> rusqlite::Result<()>) -> Result<(), Error> {
        let transaction = self.database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if is_blank(&transaction)? {
            transaction.execute_batch(include_str!("schema.sql"))?;
        }
        work(&transaction)?;
        Ok(transaction.commit()?)
    }

    /// Adds to these rows, and forgets those from before `oldest`.
    pub fn add<'a>(
        &mut self,
        rows: impl Iterator<Item = (&'a Key, &'a Totals)>,
        oldest: Option<i64>,
    ) -> Result<(), Error> {
        let upsert = build_upsert(&format!("VALUES ({}?)", "?, ".repeat(7 + COUNTS.len())));
        self.write(|database| {
            let mut upsert = database.prepare(&upsert)?;
            for (key, totals) in rows {
                let texts = [&*key.route, &key.model, &key.session, key.basis.name(), &key.provider];
                let values = [Value::from(key.at)]
                    .into_iter()
                    .chain(texts.map(|text| text.to_owned().into()))
                    .chain([key.session_name.as_deref().map(str::to_owned).into()])
                    .chain(counts(totals).map(|count| integer(count).into()))
                    .chain([totals.dollars.into()]);
                upsert.execute(params_from_iter(values))?;
            }
            oldest
                .map_or(Ok(0), |oldest| database.execute("DELETE FROM usage WHERE at < ?", [oldest]))
                .map(drop)
        })
    }

    /// Adds the rows of the record at `path` and deletes them there. SQLite commits both files atomically, so
    /// neither a crash nor a concurrent writer can add a row twice.
    pub fn move_rows_from(&mut self, path: &Path) -> Result<(), Error> {
        Self::existing(path)?.ok_or(Error::Damaged)?;
        self.database.execute("ATTACH CAST(? AS TEXT) AS source", [path.as_os_str().as_encoded_bytes()])?;
        // Without a `WHERE`, SQLite parses the upsert's `ON` as part of a join.
        let upsert = build_upsert("SELECT * FROM source.usage WHERE true");
        let moved =
            self.write(|database| database.execute_batch(&format!("{upsert}; DELETE FROM source.usage")));
        self.database.execute("DETACH source", [])?;
        moved
    }

    /// The rows from `since` on, merged as far as `by` and their prices allow. Their costs are yet to be set.
    pub fn read(&self, since: i64, by: Option<Grouping>) -> Result<Vec<(Key, Totals, f64)>, Error> {
        let apart = match by {
            Some(Grouping::Day) => ", at",
            Some(Grouping::Session) => ", session",
            _ => "",
        };
        // Unlike `sum`, `total` cannot overflow.
        let sums = COUNTS.map(|count| format!("total({count})")).join(", ");
        let mut select = self.database.prepare(&format!(
            "SELECT min(at), route, model, min(session), basis, provider, max(session_name), total(dollars), {sums}
             FROM usage WHERE at >= ? GROUP BY route, model, basis, provider{apart}"
        ))?;
        let rows = select.query_map([since], |row| {
            let key = Key {
                at: row.get(0)?,
                route: row.get(1)?,
                model: row.get(2)?,
                session: row.get(3)?,
                basis: Basis::from_name(&row.get::<_, String>(4)?).unwrap_or(Basis::Uncounted),
                provider: row.get(5)?,
                session_name: row.get(6)?,
            };
            Ok((key, totals(row, 8)?, row.get(7)?))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

/// The statement that adds `rows`, a `VALUES` or `SELECT` clause, to the sums in the record.
fn build_upsert(rows: &str) -> String {
    let sums = COUNTS.map(|count| format!("{count} = {count} + excluded.{count}")).join(", ");
    format!(
        "INSERT INTO main.usage {rows} ON CONFLICT DO UPDATE SET {sums}, dollars = dollars + excluded.dollars"
    )
}

/// Fails for a file that is not ours to change.
fn is_blank(database: &Connection) -> Result<bool, Error> {
    let ask = "SELECT user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version";
    match database.query_row(ask, [], |row| Ok((row.get(0)?, row.get::<_, i64>(1)?)))? {
        (0, 0) => Ok(true),
        (VERSION, _) => Ok(false),
        (newer, _) if newer > VERSION => Err(Error::Newer(newer)),
        _ => Err(Error::Damaged),
    }
}

pub(super) fn integer(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub(super) fn count(row: &Row, column: usize) -> rusqlite::Result<u64> {
    Ok(row.get::<_, f64>(column)? as u64)
}

/// In the order of `COUNTS`.
fn counts(
    &Totals { calls, failed, hidden_failures, tokens, .. }: &Totals,
) -> impl Iterator<Item = u64> + use<> {
    [calls, failed, hidden_failures].into_iter().chain(tokens.counts())
}

fn totals(row: &Row, first: usize) -> rusqlite::Result<Totals> {
    let mut counts = [0; COUNTS.len()];
    for (value, column) in counts.iter_mut().zip(first..) {
        *value = count(row, column)?;
    }
    let [calls, failed, hidden_failures, tokens @ ..] = counts;
    Ok(Totals { calls, failed, hidden_failures, tokens: Usage::from_counts(tokens, 0), ..Totals::default() })
}
