//! The cryptography behind TLS.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};

/// ring, because it cross-builds with only a C compiler. It has no post-quantum key exchange, hence the deprecation.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}
