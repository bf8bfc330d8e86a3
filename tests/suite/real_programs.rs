//! Debian's own programs, checked against what Valgrind, /proc and the programs themselves say.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use nmt_trace_tests::{
    Books, Program, Redis, Subject, Trace, assert_near, eventually, free_port, nmt_trace,
    stdout_of, wait_for_port,
};

fn sqlite() -> Command {
    let mut sqlite = Command::new("/usr/bin/sqlite3");
    sqlite.arg(":memory:").arg(format!(".read '{}'", Program::source("workload.sql").display()));
    sqlite
}

#[test]
fn sqlite_agrees_with_dhat() {
    let (sqlite, profile) = (sqlite(), tempfile::NamedTempFile::new().unwrap());
    let mut valgrind = Command::new("valgrind");
    valgrind.args([
        "--tool=dhat",
        "--log-fd=1",
        &format!("--dhat-out-file={}", profile.path().display()),
    ]);
    let dhat =
        stdout_of(valgrind.arg(sqlite.get_program()).args(sqlite.get_args())).replace(',', "");
    let numbers_after = |label: &str| -> Vec<u64> {
        let line = dhat.split_once(label).unwrap().1.lines().next().unwrap();
        line.split(' ').filter_map(|word| word.parse().ok()).collect()
    };
    let (total, peak) = (numbers_after("Total:"), numbers_after("At t-gmax:"));

    let books = Trace::launch(&[], &sqlite).books();
    books.assert_exact();
    let ours = ["allocated_bytes", "allocations", "peak_bytes"]
        .map(|f| books.total(&format!("malloc.{f}")));
    println!("bytes, calls, peak: ours {ours:?}, dhat's {:?}", [total[0], total[1], peak[0]]);
    assert_near("allocated bytes", ours[0], total[0], 0.0001);
    assert_near("calls", ours[1], total[1], 0.0001);
    assert_near("peak", ours[2], peak[0], 0.001);
    assert_near("libsqlite3", books.of("libsqlite3.so.0", "malloc.allocated_bytes"), ours[0], 0.01);
}

#[test]
fn a_deterministic_program_gives_the_same_malloc_table_every_time() {
    let table = || {
        let books = Trace::launch(&[], &sqlite()).books();
        let rows =
            books.categories().iter().map(|row| format!("{} {}", row["name"], row["malloc"]));
        assert!(books.total("malloc.allocations") > 100_000);
        std::collections::BTreeSet::from_iter(rows)
    };
    let first = table();
    assert_eq!(table(), first);
    assert_eq!(table(), first);
}

#[test]
fn a_threaded_python_attached_late_balances() {
    let mut python =
        Subject::start(Command::new("/usr/bin/python3").arg(Program::source("threaded.py")));
    let trace = Trace::attach(python.pid(), &[]);
    python.step();
    python.step();
    let books = trace.stop().books();
    books.assert_exact();
    books.assert_balanced();
    assert_eq!(books["threads"], 5);
    let interpreter = fs::canonicalize("/usr/bin/python3").unwrap();
    let interpreter = interpreter.file_name().unwrap().to_str().unwrap();
    // Eight lists of 5,000 strings, 1,000 bytes long on average.
    assert!(books.of(interpreter, "malloc.bytes") > 30_000_000);
}

#[test]
fn live_bytes_track_the_growth_of_redis() {
    let redis = Redis::start();
    let trace = Trace::attach(redis.pid(), &[]);
    let before = redis.used_memory();
    redis.fill(30_000, 1000);
    let growth = redis.used_memory() - before;
    let books = trace.stop().books();
    books.assert_exact();
    assert!(books["allocators"].to_string().contains("jemalloc"));
    // Redis counts whole size classes, and we count what it asked for.
    let live = books.total("malloc.bytes");
    assert!(growth > 25_000_000 && live < growth, "{live} live of {growth}");
    assert_near("live bytes", live, growth, 0.05);
}

#[test]
fn every_worker_of_nginx_has_exact_books() {
    let (directory, port) = (tempfile::tempdir().unwrap(), free_port());
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|kind| format!("{kind}_temp_path {kind};")).join(" ");
    let configuration = format!(
        "daemon off; worker_processes 2; pid nginx.pid; error_log stderr notice; events {{}}
         http {{ access_log off; {temporary} server {{ listen 127.0.0.1:{port}; return 200 served; }} }}"
    );
    fs::write(directory.path().join("nginx.conf"), configuration).unwrap();
    let output = directory.path().join("books.json");
    let mut tracer = nmt_trace();
    tracer.args(["--follow-forks", "-o"]).arg(&output);
    tracer
        .args(["--", "/usr/sbin/nginx", "-e", "stderr", "-c", "nginx.conf", "-p"])
        .arg(directory.path());
    let trace = Trace::start(&mut tracer);
    wait_for_port(port);
    const REQUESTS: u64 = 200;
    for _ in 0..REQUESTS {
        let mut connection = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        connection.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        connection.read_to_string(&mut response).unwrap();
        assert!(response.ends_with("served"), "{response}");
    }
    let master: i32 = eventually("nginx's pid file", || {
        fs::read_to_string(directory.path().join("nginx.pid")).ok()?.trim().parse().ok()
    });
    // SAFETY: kill touches no memory, and the master lives until it gets this signal.
    assert_eq!(unsafe { libc::kill(master, libc::SIGQUIT) }, 0);
    let mut report = trace.wait();
    assert!(report.status.success(), "{}", report.stderr);

    report.json = serde_json::from_slice(&fs::read(output).unwrap()).unwrap();
    let processes = report.processes();
    processes.iter().for_each(Books::assert_exact);
    processes.iter().for_each(Books::assert_sums);
    let workers = Vec::from_iter(processes.iter().filter(|books| books["pid"] != master));
    assert_eq!((processes.len(), workers.len()), (3, 2));
    // Each request takes a pool for its connection and one for itself, and gives both back.
    let sum = |path| workers.iter().map(|books| books.of("nginx", path)).sum::<u64>();
    assert!(sum("malloc.allocations") >= 2 * REQUESTS && sum("malloc.count") < REQUESTS);
}
