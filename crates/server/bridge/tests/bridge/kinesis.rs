//! A simulated Kinesis stream, with the service's documented limits and failures.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use wadi_api::{Code, Error, Result};
use wadi_fanout::stream::{Entry, Event, Registration, Route, Shard, Sink, Source, Start, Subscription};
use wadi_sim::Instance;

const SHARD_BYTES_PER_SECOND: f64 = 1_000_000.0;
const SUBSCRIPTION: Duration = Duration::from_secs(300);
const HEARTBEAT: Duration = Duration::from_secs(5);
const CREATION: Duration = Duration::from_secs(4);

/// Each is a chance from 0 to 1.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub call_fails: f64,
    pub reply_lost: f64,
    pub lands_late: f64,
    pub entry_fails: f64,
    pub subscription_breaks: f64,
    pub subscription_hangs: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub puts: u64,
    pub partial_failures: u64,
    pub throttled: u64,
    pub expiries: u64,
    pub shard_ends: u64,
    /// Calls that broke a limit on size or rate, or opened a child before its parent's end.
    pub misuses: u64,
}

struct ShardState {
    shard: Shard,
    keys: RangeInclusive<u128>,
    records: Vec<Bytes>,
    expired: bool,
    allowance: (Instant, f64),
}

#[derive(Default)]
struct Line {
    called: Option<Instant>,
    subscribed: Option<Instant>,
    ended: bool,
}

type Refusal = Box<dyn FnMut(&Route) -> bool + Send>;

#[derive(Default)]
pub struct State {
    pub faults: Faults,
    pub counts: Counts,
    /// Every entry, in the order of its landing.
    pub landed: Vec<Entry>,
    /// Entries that it says yes to fail.
    pub refuse: Option<Refusal>,
    /// Puts are confirmed and then lost to subscribers, as if retention had passed.
    pub mute: bool,
    /// When each is active.
    pub consumers: BTreeMap<String, Instant>,
    rng: fastrand::Rng,
    shards: Vec<ShardState>,
    lines: BTreeMap<(String, String), Line>,
}

#[derive(Clone)]
pub struct Kinesis {
    pub name: &'static str,
    state: Arc<Mutex<State>>,
    changed: Arc<Notify>,
    caller: Option<Instance>,
}

impl State {
    fn chance(&mut self, rate: f64) -> bool {
        rate > 0.0 && self.rng.f64() < rate
    }

    fn add_shard(&mut self, keys: RangeInclusive<u128>, parents: &[usize]) {
        parents.iter().for_each(|parent| self.shards[*parent].shard.closed = true);
        let parents = parents.iter().map(|parent| self.shards[*parent].shard.id.clone()).collect();
        let shard = Shard { id: format!("shardId-{:012}", self.shards.len()), parents, closed: false };
        let allowance = (Instant::now(), SHARD_BYTES_PER_SECOND);
        self.shards.push(ShardState { shard, keys, records: Vec::new(), expired: false, allowance });
    }

    /// In the order of their keys.
    pub fn open_shards(&self) -> Vec<usize> {
        let mut open: Vec<_> = (0..self.shards.len()).filter(|index| !self.shards[*index].shard.closed).collect();
        open.sort_by_key(|index| *self.shards[*index].keys.start());
        open
    }

    fn land(&mut self, entry: Entry) -> Result<()> {
        if self.chance(self.faults.entry_fails) || self.refuse.as_mut().is_some_and(|refuse| refuse(&entry.route)) {
            return Err(Error::unavailable("InternalFailure"));
        }
        let holds = |shard: &&mut ShardState| !shard.shard.closed && shard.keys.contains(&entry.route.hash_key);
        let shard = self.shards.iter_mut().find(holds).expect("open shards cover every key");
        let (since, left) = shard.allowance;
        let left = (left + since.elapsed().as_secs_f64() * SHARD_BYTES_PER_SECOND).min(SHARD_BYTES_PER_SECOND);
        if left < entry.size() as f64 {
            self.counts.throttled += 1;
            return Err(Error::new(Code::Overloaded, "ProvisionedThroughputExceededException"));
        }
        shard.allowance = (Instant::now(), left - entry.size() as f64);
        shard.records.extend((!self.mute).then(|| entry.data.clone()));
        self.landed.push(entry);
        Ok(())
    }
}

impl Kinesis {
    pub fn new(seed: u64, shards: u128) -> Self {
        let mut state = State { rng: fastrand::Rng::with_seed(seed), ..State::default() };
        let width = u128::MAX / shards;
        for index in 0..shards {
            let last = if index + 1 == shards { u128::MAX } else { (index + 1) * width - 1 };
            state.add_shard(index * width..=last, &[]);
        }
        Self { name: "stream", state: Arc::new(Mutex::new(state)), changed: Arc::default(), caller: None }
    }

