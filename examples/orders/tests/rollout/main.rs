//! Three replicas behind Sentinel take orders through a deploy, a frozen process and a crash of the master.
//!
//! With `--nocapture` it prints how long each hand-over of the leadership took.

mod postgres;
mod shop;

use std::collections::BTreeSet;

use redbaton_testkit::{Port, Sentinel, eventually, within};
use tokio::task::JoinHandle;
use tokio_postgres::Client;

use crate::{
    postgres::Postgres,
    shop::{Customers, Order, Replica},
};

const ACCOUNTS: i64 = 6;
const BALANCE: i64 = 1_000_000;
const PERIOD_MS: i64 = 500;

/// Orders between the two accounts that no customer uses.
const STALE: Order = Order { id: 1_000_001, buyer: 4, seller: 5 };
const FROZEN: Order = Order { id: 1_000_002, ..STALE };

struct Site {
    replicas: Vec<Replica>,
    ports: [Port; 3],
    db: Client,
    postgres: Postgres,
    sentinel: Sentinel,
}

/// The test's own transaction, which stops a replica at a chosen statement.
struct Obstacle(Client);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: run by scripts/test --all"]
async fn nothing_is_lost_or_done_twice() {
    let mut site = Site::start().await;
    let customers = Customers::start(&site.ports);
    customers.await_more_orders().await;

    site.deploy(&customers).await;
    site.overtake_a_holder().await;
    site.freeze_the_leader_in_a_transaction().await;
    customers.await_more_orders().await;

    site.fail_over_after("2000");
    let master = site.sentinel.master();
    master.server.kill();
    site.sentinel.await_new_master(master);
    customers.await_more_orders().await;

    let mut paid = customers.stop().await;
    paid.extend([STALE.id, FROZEN.id]);
    site.audit(&paid).await;
}

impl Site {
    async fn start() -> Self {
        let sentinel = tokio::task::spawn_blocking(Sentinel::start);
        let postgres = Postgres::start().await;
        let db = postgres.connect().await;
        db.batch_execute(include_str!("../../schema.sql")).await.unwrap();
        let accounts =
            format!("INSERT INTO accounts SELECT generate_series(0, {ACCOUNTS} - 1), {BALANCE}");
        db.batch_execute(&accounts).await.unwrap();
        let ports = [(); 3].map(|()| Port::reserve());
        let mut site =
            Self { replicas: Vec::new(), ports, db, postgres, sentinel: sentinel.await.unwrap() };
        // A stall of the machine must not start a failover that could lose an hour-long lease's release.
        site.fail_over_after("600000");
        // No wait of this test lasts an hour, so an old replica's leadership can pass only by a hand-over.
        site.replicas = (0..3).map(|index| site.start_replica(index, "1h")).collect();
        site
    }

    fn fail_over_after(&self, millis: &str) {
        for sentinel in self.sentinel.sentinels() {
            sentinel.run(&[
                "SENTINEL",
                "SET",
                Sentinel::SERVICE,
                "down-after-milliseconds",
                millis,
            ]);
        }
    }

    fn start_replica(&self, index: usize, lease: &str) -> Replica {
        let settings = [
            ("DATABASE_URL", &*self.postgres.url()),
            ("REDBATON_URL", &self.sentinel.url()),
            ("REDBATON_LEASE", lease),
            ("REDBATON_RESPONSE_TIMEOUT", "5s"),
            ("STATEMENT_EVERY", &format!("{PERIOD_MS}ms")),
        ];
        Replica::start(&self.ports[index], &settings)
    }

