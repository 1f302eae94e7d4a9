//! The service's replicas, and the customers who keep ordering from them.

use std::{
    collections::BTreeSet,
    io,
    process::Command,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use redbaton_testkit::{Port, Process, eventually, within};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
    time::{sleep, timeout},
};

const CUSTOMERS: i64 = 3;
/// The customers use the accounts below this.
const BUSY_ACCOUNTS: i64 = 4;
/// After this a customer hangs up, and tries the next replica.
const CUSTOMERS_PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(50);

pub struct Replica {
    pub process: Process,
    pub address: String,
}

impl Replica {
    pub fn start(port: &Port, settings: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_orders"));
        command.env_clear().envs(settings.iter().copied()).env("LISTEN", port.addr().to_string());
        let process = Process::spawn(&mut command);
        Self { address: process.expect_line("listening on"), process }
    }

    pub fn terminate(&self) {
        kill(Pid::from_raw(self.process.pid().cast_signed()), Signal::SIGTERM).unwrap();
    }
}

#[derive(Clone, Copy)]
pub struct Order {
    pub id: i64,
    pub buyer: i64,
    pub seller: i64,
}

impl Order {
    /// Gives the whole response.
    pub async fn send(self, address: &str) -> io::Result<String> {
        let Self { id, buyer, seller } = self;
        let path = format!("/orders/{id}/from/{buyer}/to/{seller}/for/{}", 1 + id % 97);
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(format!("PUT {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        let mut response = String::new();
        stream.read_to_string(&mut response).await?;
        Ok(response)
    }

    pub async fn is_paid_at(self, address: &str) -> bool {
        self.send(address).await.is_ok_and(|response| response.starts_with("HTTP/1.0 200"))
    }
}

pub struct Customers {
    tasks: JoinSet<()>,
    state: Arc<Trade>,
}

struct Trade {
    addresses: Vec<String>,
    paid: Mutex<BTreeSet<i64>>,
    is_over: AtomicBool,
}

impl Customers {
    pub fn start(ports: &[Port]) -> Self {
        let addresses = ports.iter().map(|port| port.addr().to_string()).collect();
        let state = Arc::new(Trade { addresses, paid: Mutex::default(), is_over: false.into() });
        Self { tasks: (0..CUSTOMERS).map(|first| state.clone().shop(first)).collect(), state }
    }

    pub async fn await_more_orders(&self) {
        let count = || self.state.paid.lock().unwrap().len();
        let goal = count() + 10;
        eventually("more orders are paid", async || count() >= goal).await;
    }

    /// Gives the orders that they were told are paid, which is all that they sent.
    pub async fn stop(self) -> BTreeSet<i64> {
        self.state.is_over.store(true, SeqCst);
        within("the last orders are paid", self.tasks.join_all()).await;
        self.state.paid.lock().unwrap().clone()
    }
}

impl Trade {
    async fn shop(self: Arc<Self>, first: i64) {
        let mut addresses = self.addresses.iter().cycle();
        for id in (first..).step_by(CUSTOMERS as usize).take_while(|_| !self.is_over.load(SeqCst)) {
            let buyer = id % BUSY_ACCOUNTS;
            let order = Order { id, buyer, seller: (buyer + 1 + id / 5 % 3) % BUSY_ACCOUNTS };
            // Some answers get lost on their way, and the order is sent again.
            let mut answers_needed = if id % 4 == 0 { 2 } else { 1 };
            while answers_needed > 0 {
                let attempt = order.is_paid_at(addresses.next().unwrap());
                if timeout(CUSTOMERS_PATIENCE, attempt).await == Ok(true) {
                    answers_needed -= 1;
                }
                sleep(PAUSE).await;
            }
            self.paid.lock().unwrap().insert(id);
        }
    }
}
