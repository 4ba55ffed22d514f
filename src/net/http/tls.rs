//! The certificates of both ends of a connection.

use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls_platform_verifier::Verifier;

use super::origin::Versions;
use crate::config::Network;
use crate::net::error::AnyError;

/// Trusts the system's certificates and the peer's `ca_file`. Loading them is slow, and fails where there are none.
pub fn config(network: &Network, versions: Versions) -> Result<ClientConfig, AnyError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = match &network.ca_bundle {
        Some(pem) => Verifier::new_with_extra_roots(certificates(pem)?, provider.clone())?,
        None => Verifier::new(provider.clone())?,
    };
    // rustls calls any verifier but its own dangerous. This one makes the same checks, with the system's roots.
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match &network.identity {
        Some(pem) => {
            builder.with_client_auth_cert(certificates(pem)?, PrivateKeyDer::from_pem_slice(pem.as_bytes())?)?
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = match versions {
        Versions::Negotiated => vec!["h2".into(), "http/1.1".into()],
        Versions::Http2Only => vec!["h2".into()],
    };
    Ok(config)
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, AnyError> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?)
}
