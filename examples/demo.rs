//! Several processes contend for a fair and a reentrant lock, and one is killed while it holds.
//! Then the server is killed under a holder, who carries on alone.
//!
//! Run it with `scripts/demo`. It starts a server of its own, and copies of itself as the workers.

mod support;

use std::{
    env,
    error::Error,
    io,
    process::Command,
    time::{Duration, Instant},
};

use redbaton::{Client, Guard, Lock, Owner, Token};

use crate::support::{Process, Server};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const LEASE: Duration = Duration::from_secs(2);
/// A hold needs a second left when its client finds the server again.
const RESTART_LEASE: Duration = Duration::from_secs(4);
const RESTARTED: &str = "ledger";
const FAIR: &str = "orders:42";
const REENTRANT: &str = "account:7";

#[tokio::main]
async fn main() -> Result {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => direct().await,
        [url, lock, name] => work(url, lock, name).await,
        _ => Err("the demo takes no arguments".into()),
    }
}

/// A worker takes its lock, reports its token, and holds until a line arrives on its input.
async fn work(url: &str, lock: &str, name: &str) -> Result {
    let client = Client::builder(url).lease(LEASE).connect().await?;
    let mut guards: Vec<Guard> = Vec::new();
    if lock == FAIR {
        guards.push(client.fair_lock(lock).lock().label(name).await?);
    } else {
        let (lock, mut owner) = (client.reentrant_lock(lock), Owner::new());
        guards.push(lock.lock(&mut owner).label(name).await?);
        guards.push(lock.lock(&mut owner).await?);
    }
    println!("token {}", guards[0].token().ok_or("an exclusive hold has a token")?);

    // Blocking is safe: the client renews on a thread of its own.
    io::stdin().read_line(&mut String::new())?;
    for guard in guards {
        guard.unlock().await?;
    }
    Ok(())
}

struct Worker {
    name: String,
    process: Process,
}

async fn direct() -> Result {
    let server = Server::start();
    let client = Client::connect(server.url()).await?;

    println!("\nFairLock {FAIR:?}, with a lease of {LEASE:?}: workers enter in order of arrival");
    contend(&server, FAIR, client.fair_lock(FAIR).into(), 4, Some("worker-2")).await?;

    println!("\nReentrantLock {REENTRANT:?}: each worker takes it twice");
    contend(&server, REENTRANT, client.reentrant_lock(REENTRANT).into(), 3, None).await?;

    println!("\nMutex {RESTARTED:?}, with a lease of {RESTART_LEASE:?}: the server loses its data");
    outlive(server).await?;

    println!(
        "\nEach worker held its lock alone, in its turn, under a greater token than the last."
    );
    Ok(())
}

/// Kills the server under a holder. Fails unless that keeps its lock, and a rival stays out.
async fn outlive(server: Server) -> Result {
    let say = narrator();
    let builder = Client::builder(server.url()).lease(RESTART_LEASE);
    let guard = builder.clone().connect().await?.mutex(RESTARTED).lock().await?;
    let token = guard.token().ok_or("an exclusive hold has a token")?;
    say("holder", &format!("holds: token {token}"));
    let rival = builder.connect().await?.mutex(RESTARTED);
    if rival.try_lock().await?.is_some() {
        return Err("two holders".into());
    }

    let _server = server.restart_empty();
    say("server", "is killed, and comes back empty");
    let mut was_paused = false;
    loop {
        match rival.try_lock().await {
            Ok(Some(_)) => return Err("two holders".into()),
            Ok(None) => break,
            Err(error) if !error.is_retryable() => return Err(error.into()),
            Err(error) => {
                if let Some(pause) = error.pause().filter(|_| !was_paused) {
                    say("rival", &format!("is told: {pause}"));
                    was_paused = true;
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    say("rival", "finds the pause over, and the lock busy");

    let status = rival.status().await?;
    if !guard.is_held() || !matches!(status.holders(), [holder] if holder.token() == Some(token)) {
        return Err(format!("the holder has not kept its lock: {status:?}").into());
    }
    say("holder", &format!("still holds: token {token}"));
    guard.unlock().await?;
    say("holder", "unlocks");
    let next = rival.lock().await?;
    let next_token = next.token().filter(|next| *next > token).ok_or("the token has not risen")?;
    say("rival", &format!("holds: token {next_token}"));
    Ok(next.unlock().await?)
}

/// Prints who does what, with the time since it was made.
fn narrator() -> impl Fn(&str, &str) {
    let start = Instant::now();
    move |name, event| println!("{:7.3}s  {name:8}  {event}", start.elapsed().as_secs_f64())
}

async fn arrivals(lock: &Lock) -> Result<usize> {
    let status = lock.status().await?;
    Ok(status.holders().len() + status.waiters().len())
}

/// Queues the workers, then watches them take their turns. Fails if the lock breaks a promise.
async fn contend(
    server: &Server,
    key: &str,
    lock: Lock,
    count: usize,
    victim: Option<&str>,
) -> Result {
    let say = narrator();

    let mut workers = Vec::new();
    for place in 1..=count {
        let name = format!("worker-{place}");
        let mut process =
            Process::spawn(Command::new(env::current_exe()?).args([&server.url(), key, &name]));
        while arrivals(&lock).await? < place {
            if !process.is_running() {
                return Err(format!("{name} failed").into());
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        say(&name, &format!("arrives (pid {})", process.pid()));
        workers.push(Worker { name, process });
    }

    let (mut last_token, mut killed) = (None, None::<Instant>);
    for Worker { name, process } in &mut workers {
        let token: Token = process.expect_line("token").parse()?;
        let status = lock.status().await?;
        let [holder] = status.holders() else {
            return Err(format!("not one holder: {status:?}").into());
        };
        if holder.label() != Some(name) || last_token.replace(token) >= Some(token) {
            return Err(format!("{name} is out of turn, with token {token}: {status:?}").into());
        }
        say(name, &format!("holds: token {token}, hold count {}", holder.hold_count()));
        if let Some(killed) = killed.take() {
            say(name, &format!("recovered the lock {:.1?} after the kill", killed.elapsed()));
        }

        tokio::time::sleep(LEASE / 8).await;
        if victim == Some(name) {
            process.kill();
            killed = Some(Instant::now());
            say(name, "is killed while holding");
        } else {
            say(name, "unlocks");
            process.send_line("");
            if !process.wait().success() {
                return Err(format!("{name} failed").into());
            }
        }
    }
    Ok(())
}
