//! A workload of `wadi cost`, played by the real client against a simulated stack.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use wadi_api::queue::{QueueSettings, Settle};
use wadi_client::{
    Client, Compression, ConsumedRecord, ConsumerOptions, GroupOptions, NewRecord, Position, ProducerOptions,
};
use wadi_cost::{Reading, Usage, Via, Workload};
use wadi_sim::{Latency, Limits};

use super::Load;
use super::function::sleep_until;
use super::load::TOPIC;
use super::stack::{DRAINS, Stack};

/// Long enough for a group to share out its partitions.
const JOIN: Duration = Duration::from_secs(8);
/// Long enough for an idle consumer to slow down all the way.
const SLOW_DOWN: Duration = Duration::from_secs(120);
const CATCH_UP: Duration = Duration::from_secs(120);

pub struct Played {
    /// From the first record on.
    pub usage: Usage,
    /// For each record and consumer, from its being sent to its being polled.
    pub delays_ms: Vec<f64>,
}

struct Play {
    workload: Workload,
    stack: Arc<Stack>,
    delays_ms: watch::Sender<Vec<f64>>,
}

/// `load` gives the topic, the seed and the durations. Panics unless every consumer and trigger gets every record.
pub fn run(workload: &Workload, load: &Load) -> Played {
    wadi_sim::run(async {
        let (stack, mut rng) = (Stack::new(workload, load).await, fastrand::Rng::with_seed(load.seed));
        let play = Arc::new(Play { workload: workload.clone(), stack: stack.clone(), delays_ms: Default::default() });
        stack.client(rng.u64(..), 0).create_topic(TOPIC, &load.settings()).await.expect("the settings are valid");
        stack.world.set_latency(Latency::aws());
        stack.world.set_limits(Limits::aws());

        let mut readers: JoinSet<()> = (0..DRAINS).map(|index| stack.clone().drain(index)).collect();
        if workload.triggers > 0 {
            readers.spawn(stack.dispatcher.clone().run());
        }
        for number in 0..workload.triggers {
            stack.dispatcher.create_trigger(&format!("trigger-{number}"), TOPIC).await;
        }
        for consumer in (0..workload.consumers).flat_map(|consumer| (0..workload.members).map(move |_| consumer)) {
            let (play, client) = (play.clone(), stack.client(rng.u64(..), consumer));
            let phase = Duration::from_secs_f64(rng.f64() * workload.pace_seconds);
            readers.spawn(async move {
                sleep(phase).await;
                play.consume(client, &format!("consumer-{consumer}")).await.expect("the stores have no faults");
            });
        }
        sleep(if workload.bytes_per_second > 0.0 { JOIN } else { SLOW_DOWN }).await;

        let (before, end_ms) = (stack.usage(), stack.world.now_ms() + i64::from(load.seconds) * 1000);
        let traffic = async {
            let records = play.write(load.seconds, &mut rng).await;
            sleep_until(&stack.world, end_ms).await;
            catch_up(&play.delays_ms, records * workload.consumers as usize).await;
            catch_up(&stack.dispatcher.handler.arrivals_ms, records * workload.triggers as usize).await;
            while let Some(ended) = readers.try_join_next() {
                ended.expect("a reader failed");
            }
            readers.shutdown().await;
        };
        tokio::join!(traffic, stack.maintain.maintain(load.maintain_seconds));

        let (mut usage, written) = (stack.usage() + before * -1.0, workload.bytes_per_second * f64::from(load.seconds));
        let read = written * f64::from(workload.consumers);
        let Usage { produce, drain, maintain, fetch, long_polls, worker, .. } = &mut usage;
        worker.bytes = written * f64::from(workload.triggers);
        for (function, bytes) in
            [(produce, written), (drain, written), (maintain, written), (fetch, read), (long_polls, read)]
        {
            function.bytes = if function.count > 0.0 { bytes } else { 0.0 };
        }
        Played { usage, delays_ms: play.delays_ms.borrow().clone() }
    })
}

async fn catch_up<T>(received: &watch::Sender<Vec<T>>, expected: usize) {
    let mut received = received.subscribe();
    let caught_up = timeout(CATCH_UP, received.wait_for(|all| all.len() >= expected)).await;
    assert_eq!(caught_up.ok().and_then(Result::ok).map(|all| all.len()), Some(expected), "deliveries");
}

