//! The settings by which one route's requests reach another: `fallback` and `serves`.

use std::collections::BTreeMap;

use super::RouteConfig;
use crate::core::setting::ConfigError;
use crate::core::setting::error::{ensure, unknown};
use crate::route::General;

/// Checks each fallback, and tells each route which of its models are to stand in.
pub fn link_fallbacks(routes: &mut [RouteConfig]) -> Result<(), ConfigError> {
    let mut stand_ins = Vec::new();
    for route in &*routes {
        let setting = format!("routes.{}.fallback", route.name);
        for (name, model) in route.fallbacks() {
            let found = routes.iter().position(|other| other.name.eq_ignore_ascii_case(name));
            let names = routes.iter().map(|other| &*other.name);
            let found = found.ok_or_else(|| ConfigError::new(&*setting, unknown("route", name, names)))?;
            ensure(model != Some(""), &setting, "a model's name must follow the `/`")?;
            ensure(
                model.is_some() || routes[found].name != route.name,
                &setting,
                &format!(
                    "a route cannot be its own fallback; for another of its models, write \"{name}/MODEL\""
                ),
            )?;
            stand_ins.extend(model.map(|model| (found, model.to_owned())));
        }
    }
    for (route, model) in stand_ins {
        routes[route].base.stand_ins.insert(model);
    }
    Ok(())
}

/// Checks `serves`. Where `/v1` has no default route, a route that holds a key serves its provider's own models.
pub fn share_out_models(routes: &mut [RouteConfig], general: &General) -> Result<(), ConfigError> {
    let mut claimed = BTreeMap::new();
    for route in &*routes {
        let setting = format!("routes.{}.serves", route.name);
        for pattern in &route.serves {
            let is_pattern = !pattern.is_empty() && pattern.matches('*').count() <= 1;
            ensure(is_pattern, &setting, "each entry must be a model's name, with at most one `*`")?;
            if let Some(other) = claimed.insert(pattern.to_ascii_lowercase(), route.name.clone()) {
                let problem =
                    format!("route `{other}` already serves {pattern:?}; make one the other's `fallback`");
                return Err(ConfigError::new(setting, problem));
            }
        }
    }
    for RouteConfig { base: route, .. } in routes {
        if general.default_route.is_none() && route.key.is_some() && route.serves.is_empty() {
            let usual =
                route.provider.facts().models.iter().filter(|pattern| !claimed.contains_key(**pattern));
            route.serves = usual.map(|pattern| pattern.to_string()).collect();
        }
    }
    Ok(())
}
