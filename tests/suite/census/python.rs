//! What a census makes of a Python service as a whole.

use nmt_trace_tests::{Gunicorn, proc_bytes};

use crate::*;

#[test]
fn under_a_tenth_of_an_old_gunicorn_worker_is_left_without_a_name() {
    let server = Gunicorn::start();
    server.serve(200);
    let census = &report_of(server.worker).books()["census"];
    let (unnamed, resident) =
        (number(&census["unnamed"]), proc_bytes(server.worker, "smaps_rollup", "Rss"));
    println!("{unnamed} of {resident} bytes have no name");
    assert!(unnamed < resident / 10, "{unnamed} of {resident}: {}", census["classes"]);

    // The same from the classes, with whatever is anonymous and in no heap counted as unnamed.
    let is_sized = |class: &&Value| class["name"].as_str().is_some_and(|it| it.contains("blocks"));
    let sized: u64 =
        list(&census["classes"]).iter().filter(is_sized).map(|it| number(&it["bytes"])).sum();
    let in_heaps: u64 = list(&census["heaps"]).iter().map(|it| number(&it["resident"])).sum();
    let elsewhere = proc_bytes(server.worker, "smaps_rollup", "Anonymous").saturating_sub(in_heaps);
    println!("{sized} in classes of one size, {elsewhere} anonymous in no heap");
    assert!(sized + elsewhere < resident / 10, "{sized} and {elsewhere} of {resident}");
}
