//! What all processes on a pair of stores must agree on.

use wadi_api::Code;
use wadi_core::env::Env;
use wadi_core::format::keys;
use wadi_core::{Deployment, FORMAT_LEVEL};
use wadi_sim::{Bucket, run};

use super::*;

fn mixed(bucket: &World, table: &World) -> Log {
    Log::new(Env { objects: bucket.env().objects, ..table.env() }, Options::default())
}

fn with_grace(world: &World, grace_ms: i64) -> Log {
    Log::new(world.env(), Options { grace_ms, ..Options::default() })
}

#[test]
fn a_bucket_and_a_table_work_only_with_each_other() {
    run(async {
        let (deployed, unused) = (World::new(1), World::new(2));
        instance(&deployed).confirm_pairing().await.unwrap();
        for (bucket, table) in [(&deployed, &unused), (&unused, &deployed)] {
            assert_eq!(mixed(bucket, table).confirm_pairing().await.unwrap_err().code, Code::Conflict);
        }
        instance(&deployed).confirm_pairing().await.unwrap();
        instance(&unused).confirm_pairing().await.unwrap();
    });
}

#[test]
fn a_bucket_with_records_and_no_mark_pairs_only_with_a_table_that_has_topics() {
    run(async {
        let (deployed, log) = setup("{}").await;
        log.produce(&one("early")).await.unwrap();
        assert_eq!(mixed(&deployed, &World::new(2)).confirm_pairing().await.unwrap_err().code, Code::Conflict);
        assert_eq!(deployed.objects(Bucket::Standard).len(), 1);
        log.confirm_pairing().await.unwrap();

        let zone = World::new(3);
        zone.set_object(Bucket::Standard, "express/0123456789abcdef-1", Vec::new());
        assert_eq!(instance(&zone).confirm_pairing().await.unwrap_err().code, Code::Conflict);
    });
}

#[test]
fn the_first_grace_period_to_be_stored_holds_for_every_process() {
    run(async {
        let world = World::new(1);
        let (slow, quick) = (with_grace(&world, 600_000), with_grace(&world, 1_000));
        let (first, second) = futures::join!(slow.register(), quick.register());
        let (stored, refused) = if first.is_ok() { (600_000, second) } else { (1_000, first) };
        assert!(refused.unwrap_err().detail.contains(&format!("a grace period of {stored} ms")));
        assert_eq!(with_grace(&world, 5_000).deployment().await.unwrap_err().code, Code::Conflict);

        Deployment::replace_grace(&world.env(), 5_000).await.unwrap();
        assert_eq!(with_grace(&world, 5_000).deployment().await.unwrap().grace_ms, Some(5_000));
    });
}

#[test]
fn new_stores_start_at_the_highest_level_and_used_ones_stay_at_the_first() {
    run(async {
        assert_eq!(instance(&World::new(1)).register().await.unwrap().format_level, FORMAT_LEVEL);
        let (_, used) = setup("{}").await;
        assert_eq!(used.register().await.unwrap().format_level, 1);
        assert_eq!(used.raise_format_level(FORMAT_LEVEL + 1).await.unwrap_err().code, Code::Invalid);
        assert_eq!(used.raise_format_level(FORMAT_LEVEL).await.unwrap().format_level, FORMAT_LEVEL);
        assert_eq!(used.raise_format_level(0).await.unwrap().format_level, FORMAT_LEVEL);
    });
}

#[test]
fn a_level_past_this_release_stops_even_a_warm_process_and_is_left_as_it_is() {
    run(async {
        let (world, log) = setup("{}").await;
        log.register().await.unwrap();
        let raised = world.item(&keys::deployment()).unwrap().with("format_level", i64::from(FORMAT_LEVEL + 1));
        world.set_item(&keys::deployment(), raised.clone());
        world.env().sleep_ms(60_000).await;
        assert!(log.confirm_pairing().await.unwrap_err().detail.contains("use a newer release"));
        assert_eq!(world.item(&keys::deployment()), Some(raised));
    });
}

#[test]
fn what_the_first_release_paired_gains_a_grace_period_and_keeps_the_rest() {
    run(async {
        let world = World::new(1);
        let paired = wadi_core::store::Item::default().with("id", "abc").with("paired", 1).with("later", 7);
        world.set_item(&keys::deployment(), paired.clone());
        world.set_object(Bucket::Standard, "table/abc", Vec::new());
        instance(&world).confirm_pairing().await.unwrap();
        assert_eq!(world.item(&keys::deployment()).as_ref(), Some(&paired));
        instance(&world).store_grace().await.unwrap();
        assert_eq!(world.item(&keys::deployment()), Some(paired.with("grace_ms", 600_000)));
    });
}
