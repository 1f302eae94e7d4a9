//! Which warnings a service finds in its log.

#![cfg(feature = "testing")]

#[path = "shared/log.rs"]
mod log;

use std::time::Duration;

use futures::future::try_join_all;
use redbaton::{Client, ClientBuilder, Config, Lock, Result};
use tokio::time::sleep;

use self::log::Log;

const SECOND: Duration = Duration::from_secs(1);

fn warnings_about(subject: &str) -> usize {
    Log.count(&["WARN", subject])
}

fn client() -> Client {
    Log::capture();
    Client::in_memory()
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_that_moves_draws_no_warning() -> Result<()> {
    let client = client();
    let locks: [Lock; 2] = [client.mutex("moving 1").into(), client.fair_lock("moving 2").into()];
    for lock in locks {
        let work = |_| lock.lock().run(async |_| sleep(SECOND / 5).await);
        try_join_all((0..60).map(work)).await?;
    }
    assert_eq!(warnings_about("moving"), 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_hold_that_keeps_its_own_client_waiting_draws_one_warning() -> Result<()> {
    let lock = client().mutex("stuck");
    for holds in 1..=2 {
        let guard = lock.lock().await?;
        let mut waiters = Vec::new();
        for _ in 0..30 {
            waiters.push(tokio::spawn(lock.lock().run(async |_| ())));
            sleep(SECOND).await;
        }
        assert_eq!(Log.count(&["WARN", "stuck", "Owner"]), holds);
        drop(guard);
        try_join_all(waiters).await.unwrap();
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_for_another_client_draws_no_warning() -> Result<()> {
    Log::capture();
    let server = redbaton::testing::Server::new();
    let _guard = server.client().mutex("held elsewhere").lock().await?;
    server.client().mutex("held elsewhere").lock().timeout(30 * SECOND).await.unwrap_err();
    assert_eq!(warnings_about("held elsewhere"), 0);
    Ok(())
}

#[test]
fn a_memory_url_in_the_settings_says_that_it_excludes_no_other_process() -> Result<()> {
    Log::capture();
    let mut config = Config::default();
    config.url = Some("memory://configured".into());

    ClientBuilder::from_config(&config).connect_lazy()?;
    Client::connect_lazy("memory://written-in-code")?;

    assert_eq!(warnings_about("memory://configured"), 1);
    assert_eq!(warnings_about("no other process"), 1);
    Ok(())
}
