//! What a client that does nothing costs its servers.

use std::time::{Duration, Instant};

use redbaton::Client;
use redbaton_testkit::{Cluster, Proxy, Route, Sentinel, Server, eventually_blocking};
use tokio::runtime::Runtime;

const WINDOW: Duration = Duration::from_secs(10);
/// The most commands that opening a connection takes.
const HANDSHAKE: usize = 3;

/// For each server, the commands that it got outside handshakes.
fn commands(route: &Route) -> Vec<isize> {
    let count = |proxy: &Proxy| {
        let greetings = proxy.commands().get("HELLO").copied().unwrap_or(0);
        proxy.requests() as isize - (HANDSHAKE * greetings) as isize
    };
    route.proxies().iter().map(count).collect()
}

/// Uses one client from three runtimes, and then leaves it alone.
fn assert_quiet(route: &Route, subscribers: usize, most_connections: usize) {
    let client = Client::connect_lazy(&route.urls()[0]).unwrap();
    let runtimes = [(); 3].map(|()| Runtime::new().unwrap());
    for runtime in &runtimes {
        runtime.block_on(async { client.mutex("job").lock().await?.unlock().await }).unwrap();
    }
    let subscribed = || route.total(|proxy| proxy.subscribers());
    eventually_blocking("it has subscribed", || subscribed() == subscribers);

    let (start, before) = (Instant::now(), commands(route));
    std::thread::sleep(WINDOW);
    let sent: Vec<_> = commands(route).iter().zip(before).map(|(now, then)| now - then).collect();
    let seconds = start.elapsed().as_secs_f64();
    assert!(sent.iter().all(|count| (*count as f64) < seconds), "{sent:?} in {seconds} s");
    let connections = route.total(|proxy| proxy.open_connections());
    println!("{sent:?} commands in {seconds:.1} s, on {connections} connections");
    assert!(connections <= most_connections, "{connections} connections");
}

/// One for each runtime, the client's own included, and the subscriber.
const TO_MASTERS: usize = 5;
/// Where there are replicas, one more is for `WAIT`.
const TO_REPLICATED: usize = TO_MASTERS + 1;

#[mark::slow]
fn a_server_gets_under_one_command_a_second() {
    let servers = [Server::start()];
    assert_quiet(&Route::to_servers(&servers), 1, TO_MASTERS);
}

#[mark::slow]
fn each_sentinel_gets_under_one_command_a_second() {
    let topology = Sentinel::start();
    assert_quiet(&Route::to_sentinel(&topology), 1 + 3, TO_REPLICATED + 2 * 3);
}

#[mark::slow]
fn each_cluster_node_gets_under_one_command_a_second() {
    let cluster = Cluster::start();
    assert_quiet(&Route::to_cluster(&cluster), 1, TO_REPLICATED + 3);
}
