//! Reading saved snapshots, one at a time.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Take};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::read::MultiGzDecoder;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, Error as _, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::snapshot::{FORMAT, Snapshot};
use super::words::printable;

/// The most text that one snapshot may have. A series may be of any length.
const MAX_BYTES: u64 = 4 << 30;

/// The snapshots of a file, in order and at least one: a single document, or one a line.
pub fn parse(bytes: &[u8]) -> Result<Vec<Snapshot>> {
    let mut series = Series::open(bytes)?;
    std::iter::from_fn(|| series.read().transpose()).collect()
}

/// A file of one snapshot or of many, gzipped or not.
pub(crate) struct Series<'a> {
    text: BufReader<Take<Box<dyn Read + 'a>>>,
    /// How many whole snapshots have been read.
    count: usize,
    ended: bool,
}

impl<'a> Series<'a> {
    /// What is no snapshot is refused by its start, however long it goes on.
    pub(crate) fn open(file: impl Read + 'a) -> Result<Self> {
        let text = BufReader::with_capacity(64 << 10, decode(Box::new(file))?.take(MAX_BYTES));
        let mut series = Self { text, count: 0, ended: false };
        match series.next_byte().context("the snapshot is damaged")? {
            None => bail!("the file is empty, not a snapshot"),
            Some(b'{') => Ok(series),
            Some(_) => bail!("not a JSON snapshot: save one with `--format json -o FILE`"),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// Whether another snapshot begins. It may yet prove to be cut short.
    pub(crate) fn has_more(&mut self) -> Result<bool> {
        if !self.ended {
            match self.next_byte() {
                Ok(byte) => self.ended = byte.is_none(),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.end_early(),
                Err(error) => return Err(error).context("the snapshot is damaged"),
            }
        }
        Ok(!self.ended)
    }

    /// The next snapshot. The first call gives one, or fails.
    pub(crate) fn read(&mut self) -> Result<Option<Snapshot>> {
        if !self.has_more()? {
            return Ok(None);
        }
        self.text.get_mut().set_limit(MAX_BYTES);
        let mut refusal = None;
        let mut json = serde_json::Deserializer::from_reader(&mut self.text);
        let error = match json.deserialize_map(Document { refusal: &mut refusal }) {
            Ok(snapshot) => {
                self.count += 1;
                return Ok(Some(snapshot));
            }
            Err(error) => error,
        };
        ensure!(self.text.get_ref().limit() > 0, "a snapshot in it is over 4 GiB");
        let cut_short = error.is_eof() || error.io_error_kind() == Some(ErrorKind::UnexpectedEof);
        if cut_short && self.count > 0 {
            self.end_early();
            return Ok(None);
        }
        let which = match self.count {
            0 => "the snapshot".to_owned(),
            earlier => format!("snapshot {} of the series", earlier + 1),
        };
        let how = if cut_short { "damaged (cut short)" } else { "damaged" };
        Err(refusal
            .unwrap_or_else(|| anyhow!("{which} is {how}: {}", printable(&error.to_string()))))
    }

    /// A tracer that was killed while writing a series leaves the earlier snapshots whole.
    fn end_early(&mut self) {
        log::warn!("the last snapshot is cut short; using the {} before it", self.count);
        self.ended = true;
    }

    /// Skips white space, and looks at what follows.
    fn next_byte(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.text.fill_buf()?.first().copied() {
                Some(byte) if byte.is_ascii_whitespace() => self.text.consume(1),
                other => return Ok(other),
            }
        }
    }
}

/// Reads one snapshot, and checks its format on the way, so that a diff or a newer layout is not
/// mistaken for damage.
struct Document<'r> {
    refusal: &'r mut Option<anyhow::Error>,
}

impl<'de> Visitor<'de> for Document<'_> {
    type Value = Snapshot;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a snapshot")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Snapshot, A::Error> {
        let fields = Fields { map, at_format: false, has_format: false, refusal: self.refusal };
        Snapshot::deserialize(MapAccessDeserializer::new(fields))
    }
}

/// The top-level fields of a [`Document`].
struct Fields<'r, A> {
    map: A,
    at_format: bool,
    has_format: bool,
    refusal: &'r mut Option<anyhow::Error>,
}

impl<'de, A: MapAccess<'de>> Fields<'_, A> {
    fn refuse<T>(&mut self, why: anyhow::Error) -> Result<T, A::Error> {
        *self.refusal = Some(why);
        Err(A::Error::custom("refused"))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Fields<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        match self.map.next_key::<String>()?.as_deref() {
            None if self.has_format => Ok(None),
            None => self.refuse(anyhow!("not an nmt-trace snapshot: it has no \"format\" field")),
            Some("baseline") => {
                self.refuse(anyhow!("this is a diff, not a snapshot: save one without --diff"))
            }
            Some(key) => {
                self.at_format = key == "format";
                self.has_format |= self.at_format;
                seed.deserialize(key.into_deserializer()).map(Some)
            }
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        if !self.at_format {
            return self.map.next_value_seed(seed);
        }
        match self.map.next_value::<u64>()? {
            0 => self.refuse(anyhow!("the snapshot is damaged: there is no format 0")),
            format if format > FORMAT.into() => self.refuse(anyhow!(
                "the snapshot has format {format}, newer than this version reads ({FORMAT}): upgrade nmt-trace"
            )),
            format => seed.deserialize(format.into_deserializer()),
        }
    }
}

/// UTF-8 from a file that may be gzipped, or in the UTF-16 that a Windows shell writes.
fn decode<'a>(file: Box<dyn Read + 'a>) -> Result<Box<dyn Read + 'a>> {
    let (mut start, mut file) = peek(file)?;
    if start.starts_with(&[0x1f, 0x8b]) {
        (start, file) = peek(Box::new(MultiGzDecoder::new(file)))
            .context("the snapshot is damaged: its gzip data cannot be unpacked")?;
    }
    let unit: fn([u8; 2]) -> u16 = match start[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        [0xef, 0xbb, 0xbf] => return Ok(file.read_exact(&mut start).map(|()| file)?),
        _ => return Ok(file),
    };
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    let units = bytes.as_chunks().0[1..].iter().copied().map(unit);
    let text: Result<String, _> = char::decode_utf16(units).collect();
    Ok(Box::new(Cursor::new(text.context("the snapshot is damaged")?)))
}

/// The first three bytes, and the whole file still to be read.
fn peek<'a>(mut file: Box<dyn Read + 'a>) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    file.by_ref().take(3).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(file))))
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
    fn a_gzipped_series_that_is_cut_anywhere_keeps_its_earlier_snapshots() {
        let mut member = Vec::new();
        let json = saved().1 + "\n";
        let mut packer = flate2::read::GzEncoder::new(json.as_bytes(), Default::default());
        packer.read_to_end(&mut member).unwrap();
        let mut file = member.repeat(3);
        assert_eq!(parse(&file).unwrap(), vec![saved().0; 3]);
        for length in 2 * member.len()..file.len() {
            assert!(parse(&file[..length]).unwrap().len() >= 2, "cut at {length}");
        }
        // The last checksum.
        file[3 * member.len() - 8] ^= 1;
        assert!(parse(&file).unwrap_err().to_string().contains("damaged"));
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