    async fn numbers(&self, query: &str) -> Vec<i64> {
        self.db.query(query, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
    }

    async fn number(&self, query: &str) -> i64 {
        self.numbers(query).await[0]
    }

    async fn now_ms(&self) -> i64 {
        self.number("SELECT (extract(epoch FROM now()) * 1000)::bigint").await
    }

    /// The index of the replica that last took office, once that is not `former`.
    async fn await_leader(&self, former: Option<usize>) -> usize {
        let mut leader = None;
        eventually("another replica leads", async || {
            let row = self.db.query_one("SELECT replica FROM leader", &[]).await.unwrap();
            leader = self
                .replicas
                .iter()
                .position(|replica| row.get::<_, Option<&str>>(0) == Some(&replica.address));
            leader.is_some() && leader != former
        })
        .await;
        leader.unwrap()
    }

    /// Replaces each replica, at the worst moment: while it leads.
    async fn deploy(&mut self, customers: &Customers) {
        let mut old = BTreeSet::from([0, 1, 2]);
        let mut output = Vec::new();
        while let Some(&any) = old.first() {
            let leader = self.await_leader(None).await;
            let index = old.take(&leader).or_else(|| old.take(&any)).unwrap();
            let signalled = self.now_ms().await;

            self.replicas[index].terminate();

            self.await_leader(Some(index)).await;
            if index == leader {
                let since = self
                    .number("SELECT (extract(epoch FROM since) * 1000)::bigint FROM leader")
                    .await;
                println!("the successor took office {} ms after SIGTERM", since - signalled);
            }
            let status = self.replicas[index].process.wait();
            output.extend(self.replicas[index].process.take_lines());
            assert!(status.success(), "{status}: {output:#?}");
            self.replicas[index] = self.start_replica(index, "5s");
            customers.await_more_orders().await;
        }

        // A job may run again only after a run that failed, as on a machine that stalls.
        for period in self.numbers("SELECT period FROM statements WHERE runs > 1").await {
            let failure = format!("statement {period} failed");
            eventually(&format!("a failure explains the second run of {period}"), async || {
                output
                    .extend(self.replicas.iter().flat_map(|replica| replica.process.take_lines()));
                output.iter().any(|line| line.starts_with(&failure))
            })
            .await;
        }
    }

    /// Between a holder's read and its write, the test acts as a later holder that moves some money.
    async fn overtake_a_holder(&self) {
        let obstacle = self.obstruct(&reserve(STALE)).await;
        let payment = insist(STALE, &self.replicas[0]);
        obstacle.await_victim(&self.db).await;

        let later_holder = "UPDATE accounts SET fence = fence + 1, balance = balance + 7 * (2 * id - 9) WHERE id IN (4, 5);
                            INSERT INTO orders VALUES (-1, 4, 5, 7, true)";
        self.db.batch_execute(later_holder).await.unwrap();
        drop(obstacle);

        within("the order is paid", payment).await.unwrap();
    }

    async fn freeze_the_leader_in_a_transaction(&self) {
        let leader = self.await_leader(None).await;
        let at_insert = self.obstruct(&reserve(FROZEN)).await;
        let frozen_payment = insist(FROZEN, &self.replicas[leader]);
        at_insert.await_victim(&self.db).await;
        let at_second_row = self.obstruct("SELECT FROM accounts WHERE id = 5 FOR UPDATE").await;
        drop(at_insert);
        at_second_row.await_victim(&self.db).await;

        self.replicas[leader].process.freeze();
        drop(at_second_row);

        let successor = self.await_leader(Some(leader)).await;
        let payment = insist(FROZEN, &self.replicas[successor]);
        within("the frozen replica's rows are free", payment).await.unwrap();
        self.replicas[leader].process.thaw();
        within("the thawed replica answers", frozen_payment).await.unwrap();
    }

    async fn obstruct(&self, statement: &str) -> Obstacle {
        let session = self.postgres.connect().await;
        session.batch_execute(&format!("BEGIN; {statement}")).await.unwrap();
        Obstacle(session)
    }

    async fn audit(&self, paid: &BTreeSet<i64>) {
        let stored = self.numbers("SELECT id FROM orders WHERE id >= 0 AND is_paid").await;
        assert_eq!(BTreeSet::from_iter(stored), *paid);
        let misbalanced = format!(
            "SELECT id FROM accounts WHERE balance != {BALANCE}
                + (SELECT coalesce(sum(price), 0) FROM orders WHERE seller = accounts.id)
                - (SELECT coalesce(sum(price), 0) FROM orders WHERE buyer = accounts.id)"
        );
        assert_eq!(
            self.numbers(&misbalanced).await,
            [],
            "these balances do not match their orders"
        );

        let period = self.now_ms().await / PERIOD_MS;
        eventually("the leader and the job have caught up", async || {
            self.numbers("SELECT id FROM orders EXCEPT SELECT order_id FROM shipments")
                .await
                .is_empty()
                && self.number("SELECT coalesce(max(period), 0) FROM statements").await >= period
        })
        .await;
        for replica in &self.replicas {
            replica.terminate();
        }
        for replica in &self.replicas {
            assert!(replica.process.wait().success(), "{:#?}", replica.process.take_lines());
        }
        let twice = "SELECT order_id FROM shipments GROUP BY order_id HAVING count(*) > 1";
        assert_eq!(self.numbers(twice).await, [], "these were shipped twice");
        let periods = self.numbers("SELECT period FROM statements ORDER BY period").await;
        assert!(periods.is_sorted_by(|a, b| a + 1 == *b), "a statement is missing: {periods:?}");
        assert_eq!(
            self.numbers("SELECT DISTINCT total FROM statements").await,
            [ACCOUNTS * BALANCE]
        );
        let repeats = self.number("SELECT sum(runs) - count(*) FROM statements").await;
        println!("{} orders, {} statements, {repeats} repeated runs", paid.len(), periods.len());
    }
}

impl Obstacle {
    async fn await_victim(&self, db: &Client) {
        let pid: i32 = self.0.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0);
        let victims = "SELECT FROM pg_stat_activity WHERE $1 = ANY(pg_blocking_pids(pid))";
        let is_met = async || !db.query(victims, &[&pid]).await.unwrap().is_empty();
        eventually("a replica meets the obstacle", is_met).await;
    }
}

/// Until it is rolled back, this stops the first statement of the order's transaction.
fn reserve(order: Order) -> String {
    format!("INSERT INTO orders VALUES ({}, 0, 0, 0, false)", order.id)
}

/// Sends the order to one replica until that has paid it.
fn insist(order: Order, replica: &Replica) -> JoinHandle<()> {
    let address = replica.address.clone();
    tokio::spawn(async move {
        while !order.is_paid_at(&address).await {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    })
}
