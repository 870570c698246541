//! The template in docs/resources.md, deployed beside Wadi's stack, then updated, deleted and deployed again.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use wadi_client::{Client, NewRecord};

use crate::harness::{Stack, call, command, root};

/// The stack `shop`, which the manual's first example describes.
struct Shop {
    name: String,
    template: String,
}

impl Shop {
    /// Deploys the template with these replacements. The error is the stack's events.
    fn deploy(&self, edits: &[(&str, &str)]) -> Result<(), String> {
        let template = edits.iter().fold(self.template.clone(), |template, (old, new)| {
            assert!(template.contains(old), "the example has no {old}");
            template.replace(old, new)
        });
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("template.yaml"), template).unwrap();
        let mut sam = command("sam");
        sam.args(["deploy", "--stack-name", &self.name, "--capabilities", "CAPABILITY_IAM"]);
        let output = sam.current_dir(&directory).output().unwrap();
        if output.status.success() {
            return Ok(());
        }
        let events = self.call("describe_stack_events");
        Err(format!("{}\n{events}", String::from_utf8_lossy(&output.stderr)))
    }

    fn call(&self, operation: &str) -> Value {
        call("cloudformation", operation, json!({ "StackName": self.name }))
    }

    fn status(&self) -> Value {
        self.call("describe_stacks")["Stacks"][0]["StackStatus"].take()
    }

    fn resource(&self, logical_id: &str) -> String {
        let resources = self.call("describe_stack_resources")["StackResources"].take();
        let found = resources.as_array().unwrap().iter().find(|it| it["LogicalResourceId"] == logical_id);
        found.unwrap()["PhysicalResourceId"].as_str().unwrap().into()
    }

    fn is_listed(&self) -> bool {
        let stacks = call("cloudformation", "describe_stacks", json!({}))["Stacks"].take();
        stacks
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["StackName"] == self.name && it["StackStatus"] != "DELETE_COMPLETE")
    }
}

async fn triggers(client: &Client) -> Vec<Value> {
    client.list_triggers().await.unwrap().iter().map(|status| json!(status)).collect()
}

async fn until(what: &str, mut is_done: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !is_done().await {
            sleep(Duration::from_millis(500)).await;
        }
    };
    timeout(Duration::from_secs(90), wait).await.unwrap_or_else(|_| panic!("{what} never happened"));
}

#[tokio::test]
#[ignore = "needs MiniStack and SAM"]
async fn a_users_stack_declares_a_topic_and_a_trigger_and_its_records_outlive_it() {
    let allowed = ["TriggerArns=arn:aws:lambda:us-east-1:000000000000:function:*", "PaceMs=0"];
    let wadi = Stack::deploy("declared", &allowed);
    let manual = std::fs::read_to_string(root().join("docs/resources.md")).unwrap();
    let example = manual.split("```").nth(1).unwrap().strip_prefix("yaml").unwrap();
    let template = example.replace("wadi-ServiceToken", &format!("{}-ServiceToken", wadi.name));
    let shop = Shop { name: format!("shop-{}", wadi.name), template };

    // Nothing has used Wadi's stack yet.
    shop.deploy(&[]).unwrap();
    let (client, first) = (wadi.client().await, shop.resource("ShipOrders"));
    let orders = [r#"{"id": "unpaid-1", "status": "new"}"#, r#"{"id": "paid-2", "status": "paid"}"#];
    client.produce("orders", orders.map(|order| NewRecord::new(order).with_key("ann"))).await.unwrap();
    until("a delivery", async || triggers(&client).await[0]["last_delivery_ms"].is_number()).await;
    let group = json!({ "logGroupName": format!("/aws/lambda/{}", shop.resource("Ship")) });
    let printed = call("logs", "filter_log_events", group).to_string();
    assert!(printed.contains("shipping paid-2") && !printed.contains("unpaid-1"), "{printed}");

    let events = shop.deploy(&[("Partitions: 4", "Partitions: 8")]).unwrap_err();
    assert!(events.contains("Force: true"), "{events}");
    assert_eq!(shop.status(), "UPDATE_ROLLBACK_COMPLETE");

    let grown = ("Partitions: 4", "Partitions: 8\n      Force: true");
    shop.deploy(&[grown, ("BatchSize: 50", "Ordered: false")]).unwrap();
    let [trigger] = &triggers(&client).await[..] else { panic!("there is not one trigger") };
    assert_eq!(
        [&trigger["name"], &trigger["batch_size"], &trigger["ordered"]],
        [&json!(first), &json!(100), &json!(false)]
    );

    shop.deploy(&[grown, ("BatchSize: 50", "From: latest")]).unwrap();
    let [trigger] = &triggers(&client).await[..] else { panic!("the replaced trigger is still there") };
    assert!(trigger["name"] != first && trigger["from"] == "latest", "{trigger}");

    shop.call("delete_stack");
    until("the stack's deletion", async || !shop.is_listed()).await;
    assert_eq!(triggers(&client).await, [] as [Value; 0]);

    shop.deploy(&[]).unwrap();
    let partitions = client.describe_topic("orders").await.unwrap().partitions;
    assert_eq!((partitions.len(), partitions.iter().map(|it| it.end_offset).sum::<u64>()), (8, 2));
    let logs = wadi.logs();
    assert!(logs.contains("Force: true") && !logs.contains("cfn-response"), "{logs}");
}
