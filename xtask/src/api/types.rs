//! Writes rustdoc's types and signatures as text.
//!
//! A type is given by its last name and a parameter by its type alone, so that moving the one or
//! renaming the other changes nothing. An array has no length, as it may have a place for each
//! variant of an enum that may grow.

use serde_json::Value;

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

/// The variant of an enum of rustdoc's, and its contents.
pub fn tagged(value: &Value) -> (&str, &Value) {
    let entry = value.as_object().and_then(|it| it.iter().next());
    entry.map_or((text(value), &Value::Null), |(tag, inner)| (tag, inner))
}

fn join(values: &Value, separator: &str, each: impl Fn(&Value) -> String) -> String {
    Vec::from_iter(list(values).iter().map(each)).join(separator)
}

fn angled(parts: impl Iterator<Item = String>) -> String {
    let parts = Vec::from_iter(parts).join(", ");
    if parts.is_empty() { parts } else { format!("<{parts}>") }
}

/// A type, a bound or a generic argument.
pub fn of(value: &Value) -> String {
    let (kind, inner) = tagged(value);
    let mutable = if inner["is_mutable"] == true { "mut " } else { "" };
    match kind {
        "primitive" | "generic" | "lifetime" | "outlives" => text(inner).to_owned(),
        "type" => of(inner),
        "const" => text(&inner["expr"]).to_owned(),
        "resolved_path" => path(inner),
        "trait_bound" => path(&inner["trait"]),
        "borrowed_ref" => {
            let lifetime = if inner["lifetime"] == "'static" { "'static " } else { "" };
            format!("&{lifetime}{mutable}{}", of(&inner["type"]))
        }
        "raw_pointer" => format!("*{mutable}{}", of(&inner["type"])),
        "tuple" => format!("({})", join(inner, ", ", of)),
        "slice" => format!("[{}]", of(inner)),
        "array" => format!("[{}; _]", of(&inner["type"])),
        "impl_trait" => format!("impl {}", join(inner, " + ", of)),
        "dyn_trait" => format!("dyn {}", join(&inner["traits"], " + ", |it| path(&it["trait"]))),
        "qualified_path" => format!("{}::{}", of(&inner["self_type"]), text(&inner["name"])),
        "function_pointer" => function(inner),
        other => other.to_owned(),
    }
}

pub fn path(value: &Value) -> String {
    let name = text(&value["path"]).rsplit("::").next().unwrap_or("");
    match tagged(&value["args"]) {
        ("parenthesized", call) => {
            format!("{name}({}){}", join(&call["inputs"], ", ", of), result(&call["output"]))
        }
        (_, given) => {
            let bound =
                |it: &Value| format!("{} = {}", text(&it["name"]), of(&it["binding"]["equality"]));
            let arguments = list(&given["args"]).iter().map(of);
            name.to_owned()
                + &angled(arguments.chain(list(&given["constraints"]).iter().map(bound)))
        }
    }
}

fn result(output: &Value) -> String {
    if output.is_null() { String::new() } else { format!(" -> {}", of(output)) }
}

pub fn generics(value: &Value) -> String {
    let bounded = |name: &str, it: &Value| match join(&it["bounds"], " + ", of) {
        bounds if bounds.is_empty() => name.to_owned(),
        bounds => format!("{name}: {bounds}"),
    };
    let named =
        list(&value["params"]).iter().filter(|it| it["kind"]["type"]["is_synthetic"] != true);
    let clauses = list(&value["where_predicates"]).iter().map(|it| &it["bound_predicate"]);
    let named = named.map(|it| bounded(text(&it["name"]), &it["kind"]["type"]));
    angled(named.chain(clauses.map(|it| bounded(&of(&it["type"]), it))))
}

pub fn function(value: &Value) -> String {
    let has = |word: &&str| value["header"][format!("is_{word}")] == true;
    let words = ["const", "async", "unsafe"].into_iter().filter(has).chain(["fn"]);
    format!(
        "{}{}({}){}",
        Vec::from_iter(words).join(" "),
        generics(&value["generics"]),
        join(&value["sig"]["inputs"], ", ", |input| of(&input[1])),
        result(&value["sig"]["output"])
    )
}
