//! Waits for another process, which can only be seen by reading its files again.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(50);

/// Waits until it is time to look again.
pub async fn pause() {
    tokio::time::sleep(INTERVAL).await;
}

/// Waits until it is time to look again, or until `news` completes.
pub async fn pause_or(news: impl Future<Output = ()>) {
    _ = tokio::time::timeout(INTERVAL, news).await;
}
