//! A server that is out of memory lets the waiters that it has take their turns.

use redbaton::{Client, Request};

use crate::common::*;

fn fill(server: &Server) {
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
}

#[timed_test]
async fn a_waiter_claims_a_grant_that_needs_its_terms() {
    let all_terms: [fn(&Client) -> Request<'static>; 3] = [
        |client| client.fair_lock("x").lock().lease(5 * SHORT),
        |client| client.fair_lock("x").lock().min_hold(SHORT),
        |client| client.read_write_lock("x").reader().lock().fixed_lease(NEVER),
    ];
    for request in all_terms {
        let Pair { a, b, server } = pair().await;
        let guard = a.fair_lock("x").lock().await.unwrap();
        let waiter = queue(a.fair_lock("x"), request(&b)).await;
        fill(&server);

        guard.unlock().await.unwrap();

        waiter.await.unwrap().unwrap().unlock().await.unwrap();
    }
}

#[timed_test]
async fn a_waiter_claims_permits_whose_message_it_missed() {
    let Pair { a, server, .. } = pair().await;
    // It learns by its heartbeat. A new subscription cannot prompt it: Redis 8 refuses one when full.
    let b = patient(&server.url()).waiter_timeout(SHORT).connect().await.unwrap();
    let permit = a.semaphore("x", 1).acquire().await.unwrap();
    let waiter = queue(a.semaphore("x", 1), b.semaphore("x", 1).acquire()).await;
    fill(&server);
    server.run(&["ACL", "SETUSER", "default", "-publish"]);

    permit.unlock().await.unwrap();

    waiter.await.unwrap().unwrap().unlock().await.unwrap();
}
