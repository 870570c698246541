//! What an instance keeps, by its own count.

use wadi_sim::run;

use super::*;

#[test]
fn lagging_readers_of_wide_topics_keep_no_more_than_the_cache_allows() {
    const CACHE_BYTES: usize = 600 << 10;
    run(async {
        let (world, writer) = setup("{}").await;
        let names = Vec::from_iter((0..8).map(|number| format!("wide-{number}")));
        for name in &names {
            writer.create_topic(name, &TopicSettings::with_partitions(40)).await.unwrap();
            for number in 0..140 {
                writer.produce(&Append::records(name, (0..40).map(|at| to(at, &number.to_string())))).await.unwrap();
            }
        }
        let reader = Log::new(world.env(), Options { journal_cache_bytes: CACHE_BYTES, ..Options::default() });
        for name in &names {
            assert_eq!(values(&reader, name, 7).await, Vec::from_iter((0..140).map(|number| number.to_string())));
            assert!(
                reader.cached_journal_bytes() <= CACHE_BYTES + CACHE_BYTES / 4,
                "{}",
                reader.cached_journal_bytes()
            );
        }
        assert!(writer.cached_journal_bytes() > 4 * CACHE_BYTES, "the topics are too small to prove anything");
    });
}
