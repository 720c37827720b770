//! `steadfast://SECRET.PIN@HOST:PORT`: all that a near end needs.

use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderValue;
use url::{Position, Url};

use crate::upstream::Link;

const SCHEME: &str = "steadfast://";

/// The BLAKE3 hash of the far end's public key.
pub type Pin = [u8; 32];
pub type Secret = [u8; 18];

#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    pub(super) secret: Secret,
    pub(super) pin: Pin,
    /// `https://HOST:PORT`
    pub(super) origin: Url,
}

impl Address {
    pub(super) fn new(secret: Secret, pin: Pin, host_and_port: &str) -> Result<Self, &'static str> {
        let has_port = host_and_port.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        Url::parse(&format!("https://{host_and_port}"))
            .ok()
            .filter(|url| has_port && !host_and_port.contains(['/', '\\', '@', '?', '#']) && url.has_host())
            .filter(|url| Link::origin_of(url).is_some())
            .map(|origin| Self { secret, pin, origin })
            .ok_or("must end in HOST:PORT, with an IPv6 host in brackets")
    }

    /// The part that may be shown.
    pub fn host_and_port(&self) -> String {
        let port = self.origin.port_or_known_default().unwrap_or_default();
        format!("{}:{port}", &self.origin[Position::BeforeHost..Position::AfterHost])
    }

    /// The whole address, secret included.
    pub fn expose(&self) -> String {
        format!("{SCHEME}{}.{}@{}", encode(&self.secret), encode(&self.pin), self.host_and_port())
    }
}

/// The error never quotes the text, which is a secret.
impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (_, rest) = (text.trim().split_at_checked(SCHEME.len()))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(SCHEME))
            .ok_or(r#"must be the steadfast:// address that `steadfast remote` prints, or "off""#)?;
        let parts = rest.split_once('@').and_then(|(keys, place)| {
            let (secret, pin) = keys.split_once('.')?;
            Some((decode(secret)?, decode(pin)?, place))
        });
        let (secret, pin, place) =
            parts.ok_or("is cut short or changed; copy all of the address that `steadfast remote` prints")?;
        Self::new(secret, pin, place.trim_end_matches('/'))
    }
}

impl std::fmt::Debug for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{SCHEME}…@{}", self.host_and_port())
    }
}

impl serde::Serialize for Address {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

pub fn encode(bytes: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub fn decode<T: TryFrom<Vec<u8>>>(text: &str) -> Option<T> {
    BASE64_URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok()
}

pub fn secret_header(secret: &Secret) -> HeaderValue {
    let mut value = HeaderValue::try_from(encode(secret)).expect("Base64 can stand in a header");
    value.set_sensitive(true);
    value
}
