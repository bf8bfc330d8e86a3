//! The words of `nmt-trace query`, which are those of `jcmd PID VM.native_memory`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;

use crate::model::scale::Scale;
use crate::model::snapshot::Level;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Report { detail: bool },
    Baseline,
    Incidents,
    Census { pid: u32 },
    Diff { detail: bool },
    SetLevel { pid: u32, level: Level },
}

#[derive(Debug, PartialEq)]
pub struct Question {
    pub pid: Option<u32>,
    pub verb: Verb,
    pub scale: Option<Scale>,
}

impl Question {
    pub fn parse(words: &[String]) -> Result<Self> {
        let mut words = words.iter().flat_map(|word| word.split('=')).peekable();
        let pid = words.next_if(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        let pid =
            pid.map(|pid| pid.parse().map_err(|_| anyhow!("{pid:?} is not a pid"))).transpose()?;
        let (mut verb, mut scale) = (None, None);
        while let Some(word) = words.next() {
            let next = match word {
                "summary" | "detail" => Verb::Report { detail: word == "detail" },
                "summary.diff" | "detail.diff" => Verb::Diff { detail: word == "detail.diff" },
                "baseline" => Verb::Baseline,
                "incidents" => Verb::Incidents,
                "census" => Verb::Census {
                    pid: pid.context("a census is of one process: give its pid first")?,
                },
                "level" => Verb::SetLevel {
                    pid: pid.context("a level is set for one process: give its pid first")?,
                    level: (words.next().and_then(|level| Level::from_str(level, true).ok()))
                        .context("use level=maps, level=summary or level=detail")?,
                },
                "scale" => {
                    scale = Some(words.next().unwrap_or_default().parse()?);
                    continue;
                }
                "VM.native_memory" => continue,
                _ => bail!(
                    "unknown word {word:?}: use summary, detail, baseline, summary.diff, \
                     detail.diff, census, incidents, level=LEVEL or scale=UNIT, after the pid"
                ),
            };
            ensure!(verb.replace(next).is_none(), "ask one thing at a time");
        }
        Ok(Self { pid, verb: verb.unwrap_or(Verb::Report { detail: false }), scale })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Question> {
        Question::parse(&line.split_whitespace().map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn reads_what_jcmd_reads() {
        let diff =
            Question { pid: Some(7), verb: Verb::Diff { detail: true }, scale: Some(Scale::MB) };
        assert_eq!(parse("7 detail.diff scale=MB").unwrap(), diff);
        assert_eq!(parse("7 VM.native_memory scale=m detail.diff").unwrap(), diff);
        assert_eq!(parse("").unwrap().verb, Verb::Report { detail: false });
        let raise = Verb::SetLevel { pid: 7, level: Level::Detail };
        assert_eq!(parse("7 level=detail").unwrap().verb, raise);
        assert_eq!(parse("7 level detail").unwrap().verb, raise);
    }

    #[test]
    fn names_the_mistake() {
        for (line, cause) in [
            ("7 sumary", "unknown word \"sumary\""),
            ("7 summary baseline", "one thing"),
            ("level=maps", "give its pid"),
            ("census", "give its pid"),
            ("7 level=high", "level=maps"),
            ("7 scale=TB", "unknown scale"),
            ("99999999999", "not a pid"),
        ] {
            assert!(parse(line).unwrap_err().to_string().contains(cause), "{line}");
        }
    }
}
