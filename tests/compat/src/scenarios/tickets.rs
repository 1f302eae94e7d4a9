//! A hold that one version detaches and the other resumes.

use super::{first, second};
use crate::site::{NEVER, Site, blocked, scenarios};

scenarios!(standalone: a_ticket_passes_there_and_back, a_ticket_keeps_its_mode);

async fn a_ticket_passes_there_and_back(site: &Site) {
    let (ours, theirs) = (first::connect(&site.url()).await, second::connect(&site.url()).await);
    let guard = ours.fair_lock(&site.name).lock().await.unwrap();
    let mut tokens = vec![u64::from(guard.token().unwrap())];
    let waiter = blocked(theirs.fair_lock(&site.name).lock()).await;

    let ticket = guard.detach(NEVER).await.unwrap().to_string();
    let guard = theirs.resume(&ticket.parse().unwrap()).await.unwrap();
    tokens.push(guard.token().unwrap().into());
    let again = ours.resume(&ticket.parse().unwrap()).await;
    assert_eq!(again.unwrap_err().kind(), first::ErrorKind::Lost);

    let ticket = guard.detach(NEVER).await.unwrap().to_string();
    let guard = ours.resume(&ticket.parse().unwrap()).await.unwrap();
    tokens.push(guard.token().unwrap().into());

    assert!(!waiter.is_finished());
    guard.unlock().await.unwrap();
    tokens.push(waiter.await.unwrap().unwrap().token().unwrap().into());
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
}

async fn a_ticket_keeps_its_mode(site: &Site) {
    let (ours, theirs) = (first::connect(&site.url()).await, second::connect(&site.url()).await);
    let lock = ours.read_write_lock(&site.name);
    let ticket = lock.read().await.unwrap().detach(NEVER).await.unwrap().to_string();
    let _reading = theirs.resume(&ticket.parse().unwrap()).await.unwrap();
    assert!(lock.try_write().await.unwrap().is_none());
    assert!(lock.try_read().await.unwrap().is_some());

    let semaphore = ours.semaphore(format!("{} permits", site.name), 5);
    let ticket = semaphore.acquire_many(3).await.unwrap().detach(NEVER).await.unwrap().to_string();
    let permits = theirs.resume(&ticket.parse().unwrap()).await.unwrap();
    assert_eq!(semaphore.available().await.unwrap(), 2);
    permits.unlock().await.unwrap();
    assert_eq!(semaphore.available().await.unwrap(), 5);
}
