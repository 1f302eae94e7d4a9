//! The leader's work: shipping each paid order once.

use std::{convert::Infallible, time::Duration};

use redbaton::{Client, Token};
use tokio::time::sleep;

use crate::{Result, database};

const POLL: Duration = Duration::from_millis(200);

const TAKE_OFFICE: &str =
    "UPDATE leader SET fence = $1, replica = $2, since = now() WHERE fence <= $1";
const UNSHIPPED: &str = "SELECT id FROM orders WHERE is_paid EXCEPT SELECT order_id FROM shipments";
/// `FOR SHARE` makes the next leader wait for this insert, and so see it.
const SHIP: &str = "INSERT INTO shipments SELECT $2 FROM leader WHERE fence = $1 FOR SHARE";

/// Leads whenever it is this replica's turn, until the drain.
pub async fn stand(client: &Client, address: &str) -> Result {
    let election = client.election("shipping");
    while let Some(Err(error)) = election.run(address, |token| lead(token, address)).await? {
        println!("resigned: {error}");
        sleep(POLL).await;
    }
    Ok(())
}

async fn lead(token: Token, address: &str) -> Result<Infallible> {
    let token = i64::from(token);
    let db = database::connect().await?;
    db.execute(TAKE_OFFICE, &[&token, &address]).await?;
    loop {
        for order in db.query(UNSHIPPED, &[]).await? {
            if db.execute(SHIP, &[&token, &order.get::<_, i64>(0)]).await? == 0 {
                return Err("a later leader has taken office".into());
            }
        }
        sleep(POLL).await;
    }
}
