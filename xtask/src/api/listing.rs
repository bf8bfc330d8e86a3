//! A crate's public interface from rustdoc's JSON, one fact a line, each led by its public path.

use std::collections::BTreeSet;

use serde_json::Value;

use super::types::{self, list, tagged, text};

/// Said of a type whose fields or variants a caller can list in full, and of a trait.
pub const CLOSED: &str = "closed";

/// Implementations that the compiler adds, and callers do not rely on.
const INCIDENTAL: [&str; 6] =
    ["Freeze", "RefUnwindSafe", "StructuralPartialEq", "Unpin", "UnsafeUnpin", "UnwindSafe"];

pub fn of_crate(name: &str, json: &Value) -> BTreeSet<String> {
    let mut listing = Listing { index: &json["index"], lines: BTreeSet::new() };
    listing.item(name, listing.get(&json["root"]));
    listing.lines
}

struct Listing<'a> {
    index: &'a Value,
    lines: BTreeSet<String>,
}

impl<'a> Listing<'a> {
    /// Null for an item of another crate.
    fn get(&self, id: &Value) -> &'a Value {
        &self.index[id.to_string()]
    }

    fn add(&mut self, path: &str, fact: &str) {
        self.lines.insert(format!("{path} {fact}"));
    }

    fn members(&mut self, path: &str, ids: &Value) {
        for id in list(ids).iter().filter(|it| !it.is_null()) {
            let item = self.get(id);
            match &item["inner"]["use"] {
                Value::Null => self.item(&format!("{path}::{}", text(&item["name"])), item),
                export if export["is_glob"] == true => {
                    self.members(path, &self.get(&export["id"])["inner"]["module"]["items"]);
                }
                export => {
                    self.item(
                        &format!("{path}::{}", text(&export["name"])),
                        self.get(&export["id"]),
                    );
                }
            }
        }
    }

    fn item(&mut self, path: &str, item: &Value) {
        let (kind, inner) = tagged(&item["inner"]);
        let fact = match kind {
            "" => "from another crate".to_owned(),
            "function" if inner["has_body"] == false => {
                format!("required {}", types::function(inner))
            }
            "function" => types::function(inner),
            "struct_field" => format!("field {}", types::of(inner)),
            "constant" | "assoc_const" => format!("const {}", types::of(&inner["type"])),
            "static" | "type_alias" => format!("{kind} {}", types::of(&inner["type"])),
            _ => format!("{kind}{}", types::generics(&inner["generics"])),
        };
        self.add(path, &fact);
        if !["module", "struct", "enum", "variant", "trait"].contains(&kind) {
            return;
        }
        let (shape, fields) = tagged(&inner["kind"]);
        let fields_of_tuple = if shape == "tuple" { fields } else { &Value::Null };
        for ids in [&inner["items"], &inner["variants"], &fields["fields"], fields_of_tuple] {
            self.members(path, ids);
        }
        let hides_members = fields["has_stripped_fields"] == true
            || inner["has_stripped_variants"] == true
            || list(fields_of_tuple).contains(&Value::Null)
            || item["attrs"].to_string().contains("non_exhaustive");
        let is_unit_variant = kind == "variant" && fields.is_null();
        if kind != "module" && !hides_members && !is_unit_variant {
            self.add(path, CLOSED);
        }
        for id in list(&inner["impls"]) {
            self.implementation(path, &self.get(id)["inner"]["impl"]);
        }
    }

    fn implementation(&mut self, path: &str, block: &Value) {
        if block["trait"].is_null() {
            return self.members(path, &block["items"]);
        }
        let name = types::path(&block["trait"]);
        let is_own = block["blanket_impl"].is_null() && block["is_negative"] == false;
        if is_own && !INCIDENTAL.contains(&name.as_str()) {
            self.add(path, &format!("impl {name}"));
        }
    }
}
