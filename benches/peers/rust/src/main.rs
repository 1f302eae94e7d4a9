//! Drives redbaton, rslock, the bare pair or the least scripts, as `peers/README.md` describes.

mod bare;
mod board;
mod least;
mod order;
mod redbaton;
mod round;
mod rslock;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, io, process};

use anyhow::{Context, Result, bail};
use tokio::sync::watch;

use crate::board::Board;
use crate::order::Order;
use crate::round::Round;

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
}

/// A connected lock library.
trait Library: Sized + Send + Sync + 'static {
    type Lock: Lock;

    async fn connect(order: &Order, urls: &[&str]) -> Result<Self>;
    fn lock(&self, order: &Order, name: String) -> Result<Self::Lock>;
}

/// One task's handle on a lock.
trait Lock: Send + 'static {
    type Held: Send;

    fn acquire(&mut self, access: Access) -> impl Future<Output = Result<Self::Held>> + Send;
    fn release(&mut self, held: Self::Held) -> impl Future<Output = Result<()>> + Send;

    /// Lets `interval` pass, and renews. It says whether the lock still stands, and fails if that is not known.
    fn renew(
        &mut self,
        _: &mut Self::Held,
        _interval: Duration,
    ) -> impl Future<Output = Result<bool>> + Send {
        async { panic!("this lock cannot be renewed") }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let usage = "usage: rust-driver redbaton|rslock|bare|least BOARD";
    let board = Board::open(env::args_os().nth(2).context(usage)?.as_ref())?;
    match env::args().nth(1).as_deref() {
        Some("redbaton") => serve::<redbaton::Redbaton>(board).await,
        Some("rslock") => serve::<::rslock::LockManager>(board).await,
        Some("bare") => serve::<bare::Bare>(board).await,
        Some("least") => serve::<least::Least>(board).await,
        _ => bail!(usage),
    }
}

/// Blocks only the main thread, on which no task runs.
async fn serve<L: Library>(board: Board) -> Result<()> {
    let mut clients = HashMap::<String, Arc<L>>::new();
    let mut round = None;
    let release = watch::Sender::new(());
    for line in io::stdin().lines() {
        let order = Order::parse(&line?)?;
        match order.verb() {
            "prepare" => {
                round = Some(Round::prepare(client(&mut clients, &order).await?, &order, board)?);
                println!("ready");
            }
            "go" => println!("{}", round.take().context("nothing is prepared")?.run(&order).await?),
            "take" => {
                let lock = client(&mut clients, &order).await?.lock(&order, order.get("name")?)?;
                let released = release.subscribe();
                tokio::spawn(async move {
                    if let Err(error) = take(lock, released).await {
                        eprintln!("{error:#}");
                        process::exit(1);
                    }
                });
            }
            "keep" => {
                let lock = client(&mut clients, &order).await?.lock(&order, order.get("name")?)?;
                let interval = order.lease().context("`keep` needs `lease_ms`")? / 3;
                tokio::spawn(keep(lock, order.get("name")?, interval));
            }
            "release" => release.send_replace(()),
            verb => bail!("unknown order: {verb}"),
        }
    }
    Ok(())
}

async fn client<'a, L: Library>(
    clients: &'a mut HashMap<String, Arc<L>>,
    order: &Order,
) -> Result<&'a Arc<L>> {
    let urls: String = order.get("urls")?;
    if !clients.contains_key(&urls) {
        let client = L::connect(order, &urls.split(',').collect::<Vec<_>>()).await?;
        clients.insert(urls.clone(), client.into());
    }
    Ok(&clients[&urls])
}

async fn take(mut lock: impl Lock, mut released: watch::Receiver<()>) -> Result<()> {
    let held = lock.acquire(Access::Write).await?;
    println!("got");
    released.changed().await?;
    lock.release(held).await
}

async fn keep(mut lock: impl Lock, name: String, interval: Duration) {
    let report = |news: &str| {
        let now = SystemTime::UNIX_EPOCH.elapsed().expect("the clock is before 1970");
        println!("{news} {name} {}", now.as_micros());
    };
    let mut held = loop {
        match lock.acquire(Access::Write).await {
            Ok(held) => break held,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    };
    report("got");
    loop {
        match lock.renew(&mut held, interval).await {
            Ok(true) => report("held"),
            Ok(false) => return report("lost"),
            Err(_) => {}
        }
    }
}
