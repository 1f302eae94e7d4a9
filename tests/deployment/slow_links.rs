//! Servers that take seconds to answer, which a long `response_timeout` allows for.

use std::time::Duration;

use redbaton_testkit::{Cluster, Direction, Proxy, Sentinel, Server, eventually};

use crate::helpers::patient;

/// Over the time that the client's own questions get by default.
const DELAY: Duration = Duration::from_millis(2100);

fn slow(server: &Server) -> Proxy {
    let proxy = Proxy::start(server);
    proxy.delay(Direction::Replies, DELAY);
    proxy
}

#[mark::slow]
async fn a_slow_sentinel_is_heard() {
    let master = Server::start();
    let sentinel = Sentinel::monitoring(master.addr(), 0);
    let front = slow(&sentinel);
    let url = format!("redis+sentinel://{}/{}", front.addr(), Sentinel::SERVICE);
    let _guard = patient(&url).connect().await.unwrap().mutex("job").lock().await.unwrap();
}

#[mark::slow]
async fn a_slow_seed_is_heard() {
    let [node] = Cluster::lone_nodes();
    let front = slow(&node);
    let url = format!("redis+cluster://{}", front.addr());
    let _guard = patient(&url).connect().await.unwrap().mutex("job").lock().await.unwrap();
}

#[mark::slow]
async fn a_subscription_comes_up_over_a_slow_link() {
    let server = Server::start();
    let front = slow(&server);
    let _client = patient(&front.url()).connect().await.unwrap();
    eventually("it subscribes", async || front.subscribers() > 0).await;
}
