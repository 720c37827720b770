//! Whom to trust.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::{self, PemObject};
use rustls::{ClientConfig, RootCertStore};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

use super::verifier::Verifier;

pub type Roots = Vec<CertificateDer<'static>>;

const PROTOCOLS: [&[u8]; 2] = [b"h2", b"http/1.1"];

/// Read on first use: that takes longer than the rest of the start-up.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(load_native_certs().certs);
    // These make `load_native_certs` skip the system's store, though Node and Codex keep their public roots.
    let is_replaced = ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
    #[cfg(all(unix, not(target_os = "macos")))]
    for directory in openssl_probe::candidate_cert_dirs().filter(|_| is_replaced) {
        store.add_parsable_certificates(load_certs_from_paths(None, Some(directory)).certs);
    }
    // Node and Python bring Mozilla's roots along, and so work where the system's are absent or skipped.
    if store.is_empty() || is_replaced {
        store.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    store
});

/// The certificates to trust in addition to the system's.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trust {
    /// From `ca_file`.
    pub roots: Roots,
    /// From variables. They are read on first use, since they often name a copy of the system's bundle.
    pub ca_paths: Vec<PathBuf>,
}

impl Trust {
    /// As in Node, a path with no certificate gets a warning: the variable may be meant for another host.
    fn load_roots(&self) -> Roots {
        let load_path = |path: &PathBuf| {
            let roots = match path {
                _ if path.is_dir() => load_certs_from_paths(None, Some(path)).certs,
                _ if path.is_file() => read_pem(path).into_iter().flatten().flatten().collect(),
                _ => Roots::new(),
            };
            if roots.is_empty() {
                tracing::warn!("a CA variable names {path:?}, which holds no readable PEM certificate");
            }
            roots
        };
        self.roots.iter().cloned().chain(self.ca_paths.iter().flat_map(load_path)).collect()
    }
}

fn read_pem(path: &Path) -> std::io::Result<Vec<Result<CertificateDer<'static>, pem::Error>>> {
    let text = std::fs::read(path)?;
    Ok(CertificateDer::pem_slice_iter(text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&text)).collect())
}

pub fn read_roots(path: &Path) -> Result<Roots, String> {
    let certificates = read_pem(path).map_err(|error| error.to_string())?;
    let roots = certificates.into_iter().collect::<Result<Roots, _>>().map_err(|error| error.to_string())?;
    match RootCertStore::empty().add_parsable_certificates(roots.iter().cloned()) {
        (1.., 0) => Ok(roots),
        _ => Err("it must hold PEM certificates".into()),
    }
}

/// Trusts the system's roots and `trust`. Unless `is_used`, it trusts nobody, and no file is read.
pub fn client_config(trust: &Trust, is_used: bool) -> ClientConfig {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .expect("the default provider has the default versions");
    let builder = if is_used {
        let (mut store, extra_roots) = (SYSTEM_ROOTS.clone(), trust.load_roots());
        store.add_parsable_certificates(extra_roots.iter().cloned());
        let inner = WebPkiServerVerifier::builder_with_provider(store.into(), provider).build();
        let verifier = Verifier { inner: inner.expect("SYSTEM_ROOTS is never empty"), extra_roots };
        builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
    } else {
        builder.with_root_certificates(RootCertStore::empty())
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = PROTOCOLS.map(Vec::from).into();
    config
}
