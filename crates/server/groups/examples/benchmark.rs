//! What polls cost and how long rebalances take, on simulated stores with DynamoDB's modelled latencies and limits.
//!
//! `cargo run -p wadi-groups --example benchmark`. Each member calls an instance of its own, with no network delay.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use wadi_api::NewRecord;
use wadi_api::group::{Leave, Poll};
use wadi_api::produce::Append;
use wadi_api::topic::TopicSettings;
use wadi_core::{Log, Options};
use wadi_groups::Groups;
use wadi_sim::{Latency, Limits, World};

const SEEDS: u64 = 5;

fn instance(world: &World) -> Groups {
    Groups::new(Log::new(world.env(), Options::default()))
}

async fn world(seed: u64, partitions: u32) -> World {
    let world = World::new(seed);
    instance(&world).log().create_topic("t", &TopicSettings::with_partitions(partitions)).await.unwrap();
    world.set_latency(Latency::aws());
    world.set_limits(Limits::aws());
    world
}

fn request() -> Poll {
    Poll { topics: vec!["t".into()], ..Poll::default() }
}

/// The mean and the most write units, and the mean read units, of a poll that commits and fetches.
async fn units(members: usize, partitions: u32) -> (f64, u64, f64) {
    let world = world(0, partitions).await;
    let (mut polls, producer) = (Vec::from_iter((0..members).map(|_| (instance(&world), request()))), instance(&world));
    let (mut writes, mut reads) = (Vec::new(), 0.0);
    for round in 0..20 {
        let records = (0..partitions * 20).map(|number| NewRecord::new("x").with_partition(number % partitions));
        producer.log().produce(&Append::records("t", records)).await.unwrap();
        for (groups, poll) in &mut polls {
            let before = world.usage();
            poll.cursor = Some(groups.poll("g", poll).await.unwrap().membership().cursor);
            // The first rounds settle the assignment.
            if round >= 4 {
                let used = (world.usage() - before).table;
                writes.push(used.write_units);
                reads += used.read_units;
            }
        }
    }
    let count = writes.len() as f64;
    (writes.iter().sum::<u64>() as f64 / count, writes.into_iter().max().unwrap(), reads / count)
}

/// Members that long-poll, and what each was last told that it owns.
struct Crowd {
    world: World,
    owned: Arc<Mutex<BTreeMap<String, Vec<u32>>>>,
    members: Vec<(String, JoinHandle<()>)>,
    started: usize,
}

impl Crowd {
    fn join(&mut self) {
        self.started += 1;
        let (name, groups, owned) = (format!("m{}", self.started), instance(&self.world), self.owned.clone());
        let mut poll = Poll { member: Some(name.clone()), commit: Some(Vec::new()), wait_ms: 10_000, ..request() };
        let polling = async move {
            loop {
                let membership = groups.poll("g", &poll).await.unwrap().membership();
                let partitions = membership.assignment.into_iter().flat_map(|assigned| assigned.partitions);
                owned.lock().insert(membership.member, partitions.collect());
                poll.cursor = Some(membership.cursor);
            }
        };
        self.members.push((name, tokio::spawn(polling)));
    }

    fn kill(&mut self) -> String {
        let (name, task) = self.members.remove(0);
        task.abort();
        self.owned.lock().remove(&name);
        name
    }

    /// The seconds until all know of an even share, the write units spent, and the partitions that changed hands.
    async fn rebalance(&mut self, change: impl AsyncFnOnce(&mut Self)) -> [f64; 3] {
        let pairs = |owned: &BTreeMap<String, Vec<u32>>| -> BTreeSet<(u32, String)> {
            owned.iter().flat_map(|(name, all)| all.iter().map(|partition| (*partition, name.clone()))).collect()
        };
        let (before, started_ms, usage) = (pairs(&self.owned.lock()), self.world.now_ms(), self.world.usage());
        change(self).await;
        let (count, env) = (self.members.len(), self.world.env());
        let is_even = |owned: &BTreeMap<String, Vec<u32>>| {
            let is_fair = |all: &Vec<u32>| (200 / count..=200usize.div_ceil(count)).contains(&all.len());
            let distinct = owned.values().flatten().collect::<BTreeSet<_>>().len();
            owned.len() == count && owned.values().all(is_fair) && distinct == 200 && pairs(owned).len() == 200
        };
        while !is_even(&self.owned.lock()) {
            assert!(self.world.now_ms() - started_ms < 90_000, "the group does not settle: {:?}", self.owned.lock());
            env.sleep_ms(20).await;
        }
        let seconds = (self.world.now_ms() - started_ms) as f64 / 1000.0;
        let moved = before.difference(&pairs(&self.owned.lock())).count();
        let figures = [seconds, (self.world.usage() - usage).table.write_units as f64, moved as f64];
        eprintln!("{count} members after {seconds} s");
        env.sleep_about_ms(4_000).await;
        figures
    }
}

const CHANGES: [&str; 5] =
    ["50 join an empty group at once", "one leaves", "one joins", "one dies (30 s lease)", "49 join one that has all"];

async fn rebalances(seed: u64) -> [[f64; 3]; 5] {
    let mut crowd = Crowd { world: world(seed, 200).await, owned: Arc::default(), members: Vec::new(), started: 0 };
    let leave = async |crowd: &mut Crowd| {
        let leave = Leave { member: Some(crowd.kill()), ..Leave::default() };
        instance(&crowd.world).leave("g", &leave).await.unwrap();
    };
    let cold = crowd.rebalance(async |crowd| (0..50).for_each(|_| crowd.join())).await;
    let left = crowd.rebalance(leave).await;
    let joined = crowd.rebalance(async |crowd| crowd.join()).await;
    let died = crowd.rebalance(async |crowd| drop(crowd.kill())).await;
    crowd.rebalance(async |crowd| (0..48).for_each(|_| drop(crowd.kill()))).await;
    [cold, left, joined, died, crowd.rebalance(async |crowd| (0..49).for_each(|_| crowd.join())).await]
}

fn main() {
    println!("members  partitions  write units a poll (most)  read units a poll");
    for (members, partitions) in [(1, 8), (50, 200), (1, 200), (1, 1_000)] {
        let (mean, most, reads) = wadi_sim::run(units(members, partitions));
        println!("{members:>7}  {partitions:>10}  {mean:>21.2} ({most})  {reads:>17.1}");
    }
    println!("\n50 members on 200 partitions: the median of {SEEDS} seeds (the most)");
    let threads: Vec<_> = (0..SEEDS).map(|seed| std::thread::spawn(move || wadi_sim::run(rebalances(seed)))).collect();
    let runs: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
    for (index, change) in CHANGES.iter().enumerate() {
        let [(seconds, longest), (units, _), (moved, _)] = [0, 1, 2].map(|figure| {
            let mut values: Vec<f64> = runs.iter().map(|run| run[index][figure]).collect();
            values.sort_by(f64::total_cmp);
            (values[values.len() / 2], values[values.len() - 1])
        });
        println!("{change:<32} {seconds:>5.1} s ({longest:.1})  {units:>5} write units  {moved:>3} partitions moved");
    }
}
