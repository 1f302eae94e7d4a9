//! Settings from a file and from the environment.

use std::{env, time::Duration};

use redbaton::{Client, Config, ErrorKind, Lock, Quorum};
use redbaton_testkit::{Process, Server};

/// Runs in a process of its own, which has the environment under test.
#[tokio::test]
async fn child_takes_a_lock() {
    if env::var_os("CHILD").is_none() {
        return;
    }
    let lock = match env::var_os("REDBATON_TEST_QUORUM") {
        Some(_) => Quorum::from_env().await.map(|quorum| Lock::from(quorum.red_lock("x"))),
        None => Client::from_env().await.map(|client| client.mutex("x").into()),
    };
    match lock {
        Ok(lock) => {
            let _guard = lock.lock().await.unwrap();
            let left = lock.status().await.unwrap().holders()[0].time_left().unwrap();
            println!("\nresult {} minutes", left.as_secs().div_ceil(60));
        }
        Err(error) => println!("\nresult {:?} {error}", error.kind()),
    }
}

fn in_environment(variables: &[(&str, &str)]) -> String {
    let mut command = Process::test_command("child_takes_a_lock");
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("REDBATON_")) {
        command.env_remove(name);
    }
    command
        .env("CHILD", "1")
        .envs(variables.iter().map(|(name, value)| (format!("REDBATON_{name}"), value)));
    Process::spawn(&mut command).expect_line("result").trim().into()
}

#[test]
fn the_environment_sets_up_a_client() {
    let server = Server::builder().password("s3cret").start();
    let password = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&password, "s3cret\r\n").unwrap();
    let url = format!(" redis://{}\n", server.addr());
    let file = password.path().to_str().unwrap();

    let result = in_environment(&[
        ("URL", &url),
        ("PASSWORD_FILE", file),
        ("PREFIX", "shop"),
        ("LEASE", "1h 30M"),
        ("RETENTION", ""),
    ]);

    assert_eq!(result, "90 minutes");
    assert_eq!(server.keys(), ["shop:{x}"]);
}

#[test]
fn the_environment_sets_up_a_quorum() {
    let servers = [(); 3].map(|()| Server::builder().password("s3cret").start());
    let password = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&password, "s3cret").unwrap();
    let [a, b, c] = servers.each_ref().map(Server::addr);
    let urls = format!("\"redis://{a}, redis://{b} redis://{c}\"\r");
    let with = |name, value| {
        let file = password.path().to_str().unwrap();
        in_environment(&[
            ("TEST_QUORUM", "1"),
            ("URL", &urls),
            ("PASSWORD_FILE", file),
            (name, value),
        ])
    };

    assert_eq!(with("PREFIX", "shop"), "1 minutes");

    assert!(servers.iter().filter(|server| server.keys().contains(&"shop:{x}".into())).count() > 1);
    assert!(with("LEASE", "2m").contains("max_lease"));
    assert!(with("URL", "").contains("needs the URLs"));
}

#[tokio::test]
async fn a_quorum_takes_a_prefix_and_a_lease() {
    let server = Server::start();
    let hour = Duration::from_secs(3600);
    let builder = Quorum::builder().node_timeout(hour).prefix("shop:").lease(hour);
    let error = builder.clone().connect([server.url()]).await.unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("max_lease"));
    let builder = builder.max_lease(hour);
    assert!(builder.clone().prefix("{").connect([server.url()]).await.is_err());

    let lock = builder.connect([server.url()]).await.unwrap().red_lock("x");
    let _guard = lock.lock().await.unwrap();

    assert!(lock.status().await.unwrap().holders()[0].time_left() > Some(hour / 2));
    assert!(server.keys().contains(&"shop:{x}".into()));
}

#[test]
fn a_list_is_split_only_between_urls() {
    let split = |list: &str| {
        let mut config = Config::default();
        config.url = Some(list.into());
        config.urls().join("|")
    };
    for list in ["redis://a redis://b", "redis://a,redis://b", " redis://a,\n redis://b\r\n"] {
        assert_eq!(split(list), "redis://a|redis://b", "{list:?}");
    }
    for one in ["redis+cluster://a:1,b:2", "redis://:pass word,x@a", "a:1"] {
        assert_eq!(split(one), one);
    }
    assert_eq!(split(" "), "");
}

#[test]
fn variables_are_read_as_env_files_deliver_them() {
    let server = Server::builder().password("s3cret").start();
    let password = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&password, "s3cret").unwrap();

    let result = in_environment(&[
        ("URL", &format!("\"{}\"\r", server.addr())),
        ("PASSWORD_FILE", &format!("'{}' \r", password.path().display())),
        ("PREFIX", "\u{feff}shop\r\n"),
        ("LEASE", "\"2m\""),
        ("REPLICAS", "\"\""),
        ("CACERT", "\r"),
    ]);

    assert_eq!(result, "2 minutes");
    assert_eq!(server.keys(), ["shop:{x}"]);
}

#[test]
fn a_bad_variable_is_named() {
    let server = Server::start();
    assert_eq!(in_environment(&[]), "InvalidInput no server is named: set url, or REDBATON_URL");
    for (name, value, cause) in [
        ("LEASE", "30", "with a unit"),
        ("LEASE", "1M", "minutes or months"),
        ("LEASE", "18446744073709551615s 1000ms", "too long"),
        ("OUTAGE_LIMIT", "soon", "with a unit"),
        ("REPLICAS", "-1", "invalid digit"),
        ("PREFIX", "\"shop\"", "quote"),
        ("PREFIX", "'shop'\r", "quote"),
        ("PREFIX", "shop # ours", "comment"),
        ("PREFIX", "shop\nREDBATON_LEASE=1s", "line break"),
    ] {
        let result = in_environment(&[("URL", &server.url()), (name, value)]);
        assert!(result.starts_with(&format!("InvalidInput REDBATON_{name}: ")), "{result}");
        assert!(result.contains(cause), "{result}");
    }
}

#[test]
fn a_config_is_checked_and_keeps_its_password() {
    let mut config = redbaton::Config::default();
    config.url = Some("redis://me:s3cret@127.0.0.1:1".into());
    config.lease = Some(Duration::ZERO);
    let error = redbaton::ClientBuilder::from_config(&config).connect_lazy().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(!format!("{config:?} {error:?}").contains("s3cret"));
}

#[cfg(feature = "serde")]
#[test]
fn serde_reads_durations_as_people_write_them_and_names_an_unknown_key() {
    let read = |text: &str| {
        serde_json::from_str::<redbaton::Config>(text).map_err(|error| error.to_string())
    };
    for lease in ["90s", "1m30s", " 1 min 30 sec ", "1.5m", "90000MS"] {
        let config = read(&format!(r#"{{"lease": "{lease}", "retention": null}}"#)).unwrap();
        assert_eq!(
            (config.lease, config.retention),
            (Some(Duration::from_secs(90)), None),
            "{lease}"
        );
    }
    assert_eq!(read(r#"{"outage_limit": "forever"}"#).unwrap().outage_limit, Some(Duration::MAX));
    assert!(read(r#"{"laese": "1s"}"#).unwrap_err().contains("laese"));
    for bare in [r#"{"lease": 30}"#, r#"{"lease": "30"}"#] {
        assert!(read(bare).unwrap_err().contains("with a unit"));
    }
}
