//! Rewrites a schema into one that takes what the program behind it takes.

use serde_json::{Map, Value, json};

use super::leniency::Leniency;

/// Holds the keywords that a value must fit once it has been coerced.
pub const COERCED: &str = "x-steadfast-coerced";
const BOUNDS: [&str; 5] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];

type Keywords = Map<String, Value>;

pub fn rewrite(schema: &mut Value, leniency: Leniency) {
    let Some(keywords) = schema.as_object_mut() else { return };
    from_openapi(keywords);
    relax_object(keywords, leniency);
    for (keyword, argument) in keywords.iter_mut() {
        match (keyword.as_str(), argument) {
            // These hold data, not schemas.
            ("const" | "enum" | "default" | "examples", _) => {}
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|inner| rewrite(inner, leniency));
            }
            (_, Value::Array(list)) => list.iter_mut().for_each(|inner| rewrite(inner, leniency)),
            (_, inner) => rewrite(inner, leniency),
        }
    }
    relax_value(keywords, leniency);
    if keywords.remove("nullable") == Some(true.into()) {
        // The other keywords say nothing of null, and stay where references can find them.
        let unless_null =
            take(keywords, &["type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", COERCED]);
        add_condition(keywords, json!({ "if": { "type": "null" }, "else": unless_null }));
    }
}

pub fn add_condition(keywords: &mut Keywords, condition: Value) {
    match keywords.get_mut("allOf") {
        Some(Value::Array(conditions)) => conditions.push(condition),
        _ => _ = keywords.insert("allOf".into(), json!([condition])),
    }
}

/// OpenAPI, as Gemini writes it: types in capitals, numbers in strings, and a flag that makes a bound exclusive.
fn from_openapi(keywords: &mut Keywords) {
    let unquote = |value: &mut Value| {
        if let Some(number) = value.as_str().and_then(|text| text.parse().ok()) {
            *value = Value::Number(number);
        }
    };
    if let Some(Value::String(name)) = keywords.get_mut("type") {
        name.make_ascii_lowercase();
    }
    let is_numeric = matches!(type_of(keywords), "integer" | "number");
    for (keyword, argument) in keywords.iter_mut() {
        match argument {
            Value::Array(choices) if keyword == "enum" && is_numeric => choices.iter_mut().for_each(unquote),
            count if keyword.starts_with("min") || keyword.starts_with("max") => unquote(count),
            _ => {}
        }
    }
    for (bound, flag) in [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")] {
        if let Some(is_exclusive) = keywords.get(flag).and_then(Value::as_bool) {
            keywords.remove(flag);
            let limit = is_exclusive.then(|| keywords.remove(bound)).flatten();
            keywords.extend(limit.map(|limit| (flag.into(), limit)));
        }
    }
}

fn relax_object(keywords: &mut Keywords, leniency: Leniency) {
    if leniency.ignores_unknown_keys() && keywords.get("additionalProperties") == Some(&false.into()) {
        keywords.remove("additionalProperties");
    }
    let Some(Value::Object(mut properties)) = keywords.remove("properties") else { return };
    if let Some(Value::Array(required)) = keywords.get_mut("required") {
        required.retain(|name| {
            !name.as_str().and_then(|name| properties.get(name)).is_some_and(|it| leniency.fills_in(it))
        });
    }
    if leniency.ignores_optional_null() {
        let required = keywords.get("required").and_then(Value::as_array).into_iter().flatten();
        let required: std::collections::HashSet<_> = required.filter_map(Value::as_str).collect();
        let optional =
            properties.iter_mut().filter(|(name, it)| it.is_object() && !required.contains(name.as_str()));
        optional.for_each(|(_, property)| property["nullable"] = true.into());
    }
    if leniency.mends_arguments() {
        // An unknown key may be another name for a required one.
        let only_known = json!({ "propertyNames": { "enum": properties.keys().collect::<Vec<_>>() } });
        let required = take(keywords, &["required"]);
        add_condition(keywords, json!({ "if": only_known, "then": required }));
    }
    keywords.insert("properties".into(), properties.into());
}

fn relax_value(keywords: &mut Keywords, leniency: Leniency) {
    // Leniency can make a second alternative fit, where the reader takes the first.
    if !leniency.is_literal()
        && let Some(alternatives) = keywords.remove("oneOf")
    {
        add_condition(keywords, json!({ "anyOf": alternatives }));
    }
    if leniency.drops_repeats() {
        keywords.remove("uniqueItems");
    }
    if leniency.mends_arguments() {
        take(keywords, &BOUNDS);
    }
    // A pattern says more exactly what its author takes.
    if keywords.contains_key("pattern") {
        keywords.remove("format");
    }
    let format = keywords.get("format").and_then(Value::as_str).unwrap_or("");
    if leniency.takes_seconds_as(format) {
        keywords.insert("type".into(), json!(["string", "number"]));
    }
    if leniency.coerces_to(type_of(keywords)) {
        let coerced = take(keywords, &[&BOUNDS[..], &["type", "enum", "const"]].concat());
        keywords.insert(COERCED.into(), coerced);
    }
}

fn type_of(keywords: &Keywords) -> &str {
    keywords.get("type").and_then(Value::as_str).unwrap_or("")
}

/// Moves these keywords out, into a schema of their own.
fn take(keywords: &mut Keywords, names: &[&str]) -> Value {
    Value::Object(names.iter().filter_map(|name| keywords.remove_entry(*name)).collect())
}
