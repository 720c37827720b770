//! TLS 1.3 under a self-signed certificate, whose public key the address pins.

use std::sync::{Arc, OnceLock};

use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::version::TLS13;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme};
use tower::BoxError;

use super::address::Pin;
use super::random;
use crate::core::fingerprint;

const SUBJECT: &str = "steadfast remote";

/// A record can be read only once it is whole, and a slow link must not seem mute meanwhile.
const MAX_RECORD: usize = 2 << 10;

/// Whose certificate a handshake was shown.
#[derive(Debug, Clone, Copy)]
pub enum Met {
    /// The number differs after each restart.
    FarEnd(u64),
    OtherFarEnd,
    Stranger,
}

pub fn pin(public_key: &[u8]) -> Pin {
    blake3::hash(public_key).into()
}

/// Each call makes a new certificate for the same key. So a near end learns from the handshake alone, before it
/// sends a call again, whether the far end has restarted and forgotten that call.
pub fn server_config(key: &KeyPair) -> Result<ServerConfig, BoxError> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, SUBJECT);
    params.serial_number = Some(random::<16>().to_vec().into());
    let certificate = params.self_signed(key)?.der().clone();
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_protocol_versions(&[&TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    config.alpn_protocols = vec![b"h2".into()];
    config.send_tls13_tickets = 0;
    config.max_fragment_size = Some(MAX_RECORD);
    Ok(config)
}

/// For one handshake, which sets `met`.
pub fn client_config(pin: Pin, met: Arc<OnceLock<Met>>) -> ClientConfig {
    let provider = aws_lc_rs::default_provider();
    let verifier = Pinned { pin, met, algorithms: provider.signature_verification_algorithms };
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&TLS13])
        .expect("the default provider has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    config.resumption = Resumption::disabled();
    config
}

#[derive(Debug)]
struct Pinned {
    pin: Pin,
    met: Arc<OnceLock<Met>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if pin(&ParsedCertificate::try_from(certificate)?.subject_public_key_info()) == self.pin {
            self.met.get_or_init(|| Met::FarEnd(fingerprint(certificate)));
            return Ok(ServerCertVerified::assertion());
        }
        let is_far_end = memchr::memmem::find(certificate, SUBJECT.as_bytes()).is_some();
        self.met.get_or_init(|| if is_far_end { Met::OtherFarEnd } else { Met::Stranger });
        Err(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
