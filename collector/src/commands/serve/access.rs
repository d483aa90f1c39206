//! TLS and the bearer token.

use std::{path::Path, sync::Arc};

use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _},
};
use subtle::ConstantTimeEq as _;
use tokio_rustls::TlsAcceptor;

use super::args::Args;
use crate::{commands::Usage, host::text_file, text::escape_os};

const MAX_MIB: u64 = 4;
/// It must fit in a request's head, beside the other headers.
const MAX_TOKEN: usize = 4096;

pub struct Access {
    pub tls: Option<TlsAcceptor>,
    token: Option<String>,
}

impl Access {
    pub fn read(args: &Args) -> Result<Self, Usage> {
        let pair = args.tls_cert.as_deref().zip(args.tls_key.as_deref());
        Ok(Self {
            tls: pair.map(|(chain, key)| acceptor(chain, key)).transpose()?,
            token: args.token_file.as_deref().map(token).transpose()?,
        })
    }

    pub fn is_open(&self) -> bool {
        self.token.is_none()
    }

    /// `authorization` is the value of that header.
    pub fn admits(&self, authorization: &[u8]) -> bool {
        self.token.as_ref().is_none_or(|token| {
            authorization.split_at_checked("Bearer ".len()).is_some_and(|(scheme, given)| {
                scheme.eq_ignore_ascii_case(b"Bearer ")
                    && given.trim_ascii().ct_eq(token.as_bytes()).into()
            })
        })
    }
}

fn read<T>(
    file: &Path,
    what: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, Usage> {
    let parsed = text_file::read_text(file, MAX_MIB).and_then(|text| parse(&text));
    parsed.map_err(|why| Usage(format!("cannot read {what} from {}: {why}", escape_os(file))))
}

fn token(file: &Path) -> Result<String, Usage> {
    read(file, "the token", |text| match text.trim() {
        token if token.len() > MAX_TOKEN => Err(format!(
            "it is longer than {MAX_TOKEN} bytes; make one with `openssl rand -hex 32`"
        )),
        token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Ok(token.into())
        }
        _ => Err("it must hold one word of ASCII, such as `openssl rand -hex 32` prints".into()),
    })
}

pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, Usage> {
    read(file, "a certificate", |text| {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        all.ok()
            .filter(|all| !all.is_empty())
            .ok_or("it has no whole BEGIN CERTIFICATE section; give a PEM file".into())
    })
}

pub fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>, Usage> {
    read(file, "a key", |text| {
        PrivateKeyDer::from_pem_slice(text.as_bytes())
            .map_err(|_| "it has no whole, unencrypted BEGIN PRIVATE KEY section; give a PEM file with no passphrase".into())
    })
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
)]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor, Usage> {
    let (certificates, private_key) = (certificates(chain)?, private_key(key)?);
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder.with_no_client_auth().with_single_cert(certificates, private_key)
        });
    config.map(|config| Arc::new(config).into()).map_err(|error| {
        let [chain, key] = [chain, key].map(escape_os);
        Usage(format!("{key} cannot serve as the key of {chain}: {error}; give the pair that was made together"))
    })
}
