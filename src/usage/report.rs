//! Reads the record, for `steadfast usage` and the page.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::Serialize;

use super::prices::Price;
use super::store::{self, Key, Store};
use super::totals::Basis;
use super::{Error, Prices, Totals, pending};
use crate::route::RouteSettings;

/// The length of time that one row covers, in seconds.
pub const QUARTER: i64 = 15 * 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    Day,
    Model,
    Session,
    Route,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub since: Timestamp,
    pub by: Option<Grouping>,
    pub total: Totals,
    /// Days in their order; anything else with the dearest first.
    pub rows: Vec<Group>,
    pub unpriced_models: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Group {
    /// A date, a model, a session's id or a route.
    pub key: String,
    /// What the client called the session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(flatten)]
    pub totals: Totals,
}

/// The start of a day in the user's time zone.
pub fn midnight(day: Date) -> Result<ZonedDateTime, jiff::Error> {
    day.to_zoned_datetime(TimeZone::system())
}

impl Report {
    /// `routes` has today's settings and prices, for calls that had no price when they were made.
    pub fn read(
        since: &ZonedDateTime,
        by: Option<Grouping>,
        routes: &[(&RouteSettings, &Prices)],
    ) -> Result<Self, Error> {
        let start = since.timestamp().as_second().div_euclid(QUARTER) * QUARTER;
        let start_time = Timestamp::from_second(start).unwrap_or(Timestamp::MIN);
        let mut report = Self {
            since: start_time,
            by,
            total: Totals::default(),
            rows: Vec::new(),
            unpriced_models: Vec::new(),
        };
        let Some(store) = Store::existing(&store::path().ok_or(Error::NoFolder)?)? else { return Ok(report) };
        let mut prices: HashMap<(Arc<str>, String, String), Option<Price>> = HashMap::new();
        let mut groups: BTreeMap<String, Group> = BTreeMap::new();
        let mut rows = store.read(start, by)?;
        // Read last, so that a concurrent merge cannot make a row count twice.
        let read_pending = |path: PathBuf| Store::existing(&path).ok()??.read(start, by).ok();
        rows.extend(pending::list_files().into_iter().filter_map(read_pending).flatten());
        for (key, counts, dollars) in rows {
            let mut totals = counts.priced(key.basis, dollars);
            if key.basis == Basis::Unlisted {
                let known = prices.entry((key.route.clone(), key.provider.clone(), key.model.clone()));
                match known.or_insert_with(|| late_price(&store, &key, routes)) {
                    Some(price) => {
                        let (reported, estimated) =
                            price.charge(counts.tokens, counts.tokens.input / counts.calls.max(1));
                        totals = counts.priced(Basis::Listed, reported + estimated);
                    }
                    None => report.unpriced_models.push(key.model.clone()),
                }
            }
            report.total.add(&totals);
            let Some(by) = by else { continue };
            let group = groups.entry(by.key(&key, since.time_zone())).or_default();
            group.totals.add(&totals);
            if by == Grouping::Session {
                group.name = group.name.take().or(key.session_name.as_deref().map(Into::into));
            }
        }
        report.unpriced_models.sort();
        report.unpriced_models.dedup();
        report.rows = groups.into_iter().map(|(key, group)| Group { key, ..group }).collect();
        if by != Some(Grouping::Day) {
            let dollars = |group: &Group| group.totals.dollars.unwrap_or_default();
            report
                .rows
                .sort_by(|a, b| dollars(b).total_cmp(&dollars(a)).then(b.totals.calls.cmp(&a.totals.calls)));
        }
        Ok(report)
    }
}

fn late_price(store: &Store, key: &Key, routes: &[(&RouteSettings, &Prices)]) -> Option<Price> {
    let route =
        routes.iter().find(|(route, _)| *route.name == *key.route && route.provider.name() == key.provider);
    let url = route.map(|(route, _)| route.format_base_url());
    let listed = || store.price(url.as_deref(), &key.provider, &key.route, &key.model).ok()?;
    // A route that is gone, such as one that `run` made, has the prices that all routes inherit.
    let priced = route.or_else(|| routes.iter().find(|(route, _)| !route.is_configured));
    priced.and_then(|(_, prices)| prices.of(&key.model)).or_else(listed)
}

impl Grouping {
    fn key(self, row: &Key, zone: &TimeZone) -> String {
        match self {
            Self::Day => {
                zone.to_datetime(Timestamp::from_second(row.at).unwrap_or_default()).date().to_string()
            }
            Self::Model => row.model.clone(),
            Self::Session => row.session.clone(),
            Self::Route => row.route.to_string(),
        }
    }
}
