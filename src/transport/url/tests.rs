use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;

use super::*;
use crate::ErrorKind;

fn shown(url: &str) -> String {
    Target::parse(url).unwrap_or_else(|error| panic!("{url}: {error}")).to_string()
}

#[test]
fn spellings_of_one_server_are_shown_alike() {
    for (normal, spellings) in [
        (
            "redis://cache:6379/0",
            &["cache", "Cache:6379", " redis://cache/\r\n", "\"VALKEY://u:p@cache/0\"", "cache?"][..],
        ),
        ("redis://cache:7/3", &["cache:7/3", "redis://cache:7?db=3", "cache:7/3/?protocol=resp3"]),
        ("redis://[::1]:6379/0", &["[::1]", "redis://[0:0::1]:6379", "\u{feff}:p@[::1]"]),
        ("unix:///run/a@b.sock?db=0", &["/run/a@b.sock", "unix:/run/a%40b.sock"]),
        ("unix:///r.sock?db=2", &["redis+unix:///r.sock?db=2&pass=p", "unix://u:p@/r.sock?db=2"]),
        (
            "redis+cluster://a:1,b:6379",
            &["redis+cluster://b, a:1", "valkey-cluster://:p@a:1,a:1 , b,/0"],
        ),
        (
            "redis+sentinel://[::1]:2,a:26379/main/1",
            &["redis+sentinel://a, [::1]:2/main/1", "redis-sentinel://a,[::1]:2/main?db=1"],
        ),
    ] {
        for spelling in spellings {
            assert_eq!(shown(spelling), normal);
        }
        assert_eq!(shown(normal), normal);
    }
}

#[test]
fn credentials_are_read_as_typed() {
    for (url, user, password) in [
        ("redis://h", None, None),
        ("redis://:@h", None, None),
        ("redis://secret@h", None, Some("secret")),
        ("redis://app@h?password=secret", Some("app"), Some("secret")),
        ("redis://secret@h?password=secret", None, Some("secret")),
        ("redis://secret@h?username=app", Some("app"), Some("secret")),
        ("redis://app:@h", Some("app"), None),
        ("app:p%40ss%2F@h", Some("app"), Some("p@ss/")),
        ("redis://:a@b/c#d?e:f,g+100%@h/1", None, Some("a@b/c#d?e:f,g+100%")),
        ("redis://h?username=app&password=a@b+c=", Some("app"), Some("a@b+c=")),
    ] {
        let login = Target::parse(url).unwrap().options.login;
        assert_eq!((login.user.as_deref(), login.password.as_deref()), (user, password), "{url}");
    }
}

#[test]
fn sentinels_have_their_own_credentials() {
    let target =
        Target::parse("redis+sentinel://a:b@h/main?sentinel_username=c&sentinelPassword=d@e")
            .unwrap();
    let login = target.options.sentinel_login;
    assert_eq!((login.user.unwrap(), login.password.unwrap()), ("c".into(), "d@e".into()));
    assert_eq!(target.options.login.password.unwrap(), "b");
}

#[test]
fn other_clients_urls_lead_to_the_same_servers() {
    for (normal, spellings) in [
        (
            "redis+sentinel://a:26379,b:2/main/1",
            &[
                // Lettuce.
                "redis-sentinel://:p#w@a,b:2/1#main",
                "redis-sentinel://a,b:2/1?timeout=10s&clientName=shop#main",
                "redis-sentinel://a,b:2?database=1#main",
                "redis-sentinel://a,b:2/1?sentinelMasterId=main",
                // go-redis.
                "redis://a:26379/1?master_name=main&addr=b:2&dial_timeout=3&pool_size=10",
                // The wrappers of redis-py.
                "redis+sentinel://a,b:2?service=main&db=1&sentinel_socket_timeout=0.1",
                "redis+sentinel://a,b:2/main/1?service_name=main",
            ][..],
        ),
        (
            "redis+sentinel://a:26379/main/0",
            &["redis-sentinel://a#main", "redis-sentinel://a/#main"],
        ),
        ("redis+sentinel://a:26379/m#1/0", &["redis+sentinel://a/m#1?password=p#w"]),
        ("redis+sentinel://a:26379/7/1", &["redis+sentinel://a/7/1?password=p#w"]),
        ("redis+cluster://a:1,b:2,c:3", &["redis://a:1?addr=b:2&addr=c%3A3&read_timeout=6s"]),
        (
            "redis://a:6379/2",
            &["redis://a/2?socket_timeout=5&decode_responses=True&ssl_cert_reqs=required"],
        ),
        (
            "unix:///r.sock?db=2",
            &["redis-socket:///r.sock?database=2", "redis+socket://p@/r.sock?db=2"],
        ),
    ] {
        for spelling in spellings {
            assert_eq!(shown(spelling), normal);
        }
    }
}

