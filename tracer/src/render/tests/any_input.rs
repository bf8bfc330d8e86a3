//! A snapshot is a file that anyone may have edited, full of names that a target chose.

use clap::ValueEnum;
use proptest::prelude::*;
use serde_json::Value;

use super::*;

fn walk(value: &mut Value, visit: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| {
            visit(name, field);
            walk(field, visit);
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, visit)),
        _ => {}
    }
}

fn rewritten(mut visit: impl FnMut(&str, &mut Value)) -> Option<Snapshot> {
    let mut json = serde_json::to_value(sample()).unwrap();
    json["processes"][0]["census"] =
        serde_json::json!(census::sample_with_census().processes[0].census);
    walk(&mut json, &mut visit);
    serde_json::from_value(json).ok()
}

#[test]
fn names_stay_text() {
    let fields = [
        "host", "comm", "name", "category", "function", "module", "file", "label", "evidence",
        "class", "version", "path", "item", "heap",
    ];
    let named = rewritten(|field, value| {
        if fields.contains(&field) {
            *value = "</script><b>\x1b[2J\nTotal: forged".into();
        }
    });
    let named = named.unwrap();
    for format in [Format::Text, Format::Folded, Format::Flamegraph, Format::Html] {
        let options = options(format, Scale::KB);
        let difference = String::from_utf8(diff(&sample(), &named, &options).unwrap()).unwrap();
        for text in [report(&named, options), difference] {
            assert!(text.contains("forged"), "{format:?}");
            assert!(!text.contains('\x1b') && !text.contains("\nTotal: forged"), "{format:?}");
            let is_markup = matches!(format, Format::Flamegraph | Format::Html);
            assert!(!(is_markup && text.contains("</script><b>")), "{format:?}");
        }
    }
}

proptest! {
    #![proptest_config(crate::model::seeded(60))]

    #[test]
    fn senseless_figures_crash_no_format(choices in prop::collection::vec(0..8u8, 97)) {
        let mut choices = choices.into_iter().cycle();
        let odd = rewritten(|field, value| {
            let narrow = ["format", "pid", "line", "age", "first_age", "last_age"].contains(&field) || field.ends_with("growth");
            match (choices.next(), &mut *value) {
                (Some(0), Value::Number(_)) => *value = 0.into(),
                (Some(1..4), Value::Number(_)) => *value = if narrow { u32::MAX.into() } else { u64::MAX }.into(),
                (Some(0), Value::Array(items)) if field != "processes" => items.clear(),
                (Some(1), Value::Array(items)) => items.reverse(),
                _ => {}
            }
        });
        let odd = odd.unwrap();
        for &format in Format::value_variants() {
            let options = options(format, Scale::KB);
            for outcome in [snapshot(&odd, &options), diff(&odd, &sample(), &options), diff(&sample(), &odd, &options)] {
                match outcome {
                    Ok(bytes) => prop_assert!(!bytes.is_empty() || format == Format::Folded),
                    Err(_) => prop_assert!(matches!(format, Format::Flamegraph | Format::Pprof)),
                }
            }
        }
    }
}
