//! The wait that an error's body asks for.

use std::time::Duration;

use crate::dialect::ProviderError;
use crate::wire::headers::seconds;

/// Gemini's `retryDelay`, or words such as "try again in 1m2.5s".
pub fn wait_in_body(error: &ProviderError) -> Option<Duration> {
    let delay = error.details.items().find_map(|entry| entry.get("retryDelay").text());
    delay.and_then(|delay| leading_duration(&delay)).or_else(|| {
        let message = error.message.to_lowercase();
        let leads = ["try again in ", "try again after ", "retry in ", "retry after "];
        leads.iter().find_map(|lead| leading_duration(message.split_once(lead)?.1))
    })
}

fn leading_duration(text: &str) -> Option<Duration> {
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let (count, rest) = (seconds(number)?, rest.trim_start());
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
    let part = match unit {
        "ms" | "milliseconds" => count / 1000,
        "s" | "sec" | "second" | "seconds" => count,
        "m" | "minute" | "minutes" => count.saturating_mul(60),
        "h" | "hour" | "hours" => count.saturating_mul(3600),
        _ => return None,
    };
    let smaller =
        matches!(unit, "h" | "m").then(|| leading_duration(rest.get(..16).unwrap_or(rest))).flatten();
    Some(part.saturating_add(smaller.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_are_read_from_the_body() {
        for (body, millis) in [
            (r#"{"error":{"details":[{},{"retryDelay":"34.5s"}]}}"#, Some(34_500)),
            (r#"{"error":{"message":"max RPM: 3, please try again after 1 seconds"}}"#, Some(1000)),
            (r#"{"error":{"message":"Please try again in 1m2.5s. Visit"}}"#, Some(62_500)),
            (r#"{"error":{"message":"Please try again in 250ms."}}"#, Some(250)),
            (r#"{"error":{"message":"Please try again in a while"}}"#, None),
        ] {
            assert_eq!(
                wait_in_body(&ProviderError::read(body.as_bytes())),
                millis.map(Duration::from_millis),
                "{body}"
            );
        }
    }
}
