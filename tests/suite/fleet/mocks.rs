//! What takes a made-up server: hundreds of replicas, an upgrade on cue, and a redirect.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nmt_trace_tests::eventually;
use serde_json::Value;

use crate::{Prometheus, fleet};

const REPLICAS: u64 = 250;

/// Answers every request with the status, the headers and the body that `answer` gives.
fn serve(answer: impl Fn() -> String + Send + 'static) -> u16 {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let head = BufReader::new(&client).lines().map_while(Result::ok);
            head.take_while(|line| !line.is_empty()).for_each(drop);
            let _ = write!(client, "HTTP/1.0 {}", answer());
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
    let server = Prometheus::scraping(&[serve(move || metrics(flag.load(Ordering::Relaxed)))], &[]);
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
    let other = serve(move || {
        flag.store(true, Ordering::Relaxed);
        "404 Not Found\r\n\r\n".into()
    });
    let port = serve(move || format!("302 Found\r\nLocation: http://127.0.0.1:{other}/\r\n\r\n"));
    let output = fleet(port).args(["--header", "X-Api-Key: secret"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("redirects (HTTP 302"), "{output:?}");
    assert!(!was_asked.load(Ordering::Relaxed));
    fleet(port).output().unwrap();
    assert!(was_asked.load(Ordering::Relaxed), "without one, it is followed");
}
