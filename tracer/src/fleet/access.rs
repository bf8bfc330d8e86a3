//! What a secured Prometheus needs from us: certificates to trust, and credentials.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};
use ureq::tls::{Certificate, RootCerts};

use crate::daemon::secrets;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Secured servers")]
pub(crate) struct Access {
    /// Trust the certificates in this PEM file, besides the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Send the bearer token that this file holds
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Send this header too, such as 'X-Scope-OrgID: shop'; may be repeated
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
}

impl Access {
    /// The system's and the CA file's. Where there are none, Mozilla's, which are built in.
    pub(super) fn roots(&self) -> Result<RootCerts> {
        let mut trusted = rustls_native_certs::load_native_certs().certs;
        trusted.extend(
            self.ca_file.as_deref().map(secrets::certificates).transpose()?.into_iter().flatten(),
        );
        if trusted.is_empty() {
            return Ok(RootCerts::WebPki);
        }
        Ok(trusted.iter().map(|it| Certificate::from_der(it).to_owned()).into())
    }

    pub(super) fn has_own_headers(&self) -> bool {
        !self.header.is_empty()
    }

    /// `user` is the `USER:PASSWORD` of the URL. No error repeats a value, which may be a secret.
    pub(super) fn headers(&self, user: Option<&str>) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for header in &self.header {
            let (name, value) =
                header.split_once(':').context("write --header as 'NAME: VALUE'")?;
            let name = HeaderName::try_from(name.trim()).context("a --header has no valid name")?;
            let value = HeaderValue::try_from(value.trim());
            headers.append(&name, value.with_context(|| format!("--header {name} is not valid"))?);
        }
        if let Some(user) = user {
            let mut pair = Vec::from_iter(percent_decode_str(user));
            pair.extend((!user.contains(':')).then_some(b':'));
            headers.append(AUTHORIZATION, format!("Basic {}", STANDARD.encode(pair)).try_into()?);
        }
        if let Some(path) = &self.token_file {
            headers.append(AUTHORIZATION, format!("Bearer {}", secrets::token(path)?).try_into()?);
        }
        ensure!(
            headers.get_all(AUTHORIZATION).iter().count() <= 1,
            "give only one of a password in the URL, --token-file and an Authorization header"
        );
        Ok(headers)
    }
}
