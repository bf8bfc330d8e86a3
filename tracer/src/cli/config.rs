//! The daemon's TOML file. Its keys become options, so one parser checks both.

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use toml::{Table, Value};

const MAX_BYTES: u64 = 1 << 20;
/// One of these on the command line replaces all of them in the file.
const SELECTORS: [&str; 4] = ["all", "cgroup", "comm", "pid"];

/// The options of `command_line`, and those of the file that it does not give.
pub fn merge<T: clap::Args>(path: &Path, command_line: Vec<OsString>) -> Result<T> {
    let read = || {
        let mut text = String::new();
        std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= MAX_BYTES, "it is over 1 MiB");
        parse(&text, command_line)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

fn parse<T: clap::Args>(text: &str, mut words: Vec<OsString>) -> Result<T> {
    let command = T::augment_args(Command::new("daemon").no_binary_name(true));
    let given = command.clone().try_get_matches_from(&words)?;
    for (key, value) in text.parse::<Table>()? {
        let long = key.replace('_', "-");
        let is_named = |option: &&Arg| {
            option.get_long_and_visible_aliases().is_some_and(|it| it.contains(&long.as_str()))
        };
        let option = command.get_arguments().find(is_named);
        let Some(option) = option.filter(|_| long != "config") else {
            bail!("unknown key {key:?}: the keys are the options in `nmt-trace daemon --help`");
        };
        if !is_overridden(option, &given) {
            words.extend(spell(&long, option, value)?.into_iter().map(OsString::from));
        }
    }
    let matches = command.try_get_matches_from(words).map_err(|error| {
        let message = error.to_string();
        anyhow!(
            "{}",
            message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ")
        )
    })?;
    Ok(T::from_arg_matches(&matches)?)
}

fn is_overridden(option: &Arg, given: &ArgMatches) -> bool {
    let typed = |id: &str| given.value_source(id) == Some(ValueSource::CommandLine);
    let id = option.get_id().as_str();
    typed(id) || (SELECTORS.contains(&id) && SELECTORS.into_iter().any(typed))
}

fn spell(long: &str, option: &Arg, value: Value) -> Result<Vec<String>> {
    Ok(match (option.get_action().takes_values(), value) {
        (false, Value::Boolean(on)) => on.then(|| format!("--{long}")).into_iter().collect(),
        (false, _) => bail!("{long} must be true or false, without quotes"),
        (true, Value::String(text)) => vec![format!("--{long}={text}")],
        (true, Value::Integer(number)) => vec![format!("--{long}={number}")],
        (true, Value::Array(items)) => {
            let spelled = items.into_iter().map(|item| spell(long, option, item));
            spelled.collect::<Result<Vec<_>>>()?.concat()
        }
        (true, other) => bail!("{long} must be text in quotes, not a {}", other.type_str()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::selector::Selector;

    #[derive(Debug, PartialEq, clap::Args)]
    struct Options {
        #[command(flatten)]
        selector: Selector,
        #[arg(long, visible_alias = "blocks", default_value_t = 1)]
        max_blocks: u32,
    }

    fn options(file: &str, line: &str) -> Result<Options> {
        parse(file, line.split_whitespace().map(OsString::from).collect())
    }

    #[test]
    fn the_file_means_what_the_options_mean_however_it_was_saved() {
        let expected = options("", "--comm café* --comm=-sh --pid 1,2 --max-blocks 5").unwrap();
        let file = "comm = ['café*', '-sh']\npid = [1, 2]\nall = false\nmax-blocks = 5\n";
        let from_windows = format!("\u{feff}{}", file.replace('\n', "\r\n\t"));
        let [underscore, alias] = ["max_blocks", "blocks"].map(|it| file.replace("max-blocks", it));
        for file in [file, &from_windows, &underscore, &alias] {
            assert_eq!(options(file, "").unwrap(), expected);
        }
    }

    #[test]
    fn the_command_line_wins_and_can_narrow_the_selection() {
        let merged = options("all = true\nmax-blocks = 5", "--pid 3 --max-blocks 1").unwrap();
        assert_eq!(merged, options("", "--pid 3").unwrap());
    }

    #[test]
    fn a_mistake_is_named() {
        for (file, cause) in [
            ("max-block = 5", "unknown key \"max-block\""),
            ("max-blocks = 'many'", "invalid value 'many' for '--max-blocks"),
            ("all = 'no'", "true or false"),
            ("\nall = ", "line 2"),
        ] {
            let error = options(file, "").unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
