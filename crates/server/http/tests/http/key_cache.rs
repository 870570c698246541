use wadi_sim::run;

use crate::support::Server;

#[test]
fn large_keys_push_each_other_out_of_the_cache() {
    run(async {
        let (admin, grant) = (Server::keyed(), format!("consume:{}", "t".repeat(249)));
        let mut users = Vec::new();
        for number in 0..200 {
            users.push(admin.allowed(&format!("k{number}"), &[grant.as_str(); 100]).await);
            users[number].get("/v1/health").await.is(200);
        }
        for (user, is_cached) in [(&users[199], true), (&users[0], false)] {
            let before = admin.world.usage().table;
            user.get("/v1/health").await.is(200);
            assert_eq!(admin.world.usage().table == before, is_cached);
        }
    });
}
