//! What takes a made-up server: hundreds of replicas, an upgrade or an outage on cue, and a redirect.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nmt_trace_tests::{eventually, stdout_of};
use serde_json::{Value, json};

use crate::{Prometheus, fleet};

const REPLICAS: u64 = 250;

/// `answer` is given each request's head, and returns the status, the headers and the body.
fn serve(mut answer: impl FnMut(&str) -> String + Send + 'static) -> u16 {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let head = BufReader::new(&client).lines().map_while(Result::ok);
            let head = String::from_iter(head.take_while(|line| !line.is_empty()));
            let _ = write!(client, "HTTP/1.0 {}", answer(&head));
        }
    });
    port
}

fn metrics(names_workloads: bool) -> String {
    let mut text = String::from("200 OK\r\n\r\nnmt_daemon_info{host=\"a\"} 1\n");
    for replica in 0..REPLICAS {
        let service = format!("service=\"{replica:012}\"");
        text += &format!("nmt_processes{{{service}}} 1\n");
        text += &format!("nmt_resident_bytes{{{service},category=\"heap\"}} 1024\n");
        if names_workloads {
            text += &format!("nmt_workload_info{{{service},workload=\"shop/db/pg\"}} 1\n");
        }
    }
    text
}

#[test]
fn a_large_workload_is_one_service_and_does_not_grow_when_an_upgrade_names_it() {
    let is_upgraded = Arc::new(AtomicBool::new(false));
    let flag = is_upgraded.clone();
    let server =
        Prometheus::scraping(&[serve(move |_| metrics(flag.load(Ordering::Relaxed)))], &[]);
    server.summary("1m", |it| it["since_seconds"].as_u64() >= Some(3));
    is_upgraded.store(true, Ordering::Relaxed);

    let is_named =
        |it: &Value| it["hosts_compared"] == 1 && it["services"].to_string().contains("shop/db/pg");
    let all = server.summary("1m", is_named);
    let [service] = &all["services"].as_array().unwrap()[..] else { panic!("{all}") };
    let resident = &service["total"]["resident"];
    assert!(resident["now"] == REPLICAS * 1024 && resident["delta"] == 0, "{resident}");

    eventually("the workload's own summary", || {
        let options = ["--format=json", "--since=1m", "--service=shop/db/pg"];
        let output = fleet(server.port).args(options).output().unwrap();
        assert_ne!(output.status.code(), Some(101), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).ok().filter(is_named)
    });
}

#[test]
fn a_header_does_not_follow_a_redirect() {
    let was_asked = Arc::new(AtomicBool::new(false));
    let flag = was_asked.clone();
    let other = serve(move |_| {
        flag.store(true, Ordering::Relaxed);
        "404 Not Found\r\n\r\n".into()
    });
    let port = serve(move |_| format!("302 Found\r\nLocation: http://127.0.0.1:{other}/\r\n\r\n"));
    let output = fleet(port).args(["--header", "X-Api-Key: secret"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("redirects (HTTP 302"), "{output:?}");
    assert!(!was_asked.load(Ordering::Relaxed));
    fleet(port).output().unwrap();
    assert!(was_asked.load(Ordering::Relaxed), "without one, it is followed");
}

/// A scrape ends between two of `fleet`'s queries.
#[test]
fn a_host_that_goes_down_meanwhile_is_not_counted_as_up() {
    let mut hosts = "3";
    let port = serve(move |head| {
        let head = head.replace("%28", "(").replace("%29", ")");
        let one = |value| json!([{ "metric": {}, "value": [1_800_000_000, value] }]);
        let result = match head.split(['=', '&', ' ']).nth(2).unwrap() {
            "vector(1)" => one("1"),
            "count(nmt_daemon_info)" => one(std::mem::replace(&mut hosts, "2")),
            _ => json!([]),
        };
        format!("200 OK\r\nConnection: close\r\n\r\n{}", json!({ "data": { "result": result } }))
    });
    let summary: Value = stdout_of(fleet(port).arg("--format=json")).parse().unwrap();
    assert_eq!(summary["hosts_up"], 2);
}
