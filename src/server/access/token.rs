//! The access token, with which a caller of any account may do everything.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, StatusCode, header};

use crate::core::Failure;
use crate::upstream::credentials;
use crate::wire::headers;

/// Checks that the request has one of `tokens`, and takes it out.
pub fn check<'a>(
    tokens: impl IntoIterator<Item = &'a str>,
    headers: &mut HeaderMap,
    query: &mut Option<String>,
) -> Result<(), Failure> {
    // Hashes compare in constant time.
    let expected: Vec<_> = tokens.into_iter().map(|token| blake3::hash(token.as_bytes())).collect();
    let is_token = |presented: &[u8]| expected.contains(&blake3::hash(presented));
    let is_in_own_header = headers.remove(&headers::TOKEN).is_some_and(|value| is_token(value.as_bytes()));
    let is_key = credentials::presented(headers, query.as_deref()).any(|key| is_token(&key))
        || basic_password(headers).is_some_and(|password| is_token(&password));
    if is_key {
        credentials::remove_keys(headers);
        *query = query.as_deref().and_then(credentials::query_without_keys);
    } else if !is_in_own_header {
        return Err(Failure::refusal(
            StatusCode::UNAUTHORIZED,
            "invalid_access_token",
            "send the proxy's access token as the API key",
        ));
    }
    Ok(())
}

/// How a browser sends the token to the status page.
fn basic_password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let pair = BASE64_STANDARD
        .decode(headers::text(headers, header::AUTHORIZATION)?.strip_prefix("Basic ")?)
        .ok()?;
    Some(pair.splitn(2, |&byte| byte == b':').nth(1)?.to_vec())
}
