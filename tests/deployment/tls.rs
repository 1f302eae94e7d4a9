//! TLS with a private CA, and client certificates.

use redbaton::{ClientBuilder, ErrorKind};
use redbaton_testkit::{Cluster, Sentinel, Server, Tls};

use crate::helpers::{LONG, assert_fails, hand_over, patient};

fn trusting(url: &str, tls: &Tls) -> ClientBuilder {
    patient(url).root_certificates(tls.ca_pem())
}

/// Commands and wake-ups must both get through.
async fn assert_works(url: &str, tls: &Tls) {
    let builder =
        || trusting(url, tls).client_certificate(tls.client_cert_pem(), tls.client_key_pem());
    let a = builder().connect().await.unwrap();
    let b = builder().waiter_timeout(LONG).connect().await.unwrap();
    hand_over(&a, &b, "job").await;
}

#[tokio::test]
async fn only_a_trusted_server_is_used() {
    let tls = Tls::generate();
    let server = Server::builder().tls(&tls).start();
    let (url, addr) = (server.url(), server.addr().to_string());
    let client = trusting(&url, &tls).connect().await.unwrap();
    hand_over(&client, &client, "job").await;

    for stranger in [patient(&url), trusting(&url, &Tls::generate())] {
        assert_fails(stranger.connect().await, ErrorKind::Unavailable, &[&addr, "certificate"]);
    }
    assert_fails(patient(&addr).connect().await, ErrorKind::Unavailable, &[&addr, "rediss://"]);
}

#[tokio::test]
async fn a_server_can_demand_a_client_certificate() {
    let tls = Tls::generate();
    let server = Server::builder().tls(&tls).config("tls-auth-clients yes").start();
    assert_works(&server.url(), &tls).await;
    let anonymous = trusting(&server.url(), &tls).connect().await;
    assert_fails(anonymous, ErrorKind::Unavailable, &["client certificate"]);
}

#[test]
fn unusable_certificates_are_refused_before_any_connection() {
    let (tls, port) = (Tls::generate(), redbaton_testkit::Port::reserve());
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
    ] {
        let error = assert_fails(builder.connect_lazy(), ErrorKind::InvalidInput, &[cause]);
        assert!(!error.to_string().contains(key.lines().nth(1).unwrap()));
    }
}

#[tokio::test]
#[ignore = "slow: run by scripts/test --all"]
async fn sentinel_works_over_tls() {
    let tls = Tls::generate();
    let settings = Server::builder().tls(&tls).config("tls-auth-clients yes");
    let sentinel = Sentinel::start_with(settings.clone().password("pw"), settings);
    assert_works(&sentinel.url(), &tls).await;
}

#[tokio::test]
#[ignore = "slow: run by scripts/test --all"]
async fn cluster_works_over_tls() {
    let tls = Tls::generate();
    let settings = Server::builder().tls(&tls).config("tls-auth-clients yes");
    let cluster = Cluster::start_with(settings.password("pw"));
    assert_works(&cluster.url(), &tls).await;
}
