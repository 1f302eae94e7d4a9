//! A web service with a lock per order and a rate limit per caller: busy is 409, too many requests is
//! 429, Redis down is 503, and shutdown is graceful.
//!
//! Run it with `REDIS_URL` set, then twice at once: `curl -X POST 127.0.0.1:3000/orders/42/ship`.

#[cfg(test)]
mod support;

use std::{env, error::Error, net::SocketAddr, time::Duration};

use axum::{
    Router,
    extract::{ConnectInfo, Path, Request, State},
    http::{StatusCode, header::RETRY_AFTER},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::post,
};
use redbaton::{Client, ErrorKind};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

const REQUESTS_PER_MINUTE: u32 = 20;

struct LockError(redbaton::Error);

impl From<redbaton::Error> for LockError {
    fn from(error: redbaton::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for LockError {
    fn into_response(self) -> Response {
        // The message names servers, so it is for the log and not for the caller.
        eprintln!("{}", self.0);
        match self.0.kind() {
            ErrorKind::Busy => StatusCode::CONFLICT,
            ErrorKind::Unavailable | ErrorKind::Closed => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
        .into_response()
    }
}

/// Behind a proxy every caller has the proxy's address, so name the limiter by the account instead.
async fn limit(
    State(client): State<Client>,
    ConnectInfo(caller): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, LockError> {
    let name = format!("callers:{}", caller.ip());
    let limiter = client.rate_limiter(name, REQUESTS_PER_MINUTE, Duration::from_secs(60));
    let admission = match limiter.try_acquire().await {
        Ok(admission) => admission,
        // This limit only spares the service, so an outage lets requests through. One that guards a
        // password or a paid quota should give the error instead.
        Err(error) if error.is_retryable() => {
            eprintln!("not limited: {error}");
            return Ok(next.run(request).await);
        }
        Err(error) => return Err(error.into()),
    };
    let remaining = [("ratelimit-remaining", admission.remaining())];
    let Some(delay) = admission.retry_after() else {
        return Ok((remaining, next.run(request).await).into_response());
    };
    let retry_after = [(RETRY_AFTER, delay.as_secs() + 1)];
    Ok((StatusCode::TOO_MANY_REQUESTS, remaining, retry_after).into_response())
}

/// If the caller hangs up, axum drops this future, and that releases the lock.
async fn ship(State(client): State<Client>, Path(order): Path<u64>) -> Result<String, LockError> {
    let lock = client.mutex(format!("orders:{order}"));
    let guard = lock.lock().timeout(Duration::from_millis(300)).await?;
    guard.run(tokio::time::sleep(Duration::from_secs(1))).await?;
    guard.unlock().await?;
    Ok(format!("shipped order {order}\n"))
}

async fn serve(
    listener: TcpListener,
    client: Client,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let app = Router::new()
        .route("/orders/{order}/ship", post(ship))
        .layer(middleware::from_fn_with_state(client.clone(), limit))
        .with_state(client.clone())
        .into_make_service_with_connect_info::<SocketAddr>();
    // Requests in progress end first, since closing the client ends their holds.
    axum::serve(listener, app).with_graceful_shutdown(stop).await?;
    Ok(client.close().await?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    // Lazy, so that the service starts while Redis is down.
    let client = Client::connect_lazy(env::var("REDIS_URL").unwrap_or("redis://127.0.0.1".into()))?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    };
    serve(TcpListener::bind("127.0.0.1:3000").await?, client, stop).await
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
        sync::oneshot,
    };

    use super::*;
    use crate::support::Server;

    async fn send(service: SocketAddr, order: u64) -> String {
        let (mut stream, mut reply) = (TcpStream::connect(service).await.unwrap(), String::new());
        let request = format!("POST /orders/{order}/ship HTTP/1.0\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        reply
    }

    /// The status of a request to ship.
    async fn request(service: SocketAddr, order: u64) -> String {
        send(service, order).await.split(' ').nth(1).unwrap().into()
    }

    #[tokio::test]
    async fn a_caller_over_its_limit_is_told_when_to_come_back() {
        let server = Server::start();
        let client = Client::connect(server.url()).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, client, std::future::pending()));

        let orders = 0..=u64::from(REQUESTS_PER_MINUTE);
        let replies = futures::future::join_all(orders.map(|order| send(address, order))).await;

        let refused: Vec<_> = replies.iter().filter(|reply| !reply.contains(" 200 ")).collect();
        let [refused] = refused[..] else { panic!("{replies:?}") };
        assert!(refused.contains(" 429 ") && refused.contains("retry-after: "), "{refused}");
        assert!(replies.iter().any(|reply| reply.contains("ratelimit-remaining: 19")));

        // The limiter lets it through, and the lock cannot be had.
        drop(server);
        assert_eq!(request(address, 1).await, "503");
    }

    #[test]
    fn an_error_can_be_made_without_a_server() {
        let response = LockError(ErrorKind::Unavailable.into()).into_response();
        assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
    }

    #[tokio::test]
    async fn a_busy_order_is_a_conflict_and_a_stop_lets_requests_finish() {
        let server = Server::start();
        let client = Client::connect(server.url()).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (stop, stopped)) = (listener.local_addr().unwrap(), oneshot::channel());
        let service =
            tokio::spawn(serve(listener, client.clone(), async { stopped.await.unwrap() }));

        let held = client.mutex("orders:1").lock().await.unwrap();
        assert_eq!(request(address, 1).await, "409");
        drop(held);

        let shipping = tokio::spawn(request(address, 2));
        while client.mutex("orders:2").status().await.unwrap().holders().is_empty()
            && !shipping.is_finished()
        {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        stop.send(()).unwrap();
        assert_eq!(shipping.await.unwrap(), "200");
        service.await.unwrap().unwrap();
    }
}
