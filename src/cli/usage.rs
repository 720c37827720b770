//! `steadfast usage`: the stored record, and the loading of prices.

use std::io::{Read, Write};
use std::time::Duration;

use jiff::civil::Date;
use jiff::{Span, ZonedDateTime};
use url::Url;

use super::Error;
use super::text::{printable, table, token_cells};
use crate::attempt::Policies;
use crate::config::{Config, Sources};
use crate::core::{Usage, counted};
use crate::upstream::own_request;
use crate::usage::{self, Grouping, Report, Totals};

/// Ten times the size of the real one.
const MAX_CATALOGUE: usize = 64 << 20;
const DOWNLOAD_PATIENCE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Options {
    /// How far back: such as 7d or 12h, or a date such as 2027-01-31 [default: today]
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<ZonedDateTime>,
    /// One row for each of these
    #[arg(long, ignore_case = true)]
    by: Option<Grouping>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// Take prices from a models.dev catalogue; with no value, download the latest
    #[arg(long, value_name = "FILE|URL", num_args = 0..=1, default_missing_value = usage::MODELS_DEV)]
    #[arg(conflicts_with_all = ["since", "by", "json"])]
    load_prices: Option<String>,
}

/// A span of days goes back to a midnight, so that its first day is whole.
fn since(text: &str) -> Result<ZonedDateTime, String> {
    let (text, now) = (text.trim().to_lowercase(), ZonedDateTime::now());
    let back = |span: Span| {
        let then = now.checked_sub(span.abs())?;
        let has_days =
            [span.get_years().into(), span.get_months(), span.get_weeks(), span.get_days()] != [0; 4];
        if has_days { then.start_of_day() } else { Ok(then) }
    };
    let start = match text.parse::<Date>() {
        Ok(day) => usage::midnight(day),
        Err(_) if text == "today" => now.start_of_day(),
        Err(_) => text.parse().and_then(back),
    };
    start.map_err(|_| "write it like 7d, 12h or 2027-01-31".into())
}

pub async fn usage(options: Options, sources: &Sources, policies: &Policies) -> Result<(), Error> {
    // The record is worth reading even if the settings have a mistake.
    let config = Config::load_without_keys(sources, &policies.names())
        .inspect_err(|error| eprintln!("steadfast: going on without the settings: {error}"))
        .ok();
    let lines = match &options.load_prices {
        Some(source) => {
            let loaded = fetch(source, config.as_ref(), sources)
                .await
                .and_then(|json| Ok(usage::load_catalogue(&json)?));
            let count = loaded.map_err(|error| format!("cannot load the prices: {error}"))?;
            vec![format!("Loaded the prices of {}.", counted(count as u64, "model"))]
        }
        None => {
            let start = options.since.clone().map_or_else(|| ZonedDateTime::now().start_of_day(), Ok)?;
            let routes = config.as_ref().map_or(&[][..], |config| &config.routes);
            let routes: Vec<_> = routes.iter().map(|route| (&route.base, &route.tables.prices)).collect();
            let report = Report::read(&start, options.by, &routes).map_err(|error| error.explained())?;
            let period =
                options.since.map_or("today".into(), |start| format!("since {}", start.strftime("%F %R")));
            match options.json {
                true => vec![serde_json::to_string(&report)?],
                false => lines(&report, &period).iter().map(|line| printable(line)).collect(),
            }
        }
    };
    Ok(writeln!(std::io::stdout(), "{}", lines.join("\n"))?)
}

async fn fetch(source: &str, config: Option<&Config>, sources: &Sources) -> Result<Vec<u8>, Error> {
    let mut json = Vec::new();
    if let Some(url) = Url::parse(source).ok().filter(|url| url.scheme().starts_with("http")) {
        let egress = match config {
            Some(config) => config.select_egress(&url, true),
            None => sources.get_network().select_egress(&url, true, Vec::new()),
        };
        let request = own_request::request(http::Method::GET, url, &egress, DOWNLOAD_PATIENCE)?;
        let mut response = request.send().await.map_err(own_request::problem)?;
        if !response.status().is_success() {
            return Err(format!("the server answered {}", response.status()).into());
        }
        while json.len() <= MAX_CATALOGUE
            && let Some(chunk) = response.chunk().await.map_err(own_request::problem)?
        {
            json.extend_from_slice(&chunk);
        }
    } else {
        std::fs::File::open(source)?.take(MAX_CATALOGUE as u64 + 1).read_to_end(&mut json)?;
    }
    if json.len() > MAX_CATALOGUE { Err("it is larger than 64 MiB".into()) } else { Ok(json) }
}

fn lines(report: &Report, period: &str) -> Vec<String> {
    let total = &report.total;
    if total.calls == 0 {
        return vec![format!("No call is recorded {period}.")];
    }
    let mut lines = Vec::new();
    if let Some(by) = report.by {
        let heading = format!("{by:?}").to_uppercase();
        let name = if by == Grouping::Session { "NAME" } else { "" };
        let columns =
            [&heading, "CALLS", "FAILED", "HIDDEN", "IN", "OUT", "CACHED", "WASTED", "SAVED", "COST", name];
        lines = table(columns, report.rows.iter().map(row).collect());
        lines.push(String::new());
    }
    let (failed, hidden) = (total.failed, counted(total.hidden_failures, "failure"));
    lines.push(format!("{} {period}: {failed} failed, {hidden} hidden", counted(total.calls, "call")));
    lines.extend(token_lines(total.tokens));
    lines.push(cost_line(total));
    if !report.unpriced_models.is_empty() {
        let models = report.unpriced_models.join(", ");
        lines.push(format!("no price for {models}: set [prices], or run `steadfast usage --load-prices`"));
    }
    lines
}

fn row(group: &usage::Group) -> [String; 11] {
    let Totals { calls, failed, hidden_failures, tokens, .. } = group.totals;
    let [calls, failed, hidden] = [calls, failed, hidden_failures].map(|count| count.to_string());
    let [input, output, cached] = token_cells(tokens);
    let [wasted, saved] =
        [tokens.wasted, tokens.saved].map(|count| if count > 0 { format!("~{count}") } else { "0".into() });
    let key = if group.key.is_empty() { "(other)".into() } else { group.key.clone() };
    let name = group.name.clone().unwrap_or_default();
    [key, calls, failed, hidden, input, output, cached, wasted, saved, group.totals.cost(), name]
}

/// What providers reported, and then what was estimated.
pub fn token_lines(tokens: Usage) -> Vec<String> {
    let Usage { input, cached, output, estimated_input, estimated_output, wasted, saved, .. } = tokens;
    let [.., share] = token_cells(tokens);
    let mut lines = vec![match (input, output) {
        (0, 0) => "no token counts were reported".into(),
        _ => format!("tokens: {input} in, of which {cached} cached ({share}); {output} out"),
    }];
    if estimated_input > 0 || estimated_output > 0 {
        lines.push(format!(
            "estimated, for attempts that reported none: ~{estimated_input} more in; ~{estimated_output} more out"
        ));
    }
    if wasted > 0 || saved > 0 {
        lines
            .push(format!("estimated: failures wasted ~{wasted} output tokens, and recovery saved ~{saved}"));
    }
    lines
}

pub fn cost_line(total: &Totals) -> String {
    let unknown =
        (total.unpriced_calls > 0).then(|| format!(" for {}", counted(total.unpriced_calls, "call")));
    let estimate = if total.is_estimate { " (partly estimated)" } else { "" };
    format!("cost: {}{}{estimate}", total.cost(), unknown.unwrap_or_default())
}
