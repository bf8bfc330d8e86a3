//! What the page opens with.

use nmt_trace_tests::MIB;
use serde_json::{Value, json};

use crate::snapshots::{edited, frame, shop};
use crate::{Page, assert_holds};

#[test]
fn a_finding_has_its_size_rate_frame_and_a_stack_whose_runtime_frames_open() {
    let mut own = frame("remember", "shop");
    (own["file"], own["line"]) = (json!("orders.c"), json!(42));
    let [strdup, vasprintf] = ["strdup", "vasprintf"].map(|name| frame(name, "libc.so.6"));
    let snapshot = edited(|process| {
        process["findings"] = json!([{
            "kind": "leak", "text": "Orders <b>are</b> kept.", "basis": "traced", "bytes": 10 * MIB,
            "bytes_per_hour": 3600 * MIB, "evidence": "Sure.", "advice": "Free them.",
            "frame": own, "stack": [strdup, vasprintf, own, frame("dispatch", "libweb.so.1"), frame("main", "shop")],
        }]);
    });
    let mut page = Page::of(&[&snapshot]);
    assert_eq!(page.text(".headline"), "Leak 10.0MB +3.5GB an hour remember (orders.c:42)");
    assert_holds(&page.text(".finding"), &["Orders <b>are</b> kept.", "Sure.", "Next: Free them."]);
    assert_eq!(page.text(".finding .user-frame"), "remember+0x1f in shop at orders.c:42");

    let folded = page.text(".finding .stack");
    assert_holds(&folded, &["2 runtime frames", "1 framework frame", "main+0x1f"]);
    assert!(!folded.contains("strdup"), "{folded}");
    page.evaluate("document.querySelector('.finding .stack summary').click()");
    assert_holds(&page.text(".finding .stack"), &["strdup+0x1f in libc.so.6", "vasprintf"]);
}

#[test]
fn a_page_of_many_processes_opens_with_their_shared_finding_and_its_largest_process() {
    let mut snapshot = shop(20);
    snapshot["processes"] = Value::from_iter([0, 1, 9].map(|megabytes| {
        let mut process = shop(20)["processes"][0].take();
        let finding = json!({"kind": "leak", "text": "It grows.", "basis": "traced", "bytes": megabytes * MIB});
        process["pid"] = json!(100 + megabytes);
        process["findings"] = Value::from_iter((megabytes > 0).then_some(finding));
        process
    }));
    let mut page = Page::of(&[&snapshot]);
    assert_eq!(
        page.texts("nav p"),
        ["leak of 10.0MB in 2 processes. Most in shop (109) It grows."]
    );
    assert_eq!(page.texts("article h2"), ["shop (109)", "shop (101)", "shop (100)"]);
    let target = page.evaluate("document.querySelector('nav p a').hash");
    assert_eq!(page.text(&format!("{} h2", target.as_str().unwrap())), "shop (109)");
}