#[test]
fn a_go_redis_url_has_the_sentinels_login_first() {
    let options =
        Target::parse("redis://a:b@h?master_name=m&username=c&password=d").unwrap().options;
    let login = |user: &str, password: &str| Login {
        user: Some(user.into()),
        password: Some(password.into()),
    };
    assert!(options.sentinel_login == login("a", "b"));
    assert!(options.login == login("c", "d"));
}

#[test]
fn tls_forms_need_the_feature() {
    for url in ["rediss://h:1/0", "rediss+cluster://h:1", "rediss+sentinel://h:1/main/0"] {
        match Target::parse(&url.replace("rediss", "valkeys")) {
            Ok(target) => assert!(cfg!(feature = "tls") && target.to_string() == url),
            Err(error) => assert!(!cfg!(feature = "tls") && error.to_string().contains("`tls`")),
        }
    }
}

#[test]
fn the_in_process_server_needs_the_feature() {
    match Target::parse(" Memory://Jobs/") {
        Ok(target) => {
            assert!(cfg!(feature = "testing") && target.to_string() == "memory://Jobs");
            assert_eq!(target.memory_name(), Some("Jobs"));
        }
        Err(error) => {
            assert!(!cfg!(feature = "testing") && error.to_string().contains("`testing`"))
        }
    }
    assert_eq!(Target::parse("memory://:hunter2@h").unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(shown("memory:6379"), "redis://memory:6379/0");
}

#[test]
fn mistakes_are_named_but_not_quoted() {
    for (url, cause) in [
        (" ", "empty"),
        ("http://:hunter2@h", "scheme"),
        ("redis://", "host is missing"),
        ("redis://:hunter2", "host is missing"),
        ("redis://app:hunter2", "port"),
        ("redis://h:0", "port"),
        ("redis://h:65536", "port"),
        ("redis://::1", "brackets"),
        ("redis://[::1", "brackets"),
        ("redis://h hunter2", "only letters"),
        ("redis://h/hunter2", "database"),
        ("redis://h/-1", "database"),
        ("redis://h/1?db=2", "twice"),
        ("redis://a,b", "redis+cluster://"),
        ("redis://:hunter2@a,redis://:hunter2@b", "scheme once"),
        ("redis://h?pasword=x@hunter2", "unknown option"),
        ("redis://h?sentinel_password=hunter2", "unknown option"),
        ("redis://:hunter2%ff@h", "%25"),
        ("rediss://h/#insecure", "root_certificates"),
        ("redis+sentinel://:hunter2@h", "service"),
        ("redis+sentinel://h/a?master_name=hunter2", "twice"),
        ("redis://h?sentinelMasterId=hunter2", "redis+sentinel://"),
        ("sentinel://:hunter2@h", "redis+sentinel://host:26379/service"),
        ("redis://h?timeout=1s;database=hunter2", "`&`"),
        ("redis://h?ssl=true", "rediss://"),
        ("rediss://h?ssl_cert_reqs=none", "without verification"),
        ("rediss://h?skip_verify=true", "without verification"),
        ("rediss://h?verifyPeer=NONE", "without verification"),
        ("rediss://h?ssl_ca_certs=/hunter2", "cacert"),
        ("redis-cli -u redis://:hunter2@h", "after -u"),
        ("redis-cli -h h -a hunter2", "redis://user:password@host:6379"),
        ("h:6380,password=x@hunter2,ssl=True", "redis://user:password@host:6379"),
        ("/r.sock?addr=hunter2", "socket"),
        ("unix://", "path"),
        (&"h".repeat(MAX_LENGTH + 1), "longer"),
    ] {
        let error = Target::parse(url).expect_err(url);
        let message = error.to_string();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
    }
}

proptest! {
    #[test]
    fn any_text_is_read_or_refused(
        url in r"(redis(\+cluster|\+sentinel)?://|unix:)?([:/@?&=,%#\[\] a1é]|db=|::1|\PC){0,20}",
    ) {
        if let Err(error) = Target::parse(&url) {
            prop_assert_eq!(error.kind(), ErrorKind::InvalidInput);
        }
    }

    #[test]
    fn any_encoded_login_survives(user in ".{1,12}", password in ".{1,24}") {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let target = Target::parse(&format!("redis://{}:{}@h/2", encode(&user), encode(&password))).unwrap();
        prop_assert_eq!(target.to_string(), "redis://h:6379/2");
        prop_assert_eq!((target.options.login.user, target.options.login.password), (Some(user), Some(password)));
    }

    #[test]
    fn a_raw_password_is_never_shown(
        scheme in r"(redis(\+cluster|\+sentinel)?://)?",
        password in r"([:/@?&=,%# a1]|db=){0,5}zq([:/@?&=,%# a1]|db=|zq){0,5}",
    ) {
        let shown = format!("{:?}", Target::parse(&format!("{scheme}app:{password}@host/0")));
        prop_assert!(!shown.contains("zq"), "{}", shown);
    }
}
