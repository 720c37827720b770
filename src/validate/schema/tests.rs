use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::wire::json::Json;

fn within(time: Duration, schema: &Value, value: &Value) -> Result<usize, Unusable> {
    let text = schema.to_string();
    let schema = Schema { json: Json::parse(text.as_bytes()).unwrap(), is_strict: false };
    assert_eq!(excess(schema), None);
    faults(schema, value, Agent::Other, Instant::now() + time).map(|faults| faults.len())
}

fn count(schema: &Value, value: &Value) -> Result<usize, Unusable> {
    within(Duration::from_secs(600), schema, value)
}

#[test]
fn each_keyword_takes_one_value_and_refuses_another() {
    for [schema, good, bad] in [
            json!([{"type": ["string", "null"]}, null, 1]),
            json!([{"type": "integer"}, 1.0, "1"]),
            json!([{"type": "STRING", "enum": ["a"], "nullable": true}, null, "b"]),
            json!([{"type": "INTEGER", "enum": ["1", "2"]}, 2, 3]),
            json!([{"type": "ARRAY", "minItems": "1"}, [0], []]),
            json!([{"allOf": [{"$ref": "#/$defs/a"}], "nullable": true, "$defs": {"a": {"type": "string"}}}, null, 1]),
            json!([{"title": "N", "type": "integer", "minimum": 2}, "2", "1"]),
            json!([{"const": 1}, 1.0, "1"]),
            json!([{"minimum": 1, "exclusiveMinimum": true}, 2, 1]),
            json!([{"exclusiveMaximum": 1}, 0.5, 1]),
            json!([{"multipleOf": 0.1}, 0.3, 0.35]),
            json!([{"maxLength": 1}, "😀", "ab"]),
            json!([{"pattern": r"^\w+$"}, "José", "a b"]),
            json!([{"pattern": "^(?!a)"}, "b", "a"]),
            json!([{"format": "uri"}, "https://example.org/月球", "the moon"]),
            json!([{"format": "time"}, "12:30:00", "noon"]),
            json!([{"format": "date"}, "2024-02-29", "next week"]),
            json!([{"format": "uuid"}, "123e4567-e89b-12d3-a456-426614174000", "x"]),
            json!([{"uniqueItems": true}, [1, 2], [1, 1]]),
            json!([{"prefixItems": [{"type": "string"}], "items": {"type": "null"}}, ["a", null], ["a", "b"]]),
            json!([{"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "string"}], "additionalItems": false}, ["a"], ["a", "b"]]),
            json!([{"contains": {"const": 1}}, [0, 1], [0]]),
            json!([{"patternProperties": {"^x": {}}, "additionalProperties": false}, {"x1": 0}, {"y": 0}]),
            json!([{"patternProperties": {"^x": {"type": "null"}}}, {"y": 0}, {"x": 0}]),
            json!([{"propertyNames": {"maxLength": 1}}, {"a": 0}, {"ab": 0}]),
            json!([{"dependentRequired": {"a": ["b"]}}, {"b": 0}, {"a": 0}]),
            json!([{"oneOf": [{"minimum": 1}, {"maximum": 2}]}, 3, 1]),
            json!([{"anyOf": [{"minimum": 1}, {"type": "string"}], "not": {"const": 2}}, 1, 2]),
            json!([{"if": {"type": "string"}, "else": {"minimum": 1}}, "a", 0]),
            json!([{"$ref": "#/$defs/a%20b", "$defs": {"a b": {"type": "null"}}}, null, 0]),
        ]
        .map(|row| [0, 1, 2].map(|at| row[at].clone()))
        {
            assert_eq!((count(&schema, &good), count(&schema, &bad)), (Ok(0), Ok(1)), "{schema}");
        }
}

#[test]
fn a_file_that_a_schema_names_is_not_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("schema.json");
    std::fs::write(&path, r#"{"type":"string"}"#).unwrap();
    let schema = json!({"$ref": url::Url::from_file_path(path).unwrap().as_str()});
    assert_eq!(count(&schema, &json!(1)), Err(Unusable));
}

#[test]
fn the_deepest_value_is_checked_to_its_end() {
    let node = json!({"properties": {"next": {"anyOf": [{"allOf": [{"$ref": "#"}]}, {"type": "null"}]}}, "type": "object"});
    let list = |end| (0..126).fold(end, |inner, _| json!({"next": inner}));
    assert_eq!((count(&node, &list(json!(null))), count(&node, &list(json!(1)))), (Ok(0), Ok(1)));
}

fn chain(links: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let next = |n: usize| json!({"$ref": format!("#/$defs/{n}")});
    let links: Value = (0..links)
        .map(|n| link(next(n + 1)))
        .chain([last])
        .enumerate()
        .map(|(n, it)| (n.to_string(), it))
        .collect();
    json!({"$defs": links, "$ref": "#/$defs/0"})
}

#[test]
fn references_that_loop_run_long_or_double_end() {
    assert_eq!(count(&json!({"$ref": "#"}), &json!(1)).unwrap_or(0), 0);
    let long = chain(MAX_REFERENCES - 1, |next| json!({"allOf": [next]}), json!({"type": "string"}));
    assert_eq!(count(&long, &json!("a")), Ok(0));
    let nested = chain(12, |next| (0..120).fold(next, |inner, _| json!({"items": inner})), json!({}));
    assert_eq!(count(&nested, &json!(1)), Ok(0));
    for keyword in ["anyOf", "oneOf", "allOf"] {
        let doubling = chain(60, |next| json!({keyword: [next, next]}), json!({"type": "string"}));
        assert_ne!(within(Duration::from_millis(50), &doubling, &json!(1)), Ok(0), "{keyword}");
    }
}

#[test]
fn the_deepest_flat_schema_fits_an_ordinary_stack() {
    let schema =
        (1..MAX_DEPTH).fold(json!({"type": "null"}), |inner, _| json!({"items": inner, "nullable": true}));
    let value = (1..MAX_DEPTH).fold(json!(1), |inner, _| json!([inner]));
    // Only the first check has the thread that compiles.
    assert_eq!([count(&schema, &value), count(&schema, &value)], [Ok(1), Ok(1)]);
}

#[test]
fn a_wide_schema_is_not_tried_on_a_large_value() {
    let wide = json!({"allOf": vec![json!({"items": {"minimum": 0}}); 500]});
    assert_eq!((count(&wide, &json!([0])), count(&wide, &vec![0; 100_000].into())), (Ok(0), Err(Unusable)));
}

/// Keywords with arguments of every wrong kind.
fn jumble() -> impl Strategy<Value = Value> {
    let words: Vec<_> = "type $ref # items prefixItems anyOf oneOf not if then properties required pattern \
            format date enum minimum multipleOf patternProperties dependencies contains title integer 月球月球 ("
            .split_whitespace()
            .collect();
    let word = prop::sample::select(words).prop_map(String::from);
    let leaf = prop_oneof![
        word.clone().prop_map(Value::from),
        (-1..2).prop_map(Value::from),
        any::<bool>().prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((word.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), ..ProptestConfig::default() })]

    #[test]
    fn any_schema_and_value_end_with_a_few_faults_at_most(schema in jumble(), value in jumble()) {
        prop_assert!(within(Duration::from_millis(50), &schema, &value).unwrap_or(0) <= 5);
    }
}
