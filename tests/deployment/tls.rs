//! TLS with a private CA or a self-signed certificate, under other names, and client certificates.

use redbaton::{ClientBuilder, ErrorKind};

use crate::helpers::*;

fn trusting(url: &str, tls: &Tls) -> ClientBuilder {
    patient(url).root_certificates(tls.ca_pem())
}

fn serving(tls: Tls) -> (Server, Tls) {
    (Server::builder().tls(&tls).start(), tls)
}

async fn assert_refused(builder: ClientBuilder, phrases: &[&str]) {
    assert_fails(builder.connect().await, ErrorKind::Unavailable, phrases);
}

/// Commands and wake-ups must both get through.
async fn assert_works(url: &str, tls: &Tls) {
    let builder =
        || trusting(url, tls).client_certificate(tls.client_cert_pem(), tls.client_key_pem());
    let a = builder().connect().await.unwrap();
    let b = builder().waiter_timeout(NEVER).connect().await.unwrap();
    hand_over(&a, &b, "job").await;
}

#[tokio::test]
async fn only_a_trusted_server_is_used() {
    let (server, tls) = serving(Tls::generate());
    let (url, addr) = (server.url(), server.addr().to_string());
    let client = trusting(&url, &tls).connect().await.unwrap();
    hand_over(&client, &client, "job").await;

    for stranger in [patient(&url), trusting(&url, &Tls::generate())] {
        assert_refused(stranger, &[&addr, "certificate"]).await;
    }
    assert_refused(patient(&addr), &[&addr, "rediss://"]).await;
}

#[tokio::test]
async fn a_server_can_demand_a_client_certificate() {
    let tls = Tls::generate();
    let server = Server::builder().tls(&tls).config("tls-auth-clients yes").start();
    assert_works(&server.url(), &tls).await;
    assert_refused(trusting(&server.url(), &tls), &["client certificate"]).await;
}

#[tokio::test]
async fn a_server_name_takes_the_place_of_the_address() {
    let (server, tls) = serving(Tls::for_names(&["cache.test", "localhost"]));
    let by_address = || trusting(&server.url(), &tls);
    assert_refused(by_address(), &["cache.test"]).await;
    by_address().tls_server_name(" Cache.test\n").connect().await.unwrap();

    let by_name = trusting(&format!("rediss://localhost:{}", server.port()), &tls);
    assert_refused(by_name.tls_server_name("other.test"), &["other.test"]).await;
}

#[tokio::test]
async fn a_server_behind_a_tunnel_is_verified_under_the_name_in_the_url() {
    let (server, tls) = serving(Tls::for_names(&["cache.test", "127.0.0.1"]));
    let tunnelled = |name| {
        trusting(&format!("rediss://{name}"), &tls).map_address(name, server.addr().to_string())
    };
    let client = tunnelled("cache.test").connect().await.unwrap();
    hand_over(&client, &client, "job").await;
    assert_refused(tunnelled("other.test"), &["certificate"]).await;
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_if_that_very_one_was_given() {
    for names in [&["127.0.0.1"][..], &[]] {
        let (server, tls) = serving(Tls::self_signed(names, 3000));
        let client = trusting(&server.url(), &tls).connect().await.unwrap();
        hand_over(&client, &client, "job").await;
        let lookalike = trusting(&server.url(), &Tls::self_signed(names, 3000));
        for stranger in [lookalike, patient(&server.url())] {
            assert_refused(stranger, &["root certificate"]).await;
        }
    }
}

#[tokio::test]
async fn a_self_signed_certificate_must_be_in_date_and_for_this_server() {
    for (name, year, cause) in [("127.0.0.1", 2000, "expired"), ("other.test", 3000, "other.test")]
    {
        let (server, tls) = serving(Tls::self_signed(&[name], year));
        assert_refused(trusting(&server.url(), &tls), &[cause]).await;
    }
}

#[tokio::test]
async fn a_servers_own_certificate_is_trusted_without_its_ca() {
    let (server, tls) = serving(Tls::generate());
    let own = std::fs::read(tls.path("server.crt")).unwrap();
    patient(&server.url()).root_certificates(own).connect().await.unwrap();
    let sibling = patient(&server.url()).root_certificates(tls.client_cert_pem());
    assert_refused(sibling, &["certificate"]).await;
}

#[test]
fn unusable_certificates_are_refused_before_any_connection() {
    let (tls, port) = (Tls::generate(), Port::reserve());
    let secure = || patient(&format!("rediss://{}", port.addr()));
    let (certificate, key) = (tls.client_cert_pem(), tls.client_key_pem());
    let other_key = Tls::generate().client_key_pem();
    for (builder, cause) in [
        (secure().root_certificates("/etc/ssl/ca.pem"), "PEM"),
        (secure().root_certificates(key.clone()), "PEM"),
        (secure().client_certificate(key.clone(), certificate.clone()), "client certificate"),
        (secure().client_certificate(certificate.clone(), certificate.clone()), "client key"),
        (secure().client_certificate(certificate, other_key), "unusable"),
        (trusting(&format!("redis://{}", port.addr()), &tls), "rediss"),
        (patient(&port.addr().to_string()).tls_server_name("localhost"), "rediss"),
        (secure().tls_server_name("localhost:6379"), "no port"),
        (secure().tls_server_name(""), "server name"),
    ] {
        let error = assert_fails(builder.connect_lazy(), ErrorKind::InvalidInput, &[cause]);
        assert!(!error.to_string().contains(key.lines().nth(1).unwrap()));
    }
}

#[mark::slow]
async fn sentinel_works_over_tls() {
    let tls = Tls::generate();
    let settings = Server::builder().tls(&tls).config("tls-auth-clients yes");
    let sentinel = Sentinel::start_with(settings.clone().password("pw"), settings);
    assert_works(&sentinel.url(), &tls).await;
}

#[mark::slow]
async fn cluster_works_over_tls() {
    let tls = Tls::generate();
    let settings = Server::builder().tls(&tls).config("tls-auth-clients yes");
    let cluster = Cluster::start_with(settings.password("pw"));
    assert_works(&cluster.url(), &tls).await;
}

#[mark::slow]
async fn nodes_that_announce_ip_addresses_may_have_a_certificate_for_the_seeds_name() {
    let tls = Tls::for_names(&["localhost"]);
    let settings = Server::builder().tls(&tls);
    let cluster = Cluster::start_with(settings.clone());
    let sentinel = Sentinel::start_with(settings.clone(), settings);
    for url in [cluster.url(), sentinel.url()] {
        assert_works(&url.replace("127.0.0.1", "localhost"), &tls).await;
        assert_refused(trusting(&url, &tls), &["certificate"]).await;
    }
}
