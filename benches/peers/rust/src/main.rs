//! Drives redbaton, rslock, the bare pair or the least scripts, as `peers/README.md` describes.

mod bare;
mod board;
mod least;
mod order;
mod redbaton;
mod round;
mod rslock;

use std::collections::HashMap;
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
trait Library: Sized {
    type Lock: Lock;

    async fn connect(urls: &[&str]) -> Result<Self>;
    fn lock(&self, order: &Order, name: String) -> Result<Self::Lock>;
}

/// One task's handle on a lock.
trait Lock: Send + 'static {
    type Held: Send;

    fn acquire(&mut self, access: Access) -> impl Future<Output = Result<Self::Held>> + Send;
    fn release(&mut self, held: Self::Held) -> impl Future<Output = Result<()>> + Send;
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
    let mut clients = HashMap::<String, L>::new();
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
            "release" => release.send_replace(()),
            verb => bail!("unknown order: {verb}"),
        }
    }
    Ok(())
}

async fn client<'a, L: Library>(
    clients: &'a mut HashMap<String, L>,
    order: &Order,
) -> Result<&'a L> {
    let urls: String = order.get("urls")?;
    if !clients.contains_key(&urls) {
        clients.insert(urls.clone(), L::connect(&urls.split(',').collect::<Vec<_>>()).await?);
    }
    Ok(&clients[&urls])
}

async fn take(mut lock: impl Lock, mut released: watch::Receiver<()>) -> Result<()> {
    let held = lock.acquire(Access::Write).await?;
    println!("got");
    released.changed().await?;
    lock.release(held).await
}