impl Play {
    /// Gives the number of records written.
    async fn write(self: &Arc<Self>, seconds: u32, rng: &mut fastrand::Rng) -> usize {
        let Workload { request_bytes, record_bytes, producers, .. } = self.workload;
        let (world, span_ms) = (&self.stack.world, f64::from(seconds) * 1000.0);
        let (start_ms, bytes) = (world.now_ms(), self.workload.bytes_per_second * f64::from(seconds));
        let text: String = std::iter::repeat_with(|| rng.alphanumeric()).take(record_bytes as usize).collect();
        let has_producers = self.workload.via != Via::Intake && !self.workload.idempotency_keys;
        if has_producers && request_bytes == self.workload.gathered().request_bytes && self.workload.pace_seconds > 0.0
        {
            let options = ProducerOptions::default().compression(Compression::None);
            let producers: Vec<_> =
                (0..producers).map(|_| self.stack.client(rng.u64(..), 0).producer(options.clone())).collect();
            let (count, value, mut deliveries) = ((bytes / record_bytes) as usize, Bytes::from(text), Vec::new());
            for (number, producer) in (0..count).zip(producers.iter().cycle()) {
                sleep_until(world, start_ms + (span_ms * number as f64 / count as f64) as i64).await;
                let record = NewRecord { key: Some(number.to_string().into()), ..NewRecord::new(value.clone()) };
                deliveries.push(producer.send(TOPIC, record).await.expect("the record is valid").unhurried());
            }
            return futures::future::try_join_all(deliveries).await.expect("the stores have no faults").len();
        }
        // Callers that know nothing of each other: a Poisson process, held to its exact count.
        let mut arrivals: Vec<_> = (0..(bytes / request_bytes) as usize).map(|_| rng.i64(0..span_ms as i64)).collect();
        arrivals.sort_unstable();
        let (each, mut requests) = ((request_bytes / record_bytes).max(1.0) as usize, JoinSet::new());
        for (number, after_ms) in arrivals.into_iter().enumerate() {
            sleep_until(world, start_ms + after_ms).await;
            let record = |at| json!({ "key": format!("{number}-{at}"), "value": text, "timestamp": world.now_ms() });
            let body = json!({ "records": (0..each).map(record).collect::<Vec<_>>() });
            requests.spawn(self.clone().post(number, body.to_string()));
        }
        requests.join_all().await.len() * each
    }

    async fn post(self: Arc<Self>, number: usize, body: String) {
        let mut request = Request::post(format!("http://produce/v1/topics/{TOPIC}/records"));
        if self.workload.idempotency_keys {
            request = request.header("idempotency-key", number);
        } else if self.workload.via == Via::Intake {
            request = request.header("prefer", "respond-async");
        }
        let request = request.header("content-type", "application/json").body(body.into());
        let reply = self.stack.call(request.expect("the request is valid"), 0).await;
        assert!(reply.status().is_success(), "{reply:?}");
    }

    fn note(&self, consumed: &ConsumedRecord) {
        let delay_ms = self.stack.world.now_ms() - consumed.record.timestamp;
        self.delays_ms.send_modify(|delays| delays.push(delay_ms as f64));
    }

    async fn consume(&self, client: Client, name: &str) -> wadi_api::Result<()> {
        match self.workload.reading {
            Reading::Group => {
                let mut member = client.group_consumer(name, [TOPIC], GroupOptions::default());
                loop {
                    for record in member.poll().await? {
                        self.note(&record);
                        record.ack();
                    }
                }
            }
            Reading::Queue => {
                client.put_queue(name, &QueueSettings { topic: TOPIC.into(), ..Default::default() }).await?;
                let mut worker = client.queue_worker(name);
                loop {
                    let records = worker.next().await?;
                    records.iter().for_each(|record| self.note(record));
                    let accept: Vec<_> = records.into_iter().map(|record| record.receipt).collect();
                    if !accept.is_empty() {
                        client.settle(name, &Settle { accept, ..Settle::default() }).await?;
                    }
                }
            }
            Reading::Fetch if self.workload.members == 1 => {
                let mut consumer = client.consumer(ConsumerOptions::default());
                consumer.subscribe(TOPIC, Position::Earliest).await?;
                loop {
                    consumer.poll().await?.iter().for_each(|record| self.note(record));
                }
            }
            _ => Err(wadi_api::Error::invalid("only lone consumers, groups and queues are played")),
        }
    }
}
