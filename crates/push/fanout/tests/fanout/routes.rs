use wadi_fanout::stream::Route;

fn loads(routes: &[Route], shards: u128) -> Vec<u32> {
    let mut loads = vec![0; shards as usize];
    routes.iter().for_each(|route| loads[(((route.hash_key >> 64) * shards) >> 64) as usize] += 1);
    loads
}

#[test]
fn a_topic_spreads_evenly_over_equal_shards() {
    for topic in ["flights", "orders", "a"] {
        let routes: Vec<_> = (0..128).map(|partition| Route::of(topic, partition)).collect();
        for (partitions, shards) in (1..=128).flat_map(|partitions| (1..=32).map(move |shards| (partitions, shards))) {
            let loads = loads(&routes[..partitions], shards);
            let spread = loads.iter().max().unwrap() - loads.iter().min().unwrap();
            assert!(spread <= if shards.is_power_of_two() { 1 } else { 4 }, "{topic}: {loads:?}");
        }
    }
}

#[test]
fn topics_of_one_partition_spread_too() {
    let loads = loads(&Vec::from_iter((0..400).map(|index| Route::of(&format!("topic-{index}"), 0))), 4);
    assert!(loads.iter().all(|load| (70..130).contains(load)), "{loads:?}");
}
