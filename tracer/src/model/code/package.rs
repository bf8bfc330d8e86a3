//! The package that a stack is charged to by `--group-by package`.

use std::sync::Arc;

use super::author::{Author, authors};
use super::names::bare;
use crate::model::frame::{Frame, Language};

/// The innermost package of interpreted code; for native code the user's own module, so that a
/// container crate does not gather every subsystem. None where no frame names one, as in C.
pub(crate) fn package(stack: &[Arc<Frame>]) -> Option<String> {
    let authors = authors(stack);
    let innermost = |wanted: fn(&Frame, Author) -> bool| {
        let frames = stack.iter().zip(&authors);
        frames
            .filter(|(frame, author)| wanted(frame, **author))
            .find_map(|(frame, _)| package_of(frame))
    };
    innermost(|frame, author| frame.language.is_some() && author >= Author::Library)
        .or_else(|| innermost(|_, author| author == Author::User))
        .or_else(|| innermost(|_, author| author == Author::Library))
}

pub(crate) fn package_of(frame: &Frame) -> Option<String> {
    let (function, file) = (frame.function.as_deref(), frame.file.as_deref());
    match frame.language {
        None => native(&bare(function?)),
        Some(Language::Python) => Some(python(file?)),
        Some(Language::JavaScript) => Some(javascript(file?)),
        Some(Language::Java) => {
            let (class, _method) = function?.rsplit_once('.')?;
            Some(class.rsplit_once('.').map_or(class, |(package, _)| package).to_owned())
        }
        Some(Language::Go) => {
            let function = function?.split('[').next()?;
            let folder = function.rfind('/').unwrap_or(0);
            Some(function[..folder + function[folder..].find('.')?].to_owned())
        }
    }
}

/// Two levels of crate and module, or of namespace. A class outside any stands for itself.
fn native(name: &str) -> Option<String> {
    let path: Vec<&str> = name.split("::").take_while(|part| !part.starts_with('{')).collect();
    let (_function, scopes) = path.split_last()?;
    let modules = scopes.iter().take(2).take_while(|it| !it.starts_with(char::is_uppercase));
    Some(scopes.get(..modules.count().max(1))?.join("::"))
}

/// An installed distribution's top package, or else the user's file.
fn python(file: &str) -> String {
    let name = match file.rsplit_once("-packages/") {
        Some((_, inside)) => inside.split('/').next().unwrap_or(inside),
        None => super::names::short_path(file).trim_end_matches("/__init__.py"),
    };
    name.trim_end_matches(".py").replace('/', ".")
}

fn javascript(file: &str) -> String {
    match file.rsplit_once("node_modules/") {
        Some((_, inside)) => {
            let parts = if inside.starts_with('@') { 2 } else { 1 };
            Vec::from_iter(inside.split('/').take(parts)).join("/")
        }
        None => super::names::short_path(file).to_owned(),
    }
}
