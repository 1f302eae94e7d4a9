//! A lock that is not where the command looked is never called free.

use redbaton::Client;

use crate::support::*;

#[track_caller]
fn assert_points_to(outcome: &Outcome, hint: &str) {
    assert!(!outcome.stdout.contains("free") && outcome.stderr.contains(hint), "{outcome:?}");
}

#[test]
fn a_free_name_says_where_it_was_looked_for_and_what_is_near() {
    let cli = CliWithServer::new();
    let _holder = cli.hold("orders:42");

    let outcome = cli.call("status Order:42");

    assert_eq!(outcome.stdout, "Order:42 is free\n");
    for part in ["under the prefix redbaton", &cli.server.addr().to_string(), "\"orders:42\""] {
        assert!(outcome.stderr.contains(part), "{outcome:?}");
    }
}

#[test]
fn another_prefix_and_a_glob_are_pointed_out() {
    let cli = CliWithServer::new();
    let _holders = [cli.hold("--prefix shop job"), cli.hold("orders:42")];

    assert_points_to(&cli.call("status job"), "--prefix shop");
    assert_points_to(&cli.call("status orders:*"), "\"orders:42\"");
    cli.call("unlock job --force").assert_fails(65, "--prefix shop");
    cli.call("unlock orders:* --force").assert_fails(65, "only list takes a glob");

    assert_eq!(cli.count("orders:42", "holders"), 1);
}

#[test]
fn a_pasted_key_leads_to_its_lock() {
    let cli = CliWithServer::new();
    let holder = cli.hold("--prefix shop café{1}");
    let key = &cli.server.keys()[0];

    for pasted in [key, r#"1) "shop:{caf\xc3\xa9%7B1%7D}""#] {
        assert!(cli.call_with(&["status", pasted]).stdout.contains(&holder.pid().to_string()));
    }
    assert_eq!(cli.call_with(&["unlock", key, "--force"]).code, 0);

    assert_eq!(holder.wait().code(), Some(75));
}

#[tokio::test]
async fn the_other_formats_are_pointed_out_and_reached() {
    let server = Server::start();
    let (cli, client) = (Cli(server.url()), Client::connect(server.url()).await.unwrap());
    let locks: [redbaton::Lock; 2] =
        [client.simple_lock("job").into(), client.redisson_lock("job").into()];
    for (kind, lock) in ["simple", "redisson"].into_iter().zip(locks) {
        let _guard = lock.lock().await.unwrap();

        assert_points_to(&cli.call("status job"), &format!("--kind {kind}"));
        cli.call("unlock job --force").assert_fails(65, &format!("--kind {kind}"));
        assert_eq!(cli.count(&format!("job --kind {kind}"), "holders"), 1);
        assert_eq!(cli.call(&format!("unlock job --force --kind {kind}")).code, 0);

        assert!(!server.query::<bool>(&["EXISTS", "job"]));
    }
}
