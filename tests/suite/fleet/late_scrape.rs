//! A scrape that ends between two of `fleet`'s queries. A real server cannot be made to do so on cue.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use nmt_trace_tests::stdout_of;
use serde_json::{Value, json};

use crate::fleet;

#[test]
fn a_host_that_goes_down_meanwhile_is_not_counted_as_up() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut hosts = "3";
        for mut client in server.incoming().flatten() {
            let head = BufReader::new(&client).lines().map_while(Result::ok);
            let head = String::from_iter(head.take_while(|line| !line.is_empty()));
            let head = head.replace("%28", "(").replace("%29", ")");
            let one = |value| json!([{ "metric": {}, "value": [1_800_000_000, value] }]);
            let result = match head.split(['=', '&', ' ']).nth(2).unwrap() {
                "vector(1)" => one("1"),
                "count(nmt_daemon_info)" => one(std::mem::replace(&mut hosts, "2")),
                _ => json!([]),
            };
            let body = json!({ "data": { "result": result } });
            write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    let summary: Value = stdout_of(fleet(port).arg("--format=json")).parse().unwrap();
    assert_eq!(summary["hosts_up"], 2);
}
