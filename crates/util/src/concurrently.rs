//! Running many calls, a few at a time.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

/// Runs at most `limit` futures at a time, and gives their outputs in order.
pub fn concurrently<F: Future, I: IntoIterator<Item = F>>(
    limit: usize,
    futures: I,
) -> impl Future<Output = Vec<F::Output>> + use<F, I> {
    in_order(limit, futures.into_iter().collect::<Vec<F>>())
}

/// A slow future holds its own place only. `buffered` would start no more until it had finished.
async fn in_order<F: Future>(limit: usize, futures: Vec<F>) -> Vec<F::Output> {
    let (mut running, mut outputs) = (FuturesUnordered::new(), Vec::with_capacity(futures.len()));
    for (index, future) in futures.into_iter().enumerate() {
        if running.len() >= limit {
            outputs.extend(running.next().await);
        }
        running.push(async move { (index, future.await) });
    }
    while let Some(output) = running.next().await {
        outputs.push(output);
    }
    outputs.sort_unstable_by_key(|(index, _)| *index);
    outputs.into_iter().map(|(_, output)| output).collect()
}