    /// The same stream, for a caller that can freeze and die.
    pub fn called_by(&self, instance: &Instance) -> Self {
        Self { caller: Some(instance.clone()), ..self.clone() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn split(&self, shard: usize) {
        let mut state = self.state();
        let (first, last) = state.shards[shard].keys.clone().into_inner();
        let middle = first.midpoint(last);
        state.add_shard(first..=middle, &[shard]);
        state.add_shard(middle + 1..=last, &[shard]);
        self.changed.notify_waiters();
    }

    pub fn merge(&self, low: usize, high: usize) {
        let mut state = self.state();
        let keys = *state.shards[low].keys.start()..=*state.shards[high].keys.end();
        state.add_shard(keys, &[low, high]);
        self.changed.notify_waiters();
    }

    pub fn expire(&self, shard: usize) {
        self.state().shards[shard].expired = true;
    }

    /// Lands entries in any order.
    pub fn land(&self, entries: Vec<Entry>) -> Vec<Result<()>> {
        let mut state = self.state();
        let mut entries: Vec<_> = entries.into_iter().enumerate().collect();
        state.rng.shuffle(&mut entries);
        let results: BTreeMap<_, _> = entries.into_iter().map(|(index, entry)| (index, state.land(entry))).collect();
        let failed = results.values().filter(|result| result.is_err()).count();
        state.counts.partial_failures += u64::from(0 < failed && failed < results.len());
        self.changed.notify_waiters();
        results.into_values().collect()
    }

    async fn running(&self) {
        if let Some(caller) = &self.caller {
            caller.running().await;
        }
    }

    async fn travel(&self) {
        let ms = self.state().rng.u64(2..20);
        sleep(Duration::from_millis(ms)).await;
    }

    fn befalls(&self, fault: fn(&Faults) -> f64) -> bool {
        let mut state = self.state();
        let rate = fault(&state.faults);
        state.chance(rate)
    }

    async fn call<T>(&self, effect: impl FnOnce() -> Result<T>) -> Result<T> {
        self.running().await;
        self.travel().await;
        let outcome =
            if self.befalls(|faults| faults.call_fails) { Err(Error::unavailable("no route")) } else { effect() };
        self.travel().await;
        self.running().await;
        if self.befalls(|faults| faults.reply_lost) { Err(Error::unavailable("no reply")) } else { outcome }
    }

    fn open(&self, line: &(String, String), start: Start) -> Result<(usize, usize, Instant)> {
        let state = &mut *self.state();
        let index = state.shards.iter().position(|shard| shard.shard.id == line.1 && !shard.expired);
        let index = index.filter(|_| state.consumers.contains_key(&line.0));
        let index = index.ok_or_else(|| Error::new(Code::NotFound, "ResourceNotFoundException"))?;
        let unread = |parent: &String| {
            let expired = state.shards.iter().any(|shard| shard.shard.id == *parent && shard.expired);
            let line = state.lines.get(&(line.0.clone(), parent.clone()));
            !expired && line.is_some_and(|line| !line.ended)
        };
        state.counts.misuses +=
            u64::from(start == Start::Oldest && state.shards[index].shard.parents.iter().any(unread));
        let line = state.lines.entry(line.clone()).or_default();
        if line.called.replace(Instant::now()).is_some_and(|called| called.elapsed() < Duration::from_secs(1)) {
            state.counts.misuses += 1;
            return Err(Error::new(Code::Overloaded, "LimitExceededException"));
        }
        if line.subscribed.is_some_and(|subscribed| subscribed.elapsed() < Duration::from_secs(5)) {
            return Err(Error::new(Code::Conflict, "ResourceInUseException"));
        }
        let position = match start {
            Start::Latest => state.shards[index].records.len(),
            Start::Oldest => 0,
            Start::After(continuation) => continuation.parse().expect("a continuation that this stream gave"),
        };
        Ok((index, position, *line.subscribed.insert(Instant::now())))
    }
}

struct Session {
    kinesis: Kinesis,
    line: (String, String),
    shard: usize,
    position: usize,
    began: Instant,
    heartbeat: Instant,
}

impl Session {
    async fn next(&mut self) -> Result<Option<Event>> {
        let kinesis = self.kinesis.clone();
        if kinesis.befalls(|faults| faults.subscription_hangs) {
            std::future::pending::<()>().await;
        }
        if kinesis.befalls(|faults| faults.subscription_breaks) {
            return Err(Error::unavailable("the connection broke"));
        }
        loop {
            kinesis.travel().await;
            let changed = kinesis.changed.notified();
            if self.began.elapsed() >= SUBSCRIPTION {
                kinesis.state().counts.expiries += 1;
                return Ok(None);
            }
            if let Some(event) = self.take(&mut kinesis.state())? {
                return Ok(Some(event));
            }
            let _ = timeout_at(self.heartbeat, changed).await;
        }
    }

    fn take(&mut self, state: &mut State) -> Result<Option<Event>> {
        let shard = &state.shards[self.shard];
        if state.lines[&self.line].subscribed != Some(self.began) {
            return Err(Error::new(Code::Conflict, "ResourceInUseException"));
        }
        if !state.consumers.contains_key(&self.line.0) || shard.expired {
            return Err(Error::new(Code::NotFound, "ResourceNotFoundException"));
        }
        let records: Vec<_> = shard.records[self.position..].iter().take(state.rng.usize(1..5)).cloned().collect();
        self.position += records.len();
        if shard.shard.closed && self.position == shard.records.len() {
            let children = state.shards.iter().filter(|child| child.shard.parents.contains(&shard.shard.id));
            let children = children.map(|child| Shard { closed: false, ..child.shard.clone() }).collect();
            state.counts.shard_ends += 1;
            state.lines.get_mut(&self.line).unwrap().ended = true;
            return Ok(Some(Event { records, continuation: None, children }));
        }
        if records.is_empty() && Instant::now() < self.heartbeat {
            return Ok(None);
        }
        self.heartbeat = Instant::now() + HEARTBEAT;
        Ok(Some(Event { records, continuation: Some(self.position.to_string()), children: Vec::new() }))
    }
}

#[async_trait]
impl Sink for Kinesis {
    fn name(&self) -> &str {
        self.name
    }

    async fn put(&self, entries: Vec<Entry>) -> Result<Vec<Result<()>>> {
        self.call(|| {
            self.state().counts.puts += 1;
            let fits = |entry: &Entry| entry.size() <= 1 << 20 && entry.route.partition_key.len() <= 256;
            let bytes: usize = entries.iter().map(Entry::size).sum();
            if !(1..=500).contains(&entries.len()) || bytes > 5 << 20 || !entries.iter().all(fits) {
                self.state().counts.misuses += 1;
                return Err(Error::invalid("ValidationException"));
            }
            if self.befalls(|faults| faults.lands_late) {
                let (kinesis, ms) = (self.clone(), self.state().rng.u64(1..30_000));
                tokio::spawn(async move {
                    sleep(Duration::from_millis(ms)).await;
                    kinesis.land(entries);
                });
                return Err(Error::unavailable("timed out"));
            }
            Ok(self.land(entries))
        })
        .await
    }
}

#[async_trait]
impl Source for Kinesis {
    fn name(&self) -> &str {
        self.name
    }

    async fn registration(&self, consumer: &str) -> Result<Registration> {
        self.call(|| {
            Ok(match self.state().consumers.get(consumer) {
                None => Registration::Absent,
                Some(active) if *active > Instant::now() => Registration::Changing,
                Some(_) => Registration::Active(consumer.into()),
            })
        })
        .await
    }

    async fn register(&self, consumer: &str) -> Result<()> {
        self.call(|| {
            let consumers = &mut self.state().consumers;
            if consumers.contains_key(consumer) {
                return Err(Error::new(Code::Conflict, "ResourceInUseException"));
            }
            if consumers.len() == 20 || consumers.values().filter(|active| **active > Instant::now()).count() == 5 {
                return Err(Error::new(Code::Overloaded, "LimitExceededException"));
            }
            consumers.insert(consumer.into(), Instant::now() + CREATION);
            Ok(())
        })
        .await
    }

    async fn consumer_count(&self) -> Result<u32> {
        self.call(|| Ok(self.state().consumers.len() as u32)).await
    }

    async fn shards(&self) -> Result<Vec<Shard>> {
        self.call(|| Ok(self.state().shards.iter().filter(|it| !it.expired).map(|it| it.shard.clone()).collect())).await
    }

    async fn subscribe(&self, consumer_arn: &str, shard: &str, start: Start) -> Result<Subscription> {
        let line = (consumer_arn.to_string(), shard.to_string());
        let (shard, position, began) = self.call(|| self.open(&line, start)).await?;
        let session = Session { kinesis: self.clone(), line, shard, position, began, heartbeat: began };
        let next = |mut session: Session| async move { Ok(session.next().await?.map(|event| (event, session))) };
        Ok(futures::stream::try_unfold(session, next).boxed())
    }
}
