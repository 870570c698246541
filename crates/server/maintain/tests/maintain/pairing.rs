use wadi_api::Code;
use wadi_core::env::Env;
use wadi_core::{Log, Options};
use wadi_maintain::{check, confirm_pairing};
use wadi_sim::{World, run};

#[test]
fn a_bucket_and_a_table_work_only_with_each_other() {
    run(async {
        let (deployed, unused) = (World::new(1), World::new(2));
        confirm_pairing(&deployed.env()).await.unwrap();
        for (bucket, table) in [(&deployed, &unused), (&unused, &deployed)] {
            let mixed = Env { objects: bucket.env().objects, ..table.env() };
            assert_eq!(confirm_pairing(&mixed).await.unwrap_err().code, Code::Conflict);
        }
        confirm_pairing(&deployed.env()).await.unwrap();
        confirm_pairing(&unused.env()).await.unwrap();
        assert!(check(&Log::new(deployed.env(), Options::default())).await.unwrap().is_clean());
    });
}
