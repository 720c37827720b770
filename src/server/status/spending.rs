//! The stored record of the last days, for the page's chart.

use axum::extract::State;
use jiff::{ToSpan, ZonedDateTime};
use serde::Serialize;

use super::{Context, Fresh, fresh};
use crate::core::off_thread;
use crate::route::Snapshot;
use crate::usage::{self, Group, Grouping, Report};

const DAYS: i64 = 14;

#[derive(Default, Serialize)]
pub struct Spending {
    /// Every day, with or without calls. Today is the last.
    days: Vec<Group>,
    total: usage::Totals,
    unpriced_models: Vec<String>,
    /// Why the figures are missing, or are not growing.
    problem: Option<String>,
}

pub(super) async fn spending(State(context): State<Context>) -> Fresh<Spending> {
    let read = off_thread(move || read(&context.app.snapshot())).await;
    fresh(read.unwrap_or_else(|problem| Spending { problem: Some(problem), ..Spending::default() }))
}

fn read(snapshot: &Snapshot) -> Result<Spending, String> {
    let first = ZonedDateTime::now().date().saturating_sub((DAYS - 1).days());
    let since = usage::midnight(first).map_err(|error| error.to_string())?;
    let routes: Vec<_> = snapshot.routes.iter().map(|route| (&route.config, route.settings())).collect();
    let Report { mut rows, total, unpriced_models, .. } =
        Report::read(&since, Some(Grouping::Day), &routes).map_err(|error| error.explained())?;
    let day = |key: String| {
        let recorded = rows.iter().position(|row| row.key == key).map(|at| rows.remove(at));
        recorded.unwrap_or(Group { key, ..Group::default() })
    };
    let days = first.series(1.day()).take(DAYS as usize).map(|date| date.to_string()).map(day).collect();
    let off = (snapshot.general.usage_days == Some(0))
        .then(|| "this proxy records nothing, as usage_days is 0".into());
    Ok(Spending { days, total, unpriced_models, problem: off.or_else(usage::problem) })
}
