use super::*;

pub fn sample_with_census() -> Snapshot {
    let census = serde_json::from_str(include_str!("../../../tests/fixtures/census.json"));
    edited(|process| (process.census, process.jvm) = (census.unwrap(), None))
}

#[test]
fn the_tables_keep_an_unreachable_class_beyond_the_top() {
    let text = report(&sample_with_census(), Options { top: 1, ..Options::default() });
    let census = &text[text.find("Census (").unwrap()..];
    insta::assert_snapshot!(&census[..census.find("unknown.").unwrap()]);
}

#[test]
fn the_page_has_the_same_tables() {
    let page = report(&sample_with_census(), options(Format::Html, Scale::KB));
    assert_holds(
        &page,
        &["app.SESSIONS: list of 400,000 app.Session", "jemalloc (not read)", "+2.0MB"],
    );
}
