//! Reading saved snapshots.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::printable;
use super::snapshot::{FORMAT, Snapshot};

/// Read first, so that a newer layout is not mistaken for damage.
#[derive(Deserialize)]
struct Header {
    format: Option<u64>,
    /// Only a diff has it.
    baseline: Option<IgnoredAny>,
}

/// The snapshots of a file, in order and at least one: a single document, or one a line.
pub fn parse(bytes: &[u8]) -> Result<Vec<Snapshot>> {
    let text = decode(bytes)?;
    match text.trim_start().chars().next() {
        None => bail!("the file is empty, not a snapshot"),
        Some('{') => {}
        Some(_) => bail!("not a JSON snapshot: save one with `--format json -o FILE`"),
    }

    let mut bodies = serde_json::Deserializer::from_str(&text).into_iter::<Snapshot>();
    let mut snapshots = Vec::new();
    for header in serde_json::Deserializer::from_str(&text).into_iter::<Header>() {
        match header {
            Ok(header) => check(&header)?,
            // A tracer that was killed while writing a series leaves the earlier ones whole.
            Err(error) if error.is_eof() && !snapshots.is_empty() => {
                log::warn!(
                    "the last snapshot is cut short; using the {} before it",
                    snapshots.len()
                );
                break;
            }
            Err(error) => return Err(damaged(&error)),
        }
        snapshots.extend(bodies.next().transpose().map_err(|error| damaged(&error))?);
    }
    Ok(snapshots)
}

fn check(header: &Header) -> Result<()> {
    ensure!(header.baseline.is_none(), "this is a diff, not a snapshot: save one without --diff");
    let format = header.format.context("not an nmt-trace snapshot: it has no \"format\" field")?;
    ensure!(format != 0, "the snapshot is damaged: there is no format 0");
    ensure!(
        format <= FORMAT.into(),
        "the snapshot has format {format}, newer than this version reads ({FORMAT}): upgrade nmt-trace"
    );
    Ok(())
}

fn damaged(error: &serde_json::Error) -> anyhow::Error {
    let how = if error.is_eof() { "damaged (cut short)" } else { "damaged" };
    anyhow::anyhow!("the snapshot is {how}: {}", printable(&error.to_string()))
}

/// UTF-8, or the UTF-16 that a Windows shell writes.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map(Cow::Owned).context("the snapshot is damaged")
    };
    match bytes {
        [0x1f, 0x8b, ..] => {
            bail!(
                "the file is gzip data, not a JSON snapshot: unpack it, unless it is a pprof profile"
            )
        }
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest)
            .map(Cow::Borrowed)
            .context("not a JSON snapshot, or a damaged one: it is not UTF-8 text"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved() -> (Snapshot, String) {
        let snapshot = Snapshot { format: FORMAT, host: "höst".into(), ..Default::default() };
        let json = serde_json::to_string_pretty(&snapshot).unwrap();
        (snapshot, json)
    }

    #[test]
    fn reads_the_same_however_it_was_saved() {
        let (snapshot, json) = saved();
        let windows = format!("\u{feff}{}\r\n", json.replace('\n', "\r\n"));
        let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [json.as_bytes(), windows.as_bytes(), &little, &big] {
            assert_eq!(parse(bytes).unwrap(), std::slice::from_ref(&snapshot));
        }
    }

    #[test]
    fn keeps_the_whole_snapshots_of_a_series() {
        let (_, json) = saved();
        assert_eq!(parse(format!("{json}\n{json}\n{}", &json[..10]).as_bytes()).unwrap().len(), 2);
    }

    #[test]
    fn names_what_is_wrong() {
        let (_, json) = saved();
        for (text, cause) in [
            (" \n", "empty"),
            ("1234:\n\nNative Memory Tracking:", "not a JSON snapshot"),
            (r#"{"name": "x"}"#, "no \"format\""),
            (r#"{"format": 2, "processes": 7}"#, "format 2, newer"),
            (r#"{"format": 1, "baseline": {}}"#, "a diff"),
            (r#"{"format": 1}"#, "damaged: missing field `host`"),
            (&json[..10], "cut short"),
        ] {
            let error = parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{text:?} gave {error:?}");
        }
    }
}
