//! What the daemon itself needs on a busy host, and whether passing processes leave anything in it.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nmt_trace_tests::{
    Cgroup, Daemon, Program, Spawned, Subject, children, eventually, proc_bytes,
};

use super::measure::{cpu_time, kernel_bytes, median, megabytes, table};

const PROCESSES: usize = 1000;
const CGROUPS: usize = 200;
/// A little over the 30 s in which the daemon does each of its periodic chores.
const QUIET: Duration = Duration::from_secs(32);
const SCRAPES: usize = 7;
const WAVES: usize = 40;
const WAVE: usize = 500;

/// Each waits on its standard input.
const IDLERS: &str = "cat,sort,tac,wc,uniq,nl,od,tr a b,cut -b1,fold,head,tail,tee,base64,md5sum,\
    sha256sum,sed p,grep x,awk 1,gzip,xargs,sh,bash,perl,sqlite3,/usr/bin/python3";

fn idler(cgroup: &Cgroup, line: &str) -> Spawned {
    let words = Vec::from_iter(line.split(' '));
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::null());
    Spawned::start(cgroup.enter(&mut command))
}

/// We hold a pipe to each idler, and many systems allow only 1,024 open files at first.
fn allow_many_files() -> Result<()> {
    let pid = format!("--pid={}", std::process::id());
    crate::shell::run(Command::new("prlimit").args([&pid, "--nofile=4096:"]))
}

pub fn thousand() -> Result<()> {
    allow_many_files()?;
    let cgroup = Cgroup::create();
    let services =
        Vec::from_iter((0..CGROUPS).map(|number| cgroup.child(&format!("s{number}.service"))));
    let mut huge =
        Subject::start(services[0].enter(Program::new("service.c").command().arg("huge")));
    huge.step();
    let idlers = IDLERS.split(',').cycle().take(PROCESSES - 1);
    let _idlers = Vec::from_iter(
        idlers.zip(services.iter().cycle()).map(|(line, service)| idler(service, line)),
    );

    let started = Instant::now();
    let daemon = Daemon::on(&cgroup, &[]);
    let ready = started.elapsed().as_secs_f64();
    let mut scrapes = Vec::new();
    let mut series = 0;
    for _ in 0..SCRAPES {
        // The daemon reads the 8 GB again only if they have changed, and have had their rest.
        sleep(Duration::from_secs(5));
        huge.step();
        let started = Instant::now();
        series = daemon.get("/metrics").lines().filter(|line| !line.starts_with('#')).count();
        scrapes.push(started.elapsed().as_secs_f64());
    }
    let (before, started) = (cpu_time(daemon.pid()), Instant::now());
    sleep(QUIET);
    let share = (cpu_time(daemon.pid()) - before).as_secs_f64() / started.elapsed().as_secs_f64();
    let resident = proc_bytes(daemon.pid(), "status", "VmHWM");
    let kernel = kernel_bytes(daemon.pid())?;

    let watched = daemon.processes();
    ensure!(watched.len() == PROCESSES, "the daemon watches {} processes", watched.len());
    ensure!(watched.iter().any(|books| books.total("resident") > 8 << 30), "no process has 8 GB");
    ensure!(watched.iter().all(|books| books.total("resident") > 0), "a process was not read");

    let programs = IDLERS.split(',').count() + 1;
    table(&[
        &format!(
            "{PROCESSES} processes of {programs} programs in {CGROUPS} cgroups, one with 8 GB"
        ),
        "Measured",
    ]);
    println!("| Start to serving | {ready:.1} s |");
    println!("| CPU between scrapes | {:.2}% of a core |", 100.0 * share);
    let [sum, resident, kernel] = [resident + kernel, resident, kernel].map(megabytes);
    println!("| Peak memory | {sum} ({resident} resident, {kernel} in the kernel) |");
    let slowest = scrapes.iter().copied().fold(0.0, f64::max);
    let usual = median(scrapes);
    println!("| A scrape of {series} series | {usual:.2} s, at worst {slowest:.2} s |");
    Ok(())
}

pub fn churn() -> Result<()> {
    // Joining a cgroup is slow, so one shell joins and starts the rest. They end with its input.
    let script = format!(
        "exec 3<&0; pids=; i=1; while [ $i -lt {WAVE} ]; do cat <&3 & pids=\"$pids $!\"; i=$((i + 1)); done
         echo started; for pid in $pids; do wait $pid || exit 1; done"
    );
    let cgroup = Cgroup::create();
    let daemon = Daemon::on(&cgroup, &[]);
    table(&["Processes watched and ended", "Daemon resident", "In the kernel", "Open files"]);
    for wave in 1..=WAVES {
        let mut shell = Subject::start(cgroup.enter(Command::new("sh").args(["-c", &script])));
        // Each lives until it is watched: one that the daemon never sees proves nothing.
        daemon.wait_until_watching(&[children(shell.pid()), vec![shell.pid()]].concat());
        ensure!(shell.finish().success(), "a watched process failed");
        if wave == 1 || wave % 8 == 0 {
            eventually("the daemon to forget them", || daemon.processes().is_empty().then_some(()));
            sleep(Duration::from_secs(2));
            let resident = megabytes(proc_bytes(daemon.pid(), "status", "VmRSS"));
            let kernel = megabytes(kernel_bytes(daemon.pid())?);
            let files = fs::read_dir(format!("/proc/{}/fd", daemon.pid()))?.count();
            println!("| {} | {resident} | {kernel} | {files} |", wave * WAVE);
        }
    }
    Ok(())
}
