//! TLS and the bearer token.

use std::{path::Path, sync::Arc};

use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _},
};
use subtle::ConstantTimeEq as _;
use tokio_rustls::TlsAcceptor;

use crate::{error::Failure, host::text_file, runtime::tls::provider, text::escape_os};

const MAX_MIB: u64 = 4;
/// It must fit in a request's head, beside the other headers.
const MAX_TOKEN: usize = 4096;
const MAKE_TOKEN: &str = "create one with `openssl rand -hex 32`";

pub struct Access {
    pub tls: Option<TlsAcceptor>,
    token: Option<String>,
}

impl Access {
    /// `tls` is the certificate chain and its key.
    pub fn read(tls: Option<(&Path, &Path)>, token_file: Option<&Path>) -> Result<Self, Failure> {
        Ok(Self {
            tls: tls.map(|(chain, key)| acceptor(chain, key)).transpose()?,
            token: token_file.map(token).transpose()?,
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
    parse: impl FnOnce(&str) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let parsed = text_file::read_text(file, MAX_MIB).and_then(|text| parse(&text));
    parsed.map_err(|why| {
        Failure::usage(format!("cannot read {what} from {}", escape_os(file))).with_cause(why)
    })
}

fn token(file: &Path) -> Result<String, Failure> {
    read(file, "the token", |text| match text.trim() {
        token if token.len() > MAX_TOKEN => {
            Err(Failure::new(format!("it is longer than {MAX_TOKEN} bytes")).with_hint(MAKE_TOKEN))
        }
        token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Ok(token.into())
        }
        _ => Err(Failure::new("it must hold one word of ASCII").with_hint(MAKE_TOKEN)),
    })
}

pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, Failure> {
    read(file, "a certificate", |text| {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        all.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
            Failure::new("it has no complete BEGIN CERTIFICATE section")
                .with_hint("give a PEM file")
        })
    })
}

pub fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>, Failure> {
    read(file, "a key", |text| {
        PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| {
            Failure::new("it has no complete, unencrypted BEGIN PRIVATE KEY section")
                .with_hint("give a PEM file with no passphrase")
        })
    })
}

fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor, Failure> {
    let certificates = certificates(chain)?;
    let private_key = private_key(key)?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder.with_no_client_auth().with_single_cert(certificates, private_key)
        });
    config.map(|config| Arc::new(config).into()).map_err(|error| {
        let [chain, key] = [chain, key].map(escape_os);
        Failure::usage(format!("{key} cannot serve as the key of {chain}"))
            .with_cause(error.to_string())
            .with_hint("give the pair that was created together")
    })
}
