//! `run`: flock's flags and exit codes, and each kind of lock.

use std::{
    os::unix::process::ExitStatusExt,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;

use crate::support::*;

#[test]
fn the_commands_status_is_passed_on_and_the_lock_released() {
    let cli = CliWithServer::new();
    for (script, code) in [("true", 0), ("exit 7", 7), ("kill -TERM $$", 143)] {
        let outcome = cli.call_with(&["run", "-n", "job", "--", "sh", "-c", script]);
        assert_eq!((outcome.code, &*outcome.stderr), (code, ""));
    }
    cli.call("run -n job -- /no/such/program").assert_fails(69, "cannot run /no/such/program");
    assert_eq!(cli.count("job", "holders"), 0);
}

#[test]
fn arguments_reach_the_command_untouched() {
    let cli = CliWithServer::new();
    let words = ["printf", "[%s]", "-n", "--url", "--help", "--", "$HOME *", ""];
    for start in [&["run", "job", "--"][..], &["run", "job"]] {
        let outcome = cli.call_with(&[start, &words].concat());
        assert_eq!(outcome.stdout, "[-n][--url][--help][--][$HOME *][]", "{outcome:?}");
    }
}

#[test]
fn a_busy_lock_gives_flocks_codes() {
    let cli = CliWithServer::new();
    let _holder = cli.hold("job");
    for (options, code) in [("-n", 1), ("-w 0", 1), ("-n -E 42", 42), ("--nb -E 0", 0), ("-sn", 1)]
    {
        let outcome = cli.call(&format!("run {options} job -- echo ran"));
        assert_eq!((outcome.code, &*outcome.stdout, &*outcome.stderr), (code, "", ""), "{options}");
    }
    let start = Instant::now();
    assert_eq!(cli.call("run -w 0.5 -E 9 job -- true").code, 9);
    assert!(start.elapsed() >= Duration::from_millis(500));
}

#[test]
fn waiters_enter_in_order_with_rising_tokens() {
    let cli = CliWithServer::new();
    let mut jobs = Vec::new();
    for waiters in 0..3 {
        jobs.push(cli.start("--fair job", "echo token $REDBATON_TOKEN; read line"));
        eventually_blocking("the first holds", || cli.count("job", "holders") == 1);
        cli.await_waiters("job", waiters);
    }
    let mut last = 0;
    for job in jobs {
        let token: u64 = job.expect_line("token").parse().unwrap();
        let status = cli.json("status job");
        assert_eq!(status["holders"][0]["token"], token);
        assert_eq!(status["holders"][0]["pid"], job.pid());
        assert!(std::mem::replace(&mut last, token) < token);
        let_go(&job);
    }
}

#[test]
fn readers_share_and_get_no_token() {
    let cli = CliWithServer::new();
    let _reader = cli.hold("-s job");
    assert_eq!(cli.call("run -n job -- true").code, 1);
    let mut command = cli.command(BINARY);
    command.args(["run", "-sn", "job", "--", "sh", "-c", "echo ${REDBATON_TOKEN-unset}"]);
    assert_eq!(finish(command.env("REDBATON_TOKEN", "1")).stdout, "unset\n");
}

#[test]
fn permits_admit_that_many() {
    let cli = CliWithServer::new();
    let _first = cli.hold("--permits 2 pool");
    assert_eq!(cli.call("run -n --permits 2 pool -- true").code, 0);
    let _second = cli.hold("--permits 2 pool");
    assert_eq!(cli.call("run -n --permits 2 pool -- true").code, 1);
    cli.call("run -n pool -- true").assert_fails(65, "pool");
}

#[test]
fn a_minimum_hold_outlasts_the_command() {
    let cli = CliWithServer::new();
    assert_eq!(cli.call("run -n --min-hold 10m job -- true").code, 0);
    assert_eq!(cli.call("run -n job -- true").code, 1);
    assert!(cli.call("status job").stdout.contains("min-hold"));
}

#[test]
fn a_command_may_outlast_its_lease() {
    let cli = CliWithServer::new();
    let holder = cli.hold("--lease 3 job");
    let held_for = || cli.json("status job")["holders"][0]["held_for_ms"].as_u64().unwrap();
    eventually_blocking("two leases pass", || held_for() > 6000);
    let_go(&holder);
}

#[test]
fn several_urls_make_a_red_lock_that_survives_one_node() {
    let servers = [(); 3].map(|()| Server::start());
    let urls = servers.each_ref().map(Server::url);
    let cli = Cli(urls.join(" "));
    let holder = cli.hold("job");
    eventually_blocking("all have it", || servers.iter().all(|server| !server.keys().is_empty()));
    assert_eq!(Cli(urls[0].clone()).json("status job")["kind"], "redlock");
    Cli(urls[0].clone()).call("unlock job --force").assert_fails(65, "all its masters");
    servers[0].kill();

    let flags = urls.map(|url| format!("--url {url}")).join(" ");
    assert_eq!(cli.call(&format!("run {flags} -n job -- true")).code, 1);
    let listed = cli.json("list");
    assert_eq!(listed[0]["kind"], "redlock");
    assert_eq!(listed[0]["holders"][0]["pid"], holder.pid());
    assert_eq!(cli.json("unlock job --force")["evicted"][0]["pid"], holder.pid());
    assert_eq!(holder.wait().code(), Some(75));
    assert_eq!(cli.call("run -w 30 job -- printenv REDBATON_TOKEN").code, 0);

    cli.call("run --fair job -- true").assert_fails(64, "RedLock");
    servers[1].kill();
    cli.call("run -n job -- true").assert_fails(69, &servers[1].addr().to_string());
}

#[test]
fn signals_reach_the_command() {
    let server = Server::start();
    let script = "for s in HUP INT QUIT USR1 USR2; do trap \"echo got SIG$s\" $s; done; \
                  trap 'exit 3' TERM; echo running; while :; do sleep 0.1 & wait; done";
    let job = Cli(server.url()).start("job", script);
    job.expect_line("running");
    for sent in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGUSR2]
    {
        signal(job.pid(), sent);
        assert_eq!(job.expect_line("got"), sent.as_str());
    }
    signal(job.pid(), Signal::SIGTERM);
    assert_eq!(job.wait().code(), Some(3));
}

