//! Reads tokens, certificates and keys from the files that users name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const MAX_BYTES: u64 = 4 << 20;

/// Without the white space and the byte order mark that an editor may have added.
fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(text.len() as u64 <= MAX_BYTES, "{} is over {} MB", path.display(), MAX_BYTES >> 20);
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

pub(crate) fn token(path: &Path) -> Result<String> {
    let token = read(path)?;
    ensure!(
        !token.is_empty() && token.bytes().all(|it| it.is_ascii_graphic()),
        "{} must hold one token, in ASCII without spaces, and nothing else",
        path.display()
    );
    Ok(token)
}

/// At least one.
pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect();
    let all = all.with_context(|| format!("{} is damaged", path.display()))?;
    ensure!(!all.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(all)
}

pub(crate) fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(read(path)?.as_bytes())
        .with_context(|| format!("{} holds no unencrypted private key in PEM form", path.display()))
}
