//! The one choice of cryptography, for servers and clients.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
)]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
