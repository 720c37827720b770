//! Prices from a models.dev catalogue, which are kept in the record's own file.

use std::collections::BTreeMap;

use rusqlite::params;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Error;
use super::prices::{Price, Rates};
use super::store::{Store, count, integer};

pub const MODELS_DEV: &str = "https://models.dev/api.json";

/// The catalogue's names for the built-in providers that it calls otherwise.
const OTHER_NAMES: [(&str, &str); 3] =
    [("gemini", "google"), ("moonshot", "moonshotai"), ("moonshot-cn", "moonshotai-cn")];

#[derive(Deserialize)]
struct Seller<'a> {
    api: Option<String>,
    #[serde(borrow)]
    models: BTreeMap<String, &'a RawValue>,
}

#[derive(Deserialize)]
struct Model {
    cost: Cost,
}

#[derive(Deserialize)]
struct Cost {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    #[serde(default)]
    tiers: Vec<Cost>,
    /// In one of `tiers`, the size of prompt that it starts above.
    tier: Option<Tier>,
    /// What older catalogues have in place of `tiers`.
    context_over_200k: Option<Box<Cost>>,
}

#[derive(Deserialize)]
struct Tier {
    size: u64,
}

impl Cost {
    fn price(&self) -> Option<Price> {
        let mut tiers: Vec<_> =
            self.tiers.iter().filter_map(|it| Some((it.tier.as_ref()?.size, it))).collect();
        if tiers.is_empty() {
            tiers.extend(self.context_over_200k.as_deref().map(|cost| (200_000, cost)));
        }
        let rates = |&Self { input, output, cache_read, cache_write, .. }| {
            Some(Rates { input, output, cache_read, cache_write }).filter(|rates| rates.is_sound())
        };
        let all = [(0, self)].into_iter().chain(tiers).map(|(above, cost)| Some((above, rates(cost)?)));
        all.collect::<Option<_>>().map(Price)
    }
}

/// Replaces the stored catalogue with the one in `json`, and returns how many models have a price.
pub fn load_catalogue(json: &[u8]) -> Result<usize, String> {
    let listed = read(json);
    if listed.is_empty() {
        return Err(
            "it is not a models.dev catalogue (api.json), or has no price; nothing was changed".into()
        );
    }
    let stored = Store::create().and_then(|mut store| store.replace_prices(&listed));
    stored.map(|()| listed.len()).map_err(|error| error.explained())
}

struct Listing {
    seller: String,
    api: Option<String>,
    model: String,
    price: Price,
}

/// Leaves out a provider or a model that it cannot read, whose price then stays unknown.
fn read(json: &[u8]) -> Vec<Listing> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let sellers: BTreeMap<String, &RawValue> = serde_json::from_slice(json).unwrap_or_default();
    let mut listed = Vec::new();
    for (name, seller) in sellers {
        let Ok(Seller { api, models }) = serde_json::from_str(seller.get()) else { continue };
        listed.extend(models.into_iter().filter_map(|(model, text)| {
            let price = serde_json::from_str::<Model>(text.get()).ok()?.cost.price()?;
            Some(Listing {
                seller: name.clone(),
                api: api.as_deref().map(base).map(Into::into),
                model,
                price,
            })
        }));
    }
    listed
}

/// Base URLs are written both with and without their `/v1`.
fn base(url: &str) -> &str {
    url.trim_end_matches('/').trim_end_matches("/v1")
}

impl Store {
    fn replace_prices(&mut self, listed: &[Listing]) -> Result<(), Error> {
        self.write(|database| {
            database.execute("DELETE FROM prices", [])?;
            let mut insert =
                database.prepare("INSERT OR REPLACE INTO prices VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
            for Listing { seller, api, model, price } in listed {
                for &(above, Rates { input, output, cache_read, cache_write }) in &price.0 {
                    insert.execute(params![
                        model,
                        seller,
                        integer(above),
                        api,
                        input,
                        output,
                        cache_read,
                        cache_write
                    ])?;
                }
            }
            Ok(())
        })
    }

    /// The model's price at the catalogue's provider that has this URL, or else the name of this provider or route.
    pub fn price(
        &self,
        url: Option<&str>,
        provider: &str,
        route: &str,
        model: &str,
    ) -> Result<Option<Price>, Error> {
        let provider =
            OTHER_NAMES.iter().find(|(ours, _)| *ours == provider).map_or(provider, |(_, name)| name);
        let mut select = self.database.prepare(
            "SELECT above, input, output, cache_read, cache_write FROM prices WHERE model = ?1 AND provider = (
                 SELECT provider FROM prices WHERE model = ?1 AND (api = ?2 OR provider IN (?3, ?4))
                 ORDER BY api = ?2 AND api IS NOT NULL DESC, provider = ?3 DESC LIMIT 1)
             ORDER BY above",
        )?;
        let model = model.trim_start_matches("models/");
        let tiers = select.query_map(params![model, url.map_or("", base), provider, route], |row| {
            let (input, output) = (row.get(1)?, row.get(2)?);
            Ok((count(row, 0)?, Rates { input, output, cache_read: row.get(3)?, cache_write: row.get(4)? }))
        })?;
        let tiers: Vec<_> = tiers.collect::<Result<_, _>>()?;
        Ok((!tiers.is_empty()).then_some(Price(tiers)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_model_is_priced_only_by_the_provider_that_served_it() {
        let cost = |input: f64| json!({"cost": {"input": input, "output": 1}});
        let long = json!({"input": 8, "output": 9, "tier": {"type": "context", "size": 272_000}});
        let catalogue = json!({
            "google": {"models": {"M": cost(1.0), "free?": {}, "odd": cost(-1.0)}},
            "zai": {"api": "https://z.example/paas", "models": {"m": cost(2.0)}},
            "plan": {"api": "https://z.example/coding/v1/", "models": {"m": cost(0.0)}},
            "openai": {"models": {
                "new": {"cost": {"input": 4, "output": 5, "tiers": [long], "context_over_200k": long}},
                "old": {"cost": {"input": 4, "output": 5, "context_over_200k": long}},
            }},
            "broken": 7,
        });
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::create_at(&folder.path().join("usage.db")).unwrap();
        store.replace_prices(&read(format!("\u{feff}{catalogue}").as_bytes())).unwrap();
        let tiers = |url, provider, route, model| {
            let price = store.price(url, provider, route, model).unwrap();
            price.map_or(vec![], |price| price.0.iter().map(|(above, rates)| (*above, rates.input)).collect())
        };
        assert_eq!(tiers(None, "gemini", "main", "models/m"), [(0, 1.0)]);
        assert_eq!(tiers(Some("https://z.example/coding"), "zai", "zai", "m"), [(0, 0.0)]);
        assert_eq!(tiers(Some("https://other.example"), "generic", "zai", "m"), [(0, 2.0)]);
        assert_eq!(tiers(None, "openai", "main", "new"), [(0, 4.0), (272_000, 8.0)]);
        assert_eq!(tiers(None, "openai", "main", "old"), [(0, 4.0), (200_000, 8.0)]);
        for (provider, model) in [("generic", "m"), ("gemini", "free?"), ("gemini", "odd"), ("gemini", "new")]
        {
            assert_eq!(tiers(None, provider, "main", model), []);
        }
    }
}
