//! A forward proxy's URL, in the forms that users write it.

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

const SOCKS_PORT: u16 = 1080;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Protocol {
    Http,
    Https,
    /// `sends_name` is false if the origin's name is resolved here and the server gets an address.
    Socks4 {
        sends_name: bool,
    },
    Socks5 {
        sends_name: bool,
    },
}

/// Displays and serializes without its credentials.
#[derive(Clone, PartialEq)]
pub struct ProxyServer {
    pub protocol: Protocol,
    /// Scheme, host and port.
    pub uri: Uri,
    /// The user name and the password, percent-decoded.
    pub credentials: Option<(String, String)>,
    /// The variable or the setting that names it.
    pub source: Arc<str>,
}

/// It never quotes the value, which may hold a password.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error(
    "{0} must be a proxy's URL, such as http://HOST:PORT or socks5://USER:PASSWORD@HOST:PORT; \
     the schemes are http, https, socks, socks5, socks5h, socks4 and socks4a"
)]
pub struct InvalidProxy(Arc<str>);

impl ProxyServer {
    /// Without a scheme, `text` is an HTTP proxy. The credentials end at the last `@`, and need no escaping.
    pub fn parse(text: &str, source: &str) -> Result<Self, InvalidProxy> {
        Self::parse_parts(text.trim(), source.into()).ok_or_else(|| InvalidProxy(source.into()))
    }

    fn parse_parts(text: &str, source: Arc<str>) -> Option<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let (scheme, protocol, default_port) = match &*scheme.to_ascii_lowercase() {
            "http" => ("http", Protocol::Http, 80),
            "https" => ("https", Protocol::Https, 443),
            "socks" | "socks5h" => ("socks5h", Protocol::Socks5 { sends_name: true }, SOCKS_PORT),
            "socks5" => ("socks5", Protocol::Socks5 { sends_name: false }, SOCKS_PORT),
            "socks4a" => ("socks4a", Protocol::Socks4 { sends_name: true }, SOCKS_PORT),
            "socks4" => ("socks4", Protocol::Socks4 { sends_name: false }, SOCKS_PORT),
            _ => return None,
        };
        let (user_info, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        // `Url` omits a known scheme's default port, so the port is read under an unknown scheme.
        let (url, with_port) =
            (Url::parse(&format!("http://{address}")).ok()?, Url::parse(&format!("proxy://{address}")).ok()?);
        let host = &url[Position::BeforeHost..Position::AfterHost];
        let is_host_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.[]:".contains(c));
        // As in `http:/proxy`, the scheme is mistyped, and must not be taken for a host.
        if !is_host_name || address.starts_with('/') || address.contains(":/") || address.contains("//") {
            return None;
        }
        let uri = format!("{scheme}://{host}:{}", with_port.port().unwrap_or(default_port)).parse().ok()?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        let credentials = (!user_info.is_empty()).then(|| (decode(user), decode(password)));
        Some(Self { protocol, uri, credentials, source })
    }

    pub fn is_socks(&self) -> bool {
        !matches!(self.protocol, Protocol::Http | Protocol::Https)
    }

    /// The value of `Proxy-Authorization`.
    pub fn build_authorization(&self) -> Option<HeaderValue> {
        let (user, password) = self.credentials.as_ref()?;
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        let mut value =
            HeaderValue::try_from(format!("Basic {encoded}")).expect("Base64 is a valid header value");
        value.set_sensitive(true);
        Some(value)
    }
}

impl fmt::Display for ProxyServer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.uri.to_string().trim_end_matches('/'))
    }
}

impl serde::Serialize for ProxyServer {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Debug for ProxyServer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_usual_form_is_normalized() {
        for (text, expected) in [
            ("proxy.corp:3128", "http://proxy.corp:3128"),
            (" HTTP://Proxy.corp/ ", "http://proxy.corp:80"),
            ("https://proxy.corp", "https://proxy.corp:443"),
            ("https://proxy.corp:80", "https://proxy.corp:80"),
            ("socks://127.0.0.1:7890/", "socks5h://127.0.0.1:7890"),
            ("socks5://[::1]", "socks5://[::1]:1080"),
            ("me:pass@10.0.0.1:8080", "http://10.0.0.1:8080"),
        ] {
            assert_eq!(format!("{:?}", ProxyServer::parse(text, "HTTPS_PROXY").unwrap()), expected);
        }
    }

    #[test]
    fn credentials_need_no_escaping() {
        for (written, user, password) in [
            ("me:p%40ss", "me", "p@ss"),
            (r"CORP\me:p@s/s#?:%", r"CORP\me", "p@s/s#?:%"),
            ("token", "token", ""),
        ] {
            let server = ProxyServer::parse(&format!("http://{written}@proxy:1"), "HTTPS_PROXY").unwrap();
            assert_eq!(server.to_string(), "http://proxy:1");
            assert_eq!(server.credentials, Some((user.into(), password.into())));
        }
    }

    #[test]
    fn an_unusable_value_is_an_error_that_does_not_quote_it() {
        for text in [
            "ftp://me:hunter2@proxy",
            "http://me:hunter2",
            "http://proxy:99999",
            "http://",
            "http:/proxy:1",
            "http//proxy:1",
            "two words",
            "\"http://proxy:1\"",
            "http=proxy:1;https=proxy:2",
        ] {
            let error = ProxyServer::parse(text, "ALL_PROXY").expect_err(text).to_string();
            assert!(error.starts_with("ALL_PROXY must be") && !error.contains("hunter2"), "{error}");
        }
    }
}
