//! The options for reaching a server and logging in.

use std::fs;

use crate::support::*;

#[test]
fn a_job_keeps_its_lock_when_the_password_changes() {
    let server = Server::builder().config("user app on >old ~* &* +@all").start();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "\u{feff}old\r\n").unwrap();
    let cli = Cli(format!("redis://app:@{}", server.addr()));
    let holder = cli.hold(&format!("--password-file {} --lease 3s job", file.path().display()));

    server.run(&["ACL", "SETUSER", "app", "resetpass", "> new one "]);
    fs::write(&file, " new one \n").unwrap();
    server.run(&["CLIENT", "KILL", "USER", "app"]);
    eventually_blocking("the lock is renewed", || {
        let clients: String = server.query(&["CLIENT", "LIST"]);
        clients.lines().any(|client| client.contains("user=app") && client.contains("cmd=eval"))
    });
    let_go(&holder);
}

#[test]
fn a_pipe_serves_too_and_a_missing_or_empty_file_is_named() {
    let server = Server::builder().password("secret").start();
    let cli = Cli(server.addr().to_string());
    let piped = r#"echo secret | "$0" list --password-file /dev/stdin"#;
    assert_eq!(finish(cli.command("sh").args(["-c", piped, BINARY])).code, 0);

    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().display();
    cli.call(&format!("list --password-file {path}")).assert_fails(66, "it is empty");
    cli.call(&format!("list --password-file {path}.gone")).assert_fails(66, ".gone");
}

#[test]
fn addresses_are_mapped_and_verified_under_another_name() {
    let tls = Tls::for_names(&["other.test"]);
    let server = Server::builder().tls(&tls).start();
    let (cli, ca) = (Cli("rediss://cache.test".into()), tls.path("ca.crt"));
    let list =
        format!("list --cacert {} --map-address a=b,cache.test={}", ca.display(), server.addr());
    cli.call(&list).assert_fails(69, "other.test");
    assert_eq!(cli.call(&format!("{list} --sni other.test")).code, 0);
    cli.call(&format!("{list},c")).assert_fails(64, "ANNOUNCED=REACHABLE");
}

#[test]
fn variables_mean_to_the_command_what_they_mean_to_a_service() {
    let cli = CliWithServer::new();
    let _holder = cli.hold("--prefix shop job");
    let try_job = |name: &str, value| cli.call_in(name, value, "run -nE9 job true");
    for prefix in ["shop", "shop\r", " shop ", "\u{feff}shop:\n"] {
        assert_eq!(try_job("REDBATON_PREFIX", prefix).code, 9, "{prefix:?}");
    }
    try_job("REDBATON_PREFIX", "\"shop\"").assert_fails(64, "quote");
    cli.call_with(&["run", "-n", "--prefix", "shop\r", "job", "true"])
        .assert_fails(64, "line break");

    for name in
        ["PREFIX", "REPLICAS", "PASSWORD_FILE", "MAP_ADDRESS", "CACERT", "SNI", "CERT", "KEY"]
    {
        for nothing in ["", "\r"] {
            let outcome = try_job(&format!("REDBATON_{name}"), nothing);
            assert_eq!(outcome.code, 0, "{name}: {outcome:?}");
        }
    }
}

#[test]
fn an_option_overrides_its_variable() {
    let (cli, other) = (CliWithServer::new(), CliWithServer::new());
    let _holder = cli.hold("--prefix shop job");
    let words = format!("run -nE9 --url {} --prefix shop job true", cli.server.url());
    assert_eq!(other.call_in("REDBATON_PREFIX", "elsewhere", &words).code, 9);
}

#[test]
fn a_list_of_urls_may_be_quoted_whole_or_one_by_one() {
    let servers = [(); 3].map(|()| Server::start());
    let urls = servers.each_ref().map(Server::url);
    for separator in [" ", "\",\""] {
        let outcome = Cli(format!("\"{}\"\r", urls.join(separator))).call("list");
        assert_eq!(outcome.code, 0, "{outcome:?}");
    }
}

#[test]
fn a_refused_login_says_what_may_have_been_meant() {
    let open = Server::builder().config("user app on >hunter2 ~* &* +@all").start();
    let closed =
        Server::builder().password("other").config("user app on >hunter2 ~* &* +@all").start();
    let file = tempfile::NamedTempFile::new().unwrap();
    let list = format!("list --password-file {}", file.path().display());
    for server in [open, closed] {
        for (user, text, advice) in [
            ("app", "hunter2\n", "user:@host"),
            ("app:", "hunter2 \n", "spaces or quotes"),
            ("app:", "\"hunter2\"\n", "spaces or quotes"),
            ("app:", "app\nhunter2\n", "second line"),
        ] {
            fs::write(&file, text).unwrap();
            let outcome = Cli(format!("redis://{user}@{}", server.addr())).call(&list);
            outcome.assert_fails(77, advice);
            assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
        }
        fs::write(&file, "hunter2\n").unwrap();
        assert_eq!(Cli(format!("redis://app:@{}", server.addr())).call(&list).code, 0);
    }
}
