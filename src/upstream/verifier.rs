//! Certificate verification that also accepts a server whose own certificate is one of the extra roots.
//!
//! `openssl req -x509` marks a self-signed certificate as a CA. OpenSSL accepts it from a server; webpki does not.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use super::tls::Roots;

#[derive(Debug)]
pub struct Verifier {
    pub inner: Arc<WebPkiServerVerifier>,
    pub extra_roots: Roots,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.inner.verify_server_cert(end_entity, intermediates, server_name, ocsp_response, now) {
            // webpki has checked the validity period before it reports this.
            Err(Error::InvalidCertificate(CertificateError::Other(error)))
                if matches!(error.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
                    && self.extra_roots.iter().any(|root| root == end_entity) =>
            {
                verify_server_name(&end_entity.try_into()?, server_name)?;
                Ok(ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
    use rustls::RootCertStore;

    use super::*;

    fn generate_ca(last_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["llm.test".into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(last_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    #[test]
    fn a_ca_certificate_serves_only_if_it_is_trusted_current_and_for_the_host() {
        let (trusted, expired, unknown) = (generate_ca(4000), generate_ca(2001), generate_ca(4000));
        let extra_roots = vec![trusted.clone(), expired.clone()];
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(extra_roots.clone());
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let inner = WebPkiServerVerifier::builder_with_provider(store.into(), provider).build().unwrap();
        let verifier = Verifier { inner, extra_roots };
        let accepts = |certificate, host: &str| {
            verifier
                .verify_server_cert(certificate, &[], &host.try_into().unwrap(), &[], UnixTime::now())
                .is_ok()
        };
        assert!(accepts(&trusted, "llm.test"));
        assert!(
            !accepts(&trusted, "other.test")
                && !accepts(&expired, "llm.test")
                && !accepts(&unknown, "llm.test")
        );
    }
}
