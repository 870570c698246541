//! Who may call, in both access modes, and what the functions' own roles may do.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Stack, call, command, fail, sample, sample_path, succeed, wadi};

const URLS: [&str; 4] = ["AdminUrl", "ProduceUrl", "FetchUrl", "GroupsUrl"];

pub struct User {
    name: String,
    key: Value,
}

impl User {
    fn new() -> Self {
        let name = format!("user-{:08x}", fastrand::u32(..));
        call("iam", "create_user", json!({ "UserName": name }));
        Self { key: call("iam", "create_access_key", json!({ "UserName": name }))["AccessKey"].take(), name }
    }

    pub fn with_policy(arn: &str) -> Self {
        let user = Self::new();
        call("iam", "attach_user_policy", json!({ "UserName": user.name, "PolicyArn": arn }));
        user
    }

    pub fn runs(&self, mut command: Command) -> Command {
        command.env("AWS_ACCESS_KEY_ID", self.key["AccessKeyId"].as_str().unwrap());
        command.env("AWS_SECRET_ACCESS_KEY", self.key["SecretAccessKey"].as_str().unwrap());
        command
    }
}

/// The status of an unsigned health check at each URL.
pub async fn unsigned_statuses(stack: &Stack) -> Vec<u16> {
    let mut statuses = Vec::new();
    for url in URLS {
        statuses.push(reqwest::get(format!("{}v1/health", stack.output(url))).await.unwrap().status().as_u16());
    }
    statuses
}

#[tokio::test]
#[ignore = "needs MiniStack and SAM"]
async fn iam_admits_each_managed_policy_to_its_own_functions_only() {
    let stack = Stack::shared();
    assert_eq!(unsigned_statuses(stack).await, [403; 4]);
    let file = sample_path();
    let actions: [&[&str]; 4] = [
        &["topic", "create", "guarded"],
        &["produce", "guarded", file.to_str().unwrap()],
        &["consume", "guarded", "--max-records", "1"],
        &["group", "list"],
    ];
    for (policy, allowed) in [
        ("AdministratorPolicyArn", [true, true, true, true]),
        ("ProducerPolicyArn", [false, true, false, false]),
        ("ReaderPolicyArn", [false, false, true, false]),
        ("ConsumerPolicyArn", [false, false, true, true]),
    ] {
        let user = User::with_policy(stack.output(policy));
        for (action, is_allowed) in actions.into_iter().zip(allowed) {
            let mut command = user.runs(stack.wadi(action));
            if is_allowed {
                succeed(&mut command);
            } else {
                let error = fail(&mut command);
                assert!(error.contains("lambda:InvokeFunctionUrl"), "{policy} {action:?}: {error}");
            }
        }
    }
}

#[test]
#[ignore = "needs MiniStack and SAM"]
fn only_the_admin_role_can_write_a_key() {
    let (stack, user) = (Stack::shared(), User::new());
    for role in ["Admin", "Produce", "Fetch", "Groups", "Maintain", "Bridge", "Drain"] {
        let names = json!({ "RoleName": stack.resource(&format!("{role}Role")), "PolicyName": role.to_lowercase() });
        let document = call("iam", "get_role_policy", names)["PolicyDocument"].to_string();
        call("iam", "put_user_policy", json!({ "UserName": user.name, "PolicyName": "p", "PolicyDocument": document }));
        let put = |pk: &str| {
            let item = json!({ "pk": { "S": pk }, "sk": { "S": "forged" } });
            let arguments = json!({ "TableName": stack.output("TableName"), "Item": item }).to_string();
            let mut put = user.runs(command("python3"));
            put.args(["tests/stack/aws.py", "dynamodb", "put_item", &arguments]);
            put
        };
        if role == "Admin" {
            succeed(&mut put("keys"));
        } else {
            assert!(fail(&mut put("keys")).contains("AccessDenied"), "{role}");
        }
    }
    let key = json!({ "pk": { "S": "keys" }, "sk": { "S": "forged" } });
    call("dynamodb", "delete_item", json!({ "TableName": stack.output("TableName"), "Key": key }));
}

#[tokio::test]
#[ignore = "needs MiniStack and SAM"]
async fn keys_guard_public_urls_and_stay_out_of_the_logs() {
    let stack = Stack::deploy("keys", &["AccessMode=keys", "CorsOrigins=https://shop.example,https://b.example"]);
    assert_eq!(unsigned_statuses(&stack).await, [401; 4]);

    let administrator = User::with_policy(stack.output("AdministratorPolicyArn"));
    let first_key = stack.wadi(&["key", "create", "root", "--allow", "admin:*,produce:*,consume:*"]);
    let admin_key = succeed(&mut administrator.runs(first_key));
    // From here on there is only the bootstrap URL and a key.
    let with_key = |key: &str, arguments: &[&str]| {
        let mut command = wadi(arguments);
        command.env("WADI_URL", stack.output("AdminUrl")).env("WADI_KEY", key.trim()).env_remove("AWS_ACCESS_KEY_ID");
        command
    };
    let as_admin = |arguments: &[&str]| succeed(&mut with_key(&admin_key, arguments));
    as_admin(&["topic", "create", "orders-eu", "--partitions", "1"]);
    as_admin(&["topic", "create", "payroll"]);
    let key = as_admin(&["key", "create", "shop", "--allow", "produce:orders-*,consume:orders-*"]);

    succeed(with_key(&key, &["produce", "orders-eu"]).arg(sample_path()));
    let consumed = succeed(&mut with_key(&key, &["consume", "orders-eu", "--until-end"]));
    assert!(consumed.lines().eq(sample()), "the records differ from the sample");
    assert!(fail(with_key(&key, &["produce", "payroll"]).arg(sample_path())).contains("payroll"));
    as_admin(&["key", "revoke", "shop"]);
    assert!(!as_admin(&["key", "list"]).contains("shop"));

    for url in URLS {
        for (origin, is_allowed) in [("https://shop.example", true), ("https://other.example", false)] {
            let preflight = reqwest::Client::new().request(Method::OPTIONS, format!("{}v1/health", stack.output(url)));
            let preflight = preflight.header("origin", origin).header("access-control-request-method", "GET");
            let allowed = preflight.send().await.unwrap().headers().get("access-control-allow-origin").cloned();
            assert_eq!(allowed.is_some_and(|allowed| allowed == origin), is_allowed, "{url} {origin}");
        }
    }

    let logs = stack.logs();
    assert!(logs.contains(r#""key":"shop""#), "the logs do not name the key:\n{logs}");
    for secret in [&admin_key.trim()[20..], &key.trim()[20..], "tailnum"] {
        assert!(!logs.contains(secret), "the logs hold {secret}");
    }
}
