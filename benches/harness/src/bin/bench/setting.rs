//! Describes the command, machine and versions behind a run's figures.

use std::process::Command;
use std::{env, fs, thread};

use harness::{Library, benches_dir};
use redbaton_testkit::Server;

use crate::measure::Schedule;

pub fn describe(server: &Server, libraries: &[Library], schedule: Schedule) -> String {
    let command: Vec<_> =
        ["scripts/bench".to_owned()].into_iter().chain(env::args().skip(1)).collect();
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let version = |name: &str| server.info(&format!("{}_version", name.to_lowercase()));
    let server = ["Valkey", "Redis"].into_iter().find_map(|n| Some(format!("{n} {}", version(n)?)));

    let mut versions = vec![server.unwrap_or_default(), first_line("rustc", &["--version"])];
    if libraries.contains(&Library::Redisson) {
        versions.push(first_line("java", &["--version"]));
    }
    if libraries.contains(&Library::Redsync) {
        versions.push(first_line("go", &["env", "GOVERSION"]));
    }
    format!(
        "`{}` at commit {}: {} rounds of {} ms.\n{} cores of {} ({}), shared by the servers and all clients.\n{}.",
        command.join(" "),
        first_line("git", &["describe", "--always", "--dirty"]),
        schedule.rounds,
        schedule.round.as_millis(),
        thread::available_parallelism().map_or(1, usize::from),
        model.unwrap_or(env::consts::ARCH),
        env::consts::OS,
        versions.join(", "),
    )
}

fn first_line(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).current_dir(benches_dir()).output();
    let text = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&text).lines().next().unwrap_or("unknown").to_owned()
}