#[test]
fn an_interrupted_waiter_leaves_the_queue() {
    let cli = CliWithServer::new();
    let _holder = cli.hold("job");
    let waiter = cli.start("job", HOLD);
    cli.await_waiters("job", 1);
    signal(waiter.pid(), Signal::SIGTERM);
    assert_eq!(waiter.wait().signal(), Some(Signal::SIGTERM as i32));
    assert_eq!(cli.count("job", "waiters"), 0);
    assert_eq!(waiter.take_lines(), [""; 0]);
}

#[test]
fn nohup_covers_the_wait_and_the_command() {
    let cli = CliWithServer::new();
    let holder = cli.hold("job");
    let script = "kill -HUP $$; echo survived";
    let job = Process::spawn(cli.command("nohup").args([BINARY, "run", "job", "sh", "-c", script]));
    cli.await_waiters("job", 1);
    signal(job.pid(), Signal::SIGHUP);
    holder.send_line("");
    job.expect_line("survived");
    assert_eq!(job.wait().code(), Some(0));
}

#[test]
fn what_a_finished_command_left_running_stays() {
    let server = Server::start();
    let script = "exec 3<&0; (read line <&3; echo still here) & echo daemon $!";
    let job = Cli(server.url()).start("job", script);
    let daemon = pid_after(&job, "daemon");
    assert_eq!(job.wait().code(), Some(0));
    job.send_line("");
    job.expect_line("still here");
    eventually_blocking("it ends", || is_dead(daemon));
}

#[test]
fn mistakes_are_named_and_passwords_are_not() {
    let server = Server::builder().password("hunter2").start();
    let cli = Cli(server.url());
    for (words, code, saying) in [
        ("run job", 64, "<COMMAND>"),
        ("run -w soon job -- true", 64, "such as 5, 0.5"),
        ("run --once-per 1M job -- true", 64, "minutes or months"),
        ("run -w 18446744073709551615s1000ms job -- true", 64, "too long"),
        ("run --max-hold 18446744073709551615s job -- true", 64, "30 days"),
        ("run --once-per 18446744073709551615s job -- true", 64, "30 days"),
        ("run -E 256 job -- true", 64, "256"),
        ("run -s --permits 2 job -- true", 64, "cannot be used with"),
        ("run --permits 0 job -- true", 64, "0 permits"),
        ("run --lease 1ms job -- true", 64, "lease of 1ms"),
        ("run --lease 1e19 job -- true", 64, "30 days"),
        ("run  -- true", 64, "is empty"),
        ("list --cacert /no/such/file", 66, "/no/such/file"),
        (&format!("doctor {}", server.url()), 64, "unexpected argument"),
        (&format!("run --url redis://:hunter22@{} job -- true", server.addr()), 77, "password"),
    ] {
        let outcome = cli.call(words);
        outcome.assert_fails(code, saying);
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
    }
    let help = cli.call("run --help");
    assert!(help.code == 0 && help.stdout.contains("REDBATON_URL"), "{help:?}");
    assert!(!help.stdout.contains("hunter2"));
    server.kill();
    cli.call("run -n job -- true").assert_fails(69, &server.addr().to_string());
}

#[test]
fn tls_works_with_a_private_authority() {
    let tls = Tls::generate();
    let server = Server::builder().tls(&tls).config("tls-auth-clients yes").start();
    let identity = tls.path("identity");
    std::fs::write(&identity, tls.client_cert_pem() + &tls.client_key_pem()).unwrap();
    let mut command = Cli(server.url()).command(BINARY);
    command.arg("--cacert").arg(tls.path("ca.crt")).arg("--cert").arg(identity);
    let outcome = finish(command.args(["run", "job", "--", "echo", "ran"]));
    assert_eq!(outcome.stdout, "ran\n", "{outcome:?}");
}

#[test]
fn a_kind_takes_the_lock_that_other_libraries_use() {
    let cli = CliWithServer::new();
    cli.server.run(&["HSET", "redisson", "some-uuid:1", "1"]);
    cli.server.run(&["SET", "simple", "theirs"]);
    for kind in ["redisson", "simple"] {
        cli.server.run(&["EXPIRE", kind, "3600"]);
        assert_eq!(cli.call(&format!("run -n -E 9 --kind {kind} {kind} true")).code, 9);

        cli.server.run(&["DEL", kind]);
        let holder = cli.hold(&format!("--kind {kind} {kind}"));
        let status = cli.json(&format!("status --kind {kind} {kind}"));
        assert_eq!(status["holders"][0]["pid"], holder.pid());

        for option in ["--shared", "--fair", "--permits 2", "--once-per 1d", "--once-key a"] {
            cli.call(&format!("run --kind {kind} {option} job true")).assert_fails(64, "--kind");
        }
    }
    assert_eq!(cli.call("run --kind native --shared job true").code, 0);
}
