//! Reads the rules file. Every fault is reported with its line.

use std::ops::Range;

use anyhow::{Error, Result, anyhow};
use globset::{Glob, GlobMatcher};
use serde::Deserialize;
use toml::Spanned;
use tracer_common::probe::{ARGUMENT_REGISTERS, Call};

use super::{Action, PoolCall, Rule, Rules};

const MAX_CATEGORIES: usize = 64;
const MAX_RULES: usize = 1024;
const MAX_NAME_CHARS: usize = 64;
const MAX_PATTERN_BYTES: usize = 512;
const BUILT_IN: [&str; 7] =
    ["Total", "Thread", "Binaries", "Mapped Files", "Shared Memory", "Allocator", "Unknown"];

type Text = Spanned<String>;
type Place = Spanned<i64>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default)]
    category: Vec<Category>,
    #[serde(default)]
    pool: Vec<Pool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Category {
    name: Text,
    #[serde(default)]
    libraries: Vec<Text>,
    #[serde(default)]
    functions: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pool {
    name: Text,
    #[serde(default)]
    libraries: Vec<Text>,
    allocate: Vec<Allocate>,
    #[serde(default)]
    release: Vec<Release>,
    #[serde(default)]
    reset: Vec<Reset>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Allocate {
    function: Text,
    size: Place,
    pool: Option<Place>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Release {
    function: Text,
    block: Place,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reset {
    function: Text,
    pool: Option<Place>,
}

impl Rules {
    pub(in crate::elf) fn parse(bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let mut parser = Parser { bytes, rules: Self::default() };
        let text = str::from_utf8(bytes)
            .map_err(|it| parser.fault(it.valid_up_to()..0, "not UTF-8 text; save it as UTF-8"))?;
        let document: Document = toml::from_str(text)
            .map_err(|it| parser.fault(it.span().unwrap_or_default(), it.message()))?;
        document.category.iter().try_for_each(|it| parser.add_category(it))?;
        document.pool.iter().try_for_each(|it| parser.add_pool(it))?;
        anyhow::ensure!(!parser.rules.is_empty(), "it has no [[category]] and no [[pool]]");
        Ok(parser.rules)
    }
}

struct Parser<'a> {
    bytes: &'a [u8],
    rules: Rules,
}

impl Parser<'_> {
    fn line(&self, span: Range<usize>) -> usize {
        1 + self.bytes.iter().take(span.start).filter(|&&byte| byte == b'\n').count()
    }

    fn fault(&self, span: Range<usize>, message: &str) -> Error {
        let printable = message.replace(char::is_control, " ");
        anyhow!("line {}: {}", self.line(span), printable.trim_end())
    }

    fn require(&self, holds: bool, span: Range<usize>, message: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.fault(span, message)) }
    }

    fn add_category(&mut self, table: &Category) -> Result<()> {
        let action = Action::Category(self.category(&table.name)?);
        let owner = format!("category \"{}\"", table.name.get_ref());
        self.require(
            !table.functions.is_empty() || !table.libraries.is_empty(),
            table.name.span(),
            "a category needs `libraries`, `functions` or both",
        )?;
        if table.functions.is_empty() {
            for library in &table.libraries {
                let libraries = self.libraries(std::slice::from_ref(library))?;
                self.add(action, libraries, None, library, &owner)?;
            }
        }
        let libraries = self.libraries(&table.libraries)?;
        table.functions.iter().try_for_each(|function| {
            self.add(action, libraries.clone(), Some(self.glob(function)?), function, &owner)
        })
    }

    fn add_pool(&mut self, table: &Pool) -> Result<()> {
        let category = self.category(&table.name)?;
        self.require(!table.allocate.is_empty(), table.name.span(), "`allocate` is empty")?;
        let mut calls = Vec::new();
        for Allocate { function, size, pool } in &table.allocate {
            self.require(
                pool.as_ref() != Some(size),
                size.span(),
                "`size` and `pool` are the same argument",
            )?;
            calls.push((function, Call::PoolAllocate, [Some(size), pool.as_ref()]));
        }
        for Release { function, block } in &table.release {
            calls.push((function, Call::PoolRelease, [Some(block), None]));
        }
        for Reset { function, pool } in &table.reset {
            self.require(
                table.allocate.iter().all(|it| it.pool.is_some() == pool.is_some()),
                function.span(),
                "give `pool` for every `allocate` and `reset` function, or for none",
            )?;
            calls.push((function, Call::PoolReset, [pool.as_ref(), None]));
        }
        let libraries = self.libraries(&table.libraries)?;
        let owner = format!("pool \"{}\"", table.name.get_ref());
        let releasable = !table.release.is_empty();
        for (index, &(function, call, [first, second])) in calls.iter().enumerate() {
            let repeated = calls[..index].iter().any(|it| it.0 == function);
            self.require(!repeated, function.span(), "this function is named twice in its pool")?;
            let arguments = [self.place(first)?, self.place(second)?];
            let action = Action::Pool(PoolCall { call, arguments, category, releasable });
            self.add(action, libraries.clone(), Some(self.glob(function)?), function, &owner)?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        action: Action,
        libraries: Vec<GlobMatcher>,
        function: Option<GlobMatcher>,
        pattern: &Text,
        owner: &str,
    ) -> Result<()> {
        let index = self.rules.len();
        self.require(index < MAX_RULES, pattern.span(), &format!("over {MAX_RULES} patterns"))?;
        let kind = if function.is_some() { "function" } else { "library" };
        let line = self.line(pattern.span());
        let description = format!("{kind} {:?} of {owner} (line {line})", pattern.get_ref());
        self.rules.rules.push(Rule { index, action, libraries, function, description });
        Ok(())
    }

    /// Tables with the same name share a category.
    fn category(&mut self, name: &Text) -> Result<u16> {
        let (span, name) = (name.span(), name.get_ref().trim());
        self.require(
            (1..=MAX_NAME_CHARS).contains(&name.chars().count())
                && !name.contains(char::is_control),
            span.clone(),
            &format!("a name has 1 to {MAX_NAME_CHARS} printable characters"),
        )?;
        let built_in = BUILT_IN.iter().any(|it| it.eq_ignore_ascii_case(name));
        self.require(!built_in, span.clone(), &format!("{name:?} is a built-in category"))?;
        let categories = &mut self.rules.categories;
        let index = categories.iter().position(|it| it == name).unwrap_or_else(|| {
            categories.push(name.to_owned());
            categories.len() - 1
        });
        self.require(index < MAX_CATEGORIES, span, &format!("over {MAX_CATEGORIES} categories"))?;
        Ok(index as u16)
    }

    fn libraries(&self, patterns: &[Text]) -> Result<Vec<GlobMatcher>> {
        let library = |(index, pattern): (usize, &Text)| {
            self.require(index < MAX_RULES, pattern.span(), &format!("over {MAX_RULES} patterns"))?;
            self.require(
                !pattern.get_ref().contains('/'),
                pattern.span(),
                "a library is matched by its SONAME or base name; leave out the directory",
            )?;
            self.glob(pattern)
        };
        patterns.iter().enumerate().map(library).collect()
    }

    fn glob(&self, pattern: &Text) -> Result<GlobMatcher> {
        self.require(
            (1..=MAX_PATTERN_BYTES).contains(&pattern.get_ref().len()),
            pattern.span(),
            &format!("a pattern has 1 to {MAX_PATTERN_BYTES} characters"),
        )?;
        // The matcher panics on alternatives that nest too deeply.
        let simple = pattern.get_ref().matches('{').count() <= 16;
        self.require(simple, pattern.span(), "a pattern has at most 16 pairs of braces")?;
        let glob = Glob::new(pattern.get_ref());
        Ok(glob.map_err(|it| self.fault(pattern.span(), &it.to_string()))?.compile_matcher())
    }

    fn place(&self, place: Option<&Place>) -> Result<Option<usize>> {
        let Some(place) = place else { return Ok(None) };
        self.require(
            (1..=ARGUMENT_REGISTERS.len() as i64).contains(place.get_ref()),
            place.span(),
            "arguments are numbered from 1 to 6; a C++ method's `this` is 1",
        )?;
        Ok(Some(*place.get_ref() as usize - 1))
    }
}
