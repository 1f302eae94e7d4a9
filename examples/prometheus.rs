//! Serves redbaton's metrics to Prometheus while a few tasks contend for a lock.
//!
//! ```sh
//! cargo run --example prometheus --features metrics -- redis://127.0.0.1 127.0.0.1:9464
//! curl http://127.0.0.1:9464/metrics
//! ```

use std::{env, error::Error, time::Duration};

use axum::{Router, routing::get};
use metrics_exporter_prometheus::PrometheusBuilder;
use redbaton::{Client, Mutex};
use tokio::{net::TcpListener, time::sleep};

/// From a local hand-off to a nightly job, in seconds.
const BUCKETS: [f64; 8] = [0.0001, 0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [url, address] = <[String; 2]>::try_from(env::args().skip(1).collect::<Vec<_>>())
        .map_err(|_| "usage: prometheus REDIS_URL LISTEN_ADDRESS")?;

    // The recorder comes before the first lock, or it misses the metrics' descriptions.
    let metrics = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        // Samples pile up between scrapes unless they are folded into the buckets.
        loop {
            sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });

    let client = Client::connect(url).await?;
    for _ in 0..4 {
        tokio::spawn(work(client.mutex("prometheus-example")));
    }

    let listener = TcpListener::bind(address).await?;
    println!("Serving http://{}/metrics", listener.local_addr()?);
    let app = Router::new().route("/metrics", get(async move || metrics.render()));
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    axum::serve(listener, app).with_graceful_shutdown(interrupted).await?;
    Ok(client.close().await?)
}

async fn work(lock: Mutex) {
    loop {
        // Failures need no handling here: they show in the metrics.
        if let Ok(guard) = lock.lock().timeout(Duration::from_millis(100)).await {
            let _ = guard.run(sleep(Duration::from_millis(50))).await;
        }
        sleep(Duration::from_millis(20)).await;
    }
}
