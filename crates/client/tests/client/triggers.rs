use wadi_api::trigger::{Secret, Target, TriggerOptions};
use wadi_client::{Code, Written};
use wadi_sim::run;

use crate::network::{Fault, Network};

fn lose_next_reply(network: &Network) {
    let mut faults = Some(Fault::LoseReply);
    network.script(move |seen| faults.take_if(|_| seen.path.starts_with("/v1/triggers/")).unwrap_or(Fault::None));
}

#[test]
fn a_create_is_repeated_only_if_no_secret_can_be_lost() {
    run(async {
        let network = Network::with_topic(1).await;
        let (client, mut options) = (network.client(), TriggerOptions::new("t", Target::url("https://hook.test/")));
        let (made, is_new) = client.create_trigger("a", &options).await.unwrap();
        assert!(is_new && made.secret.unwrap().0.starts_with("whsec_"));

        lose_next_reply(&network);
        assert_eq!(client.create_trigger("b", &options).await.unwrap_err().written, Some(Written::Maybe));
        assert_eq!(network.requests("/v1/triggers/b").len(), 1);

        lose_next_reply(&network);
        options.secret = Some(Secret(format!("whsec_{}", "A".repeat(32))));
        client.create_trigger("c", &options).await.unwrap();
        assert_eq!(network.requests("/v1/triggers/c").len(), 2);

        client.delete_trigger("b").await.unwrap();
        assert_eq!(client.describe_trigger("b").await.unwrap_err().code, Code::UnknownTrigger);
        assert_eq!(Vec::from_iter(client.list_triggers().await.unwrap().into_iter().map(|one| one.name)), ["a", "c"]);
    });
}
