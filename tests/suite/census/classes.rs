//! C++ objects by their virtual tables.

use std::fs;

use nmt_trace_tests::{Program, Subject, nmt_trace, stdout_of};
use serde_json::json;

use crate::*;

#[test]
fn counts_are_exact_with_either_symbols_or_rtti() {
    for flags in [&["-s"][..], &["-s", "-static"], &["-s", "-no-pie"], &["-fno-rtti"]] {
        let subject = Subject::start(&mut Program::new("census/shop.cpp").flags(flags).command());
        let census = census_of(&subject);
        let names =
            ["shop::Order", "shop::Refund", "shop::Box<int>", "std::shared_ptr<shop::Customer>"];
        let counts = names.map(|name| number(&class(&census, name)["count"]));
        assert_eq!(counts, [1000, 700, 30, 20], "{flags:?}");
        assert_eq!(class(&census, "shop::Order")["bytes"], 1000 * 104);
    }
}

#[test]
fn two_saved_censuses_diff_by_class() {
    let mut subject = Subject::start(&mut Program::new("census/shop.cpp").flags(&["-s"]).command());
    let directory = tempfile::tempdir().unwrap();
    let files = ["before.json", "after.json"].map(|name| {
        let file = directory.path().join(name);
        fs::write(&file, report_of(subject.pid()).json.to_string()).unwrap();
        subject.step();
        file
    });
    let diff = |format| stdout_of(nmt_trace().arg("diff").args(&files).args(["--format", format]));

    let json: Value = serde_json::from_str(&diff("json")).unwrap();
    let census = &json["processes"][0]["census"];
    assert_eq!(
        class(census, "shop::Order")["count"],
        json!({"before": 1000, "after": 1300, "delta": 300})
    );
    assert_eq!(class(census, "shop::Refund")["count"]["delta"], -50);
    let text = diff("text");
    let line = text.lines().find(|line| line.ends_with("shop::Order")).unwrap_or(&text);
    assert_has(line, &["132KB +30KB", "#1300 +300"]);
    assert_has(&diff("html"), &["shop::Box&#60;int&#62;", "+300"]);
}
