//! The token and the TLS of the HTTP routes.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::http::{HeaderMap, header};
use rustls::ServerConfig;
use subtle::ConstantTimeEq;
use tokio_rustls::TlsAcceptor;

use super::secrets;

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Serving")]
pub(crate) struct SecurityArgs {
    /// Require the bearer token that this file holds, on every route but /healthz
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Serve HTTPS with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

#[derive(Clone, Default)]
pub(crate) struct Security {
    token: Option<Arc<str>>,
    pub(super) tls: Option<TlsAcceptor>,
}

impl SecurityArgs {
    pub(crate) fn load(&self) -> Result<Security> {
        let tls = |(certificate, key): (&PathBuf, &PathBuf)| -> Result<TlsAcceptor> {
            let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
            let config = ServerConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(secrets::certificates(certificate)?, secrets::private_key(key)?)
                .context("--tls-key does not fit --tls-cert")?;
            Ok(Arc::new(config).into())
        };
        Ok(Security {
            token: self.token_file.as_deref().map(secrets::token).transpose()?.map(Arc::from),
            tls: self.tls_cert.as_ref().zip(self.tls_key.as_ref()).map(tls).transpose()?,
        })
    }
}

impl Security {
    pub(super) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Whether a request with these headers may read.
    pub(super) fn admits(&self, headers: &HeaderMap) -> bool {
        let Some(token) = &self.token else { return true };
        let given =
            headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer")
                && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
        })
    }
}
