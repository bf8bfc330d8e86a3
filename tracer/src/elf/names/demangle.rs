//! C++ and Rust symbols as their authors wrote them.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// Back references let a short symbol stand for an enormous name.
const MAX_BYTES: usize = 2048;

/// With the parameters of a C++ function. Any other symbol stays as it is.
pub fn demangle(symbol: &str) -> String {
    // glibc's debug information has the aliases by which it calls itself.
    let symbol = symbol.strip_prefix("__GI_").unwrap_or(symbol);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_cpp_and_both_rust_manglings() {
        assert_eq!(demangle("_ZN5cache5Table4growEm"), "cache::Table::grow(unsigned long)");
        assert_eq!(demangle_bare("_ZN5cache5Table4growEm").unwrap(), "cache::Table::grow");
        assert_eq!(demangle("_ZN5cache4grow17h0123456789abcdefE"), "cache::grow");
        assert_eq!(demangle("_RNvCs1234_5cache4grow"), "cache::grow");
        assert_eq!(demangle("_Zombie"), "_Zombie");
        assert_eq!(demangle_bare("i"), None);
    }

    #[test]
    fn cuts_a_name_that_doubles_at_each_back_reference() {
        let doubling: String = (0..10).map(|it| format!("S_IS{it}_S{it}_E")).collect();
        let name = demangle(&format!("_Z1f4pairIiiE{doubling}"));
        assert!(name.starts_with("f(pair<int, int>, ") && name.ends_with('…'), "{name}");
        assert!(name.len() <= MAX_BYTES + '…'.len_utf8());
    }
}
