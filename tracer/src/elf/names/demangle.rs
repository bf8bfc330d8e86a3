//! C++ and Rust symbols as their authors wrote them.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// Back references let a short symbol stand for an enormous name.
const MAX_BYTES: usize = 2048;

/// With the parameters of a C++ function. Any other symbol stays as it is.
pub fn demangle(symbol: &str) -> String {
    with_options(symbol, DemangleOptions::new().no_return_type())
        .unwrap_or_else(|| symbol[..symbol.floor_char_boundary(MAX_BYTES)].to_owned())
}

/// Only the path of the function, if the symbol is mangled.
pub fn demangle_bare(symbol: &str) -> Option<String> {
    with_options(symbol, DemangleOptions::new().no_return_type().no_params())
}

fn with_options(symbol: &str, options: DemangleOptions) -> Option<String> {
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return None;
    }
    let mut name = Bounded(String::new());
    let written = match rustc_demangle::try_demangle(symbol) {
        Ok(rust) => write!(name, "{rust:#}"),
        Err(_) => cpp_demangle::Symbol::new(symbol).ok()?.structured_demangle(&mut name, &options),
    };
    (written.is_ok() || name.0.ends_with('…')).then_some(name.0)
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() <= MAX_BYTES && !self.0.ends_with('…') {
            return self.0.write_str(text);
        }
        if !self.0.ends_with('…') {
            self.0.push('…');
        }
        Err(fmt::Error)
    }
}
