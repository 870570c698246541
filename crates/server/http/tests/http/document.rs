//! Holds the OpenAPI document to the routes.

mod schemas;

use std::collections::BTreeSet;

use serde_json::Value;
use wadi_api::batch::Compression;
use wadi_api::{Code, frame};
use wadi_http::{Access, Config};
use wadi_sim::run;

use crate::support::{Outgoing, Server, append, batch};

pub struct Operation {
    pub method: String,
    pub path: String,
    pub spec: Value,
    parameters: Vec<Value>,
}

fn document() -> Value {
    serde_json::from_str(wadi_http::OPENAPI).unwrap()
}

pub fn operations() -> Vec<Operation> {
    let document = document();
    let resolve =
        |value: &Value| value["$ref"].as_str().map_or(value, |to| document.pointer(&to[1..]).unwrap()).clone();
    let mut operations = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, spec) in item.as_object().unwrap().iter().filter(|(method, _)| *method != "parameters") {
            let listed = [item, spec].into_iter().filter_map(|owner| owner["parameters"].as_array()).flatten();
            let parameters = listed.map(resolve).collect();
            operations.push(Operation {
                method: method.to_uppercase(),
                path: path.clone(),
                spec: spec.clone(),
                parameters,
            });
        }
    }
    operations
}

impl Operation {
    /// The request that the document's examples make.
    pub fn example(&self, server: &Server) -> Outgoing {
        let (mut path, mut query) = (self.path.clone(), String::new());
        for parameter in &self.parameters {
            let (name, example) = (parameter["name"].as_str().unwrap(), &parameter["example"]);
            let text = example.as_str().map_or(example.to_string(), String::from);
            match parameter["in"].as_str().unwrap() {
                _ if example.is_null() => assert_ne!(parameter["required"], true, "{name} of {path} needs an example"),
                "path" => path = path.replace(&format!("{{{name}}}"), &text),
                "query" => query += &format!("{name}={text}&"),
                _ => {}
            }
        }
        let call = server.call(&self.method, &format!("{path}?{query}")).header("host", "localhost");
        let Some(content) = self.spec["requestBody"]["content"].as_object() else { return call };
        match content.iter().find(|(_, media)| media.get("example").is_some()) {
            Some((media_type, media)) => call.body(media_type, media["example"].to_string()),
            None if content.contains_key(frame::MEDIA_TYPE) => {
                call.frame(&[append("orders", 0, batch(["1"], Compression::None))])
            }
            None => panic!("the body of {} {} needs an example", self.method, self.path),
        }
    }
}

#[test]
fn the_document_and_the_routers_have_the_same_routes_and_query_parameters() {
    let describe = |method: &str, path: &str, query: BTreeSet<&str>| format!("{method} {path} {query:?}");
    let served: BTreeSet<_> = wadi_http::route_table()
        .into_iter()
        .map(|(method, path, query)| describe(method.as_str(), path, query.iter().copied().collect()))
        .collect();
    let documented: BTreeSet<_> = operations()
        .iter()
        .map(|operation| {
            let query = operation.parameters.iter().filter(|parameter| parameter["in"] == "query");
            describe(&operation.method, &operation.path, query.map(|one| one["name"].as_str().unwrap()).collect())
        })
        .collect();
    assert_eq!(served.symmetric_difference(&documented).collect::<Vec<_>>(), Vec::<&String>::new());
}

#[test]
fn each_function_serves_just_the_routes_that_carry_its_tag() {
    run(async {
        let world = wadi_sim::World::new(1);
        let functions: &[(&str, fn(_, _) -> _)] = &[
            ("admin", wadi_http::admin),
            ("produce", wadi_http::produce),
            ("fetch", wadi_http::fetch),
            ("groups", wadi_http::groups),
        ];
        for (name, function) in functions {
            let server = Server::instance(&world, *function, Config::new(Access::Open));
            assert_eq!(server.get("/v1/health").await.is(200)["function"], *name);
            for operation in operations() {
                let reply = operation.example(&server).send().await;
                let served = !reply.text().contains(&format!("this is the {name} function"));
                let tagged = operation.spec["tags"].as_array().unwrap().contains(&Value::from(*name));
                assert_eq!(served, tagged, "{} {} on {name}", operation.method, operation.path);
            }
        }
    });
}

#[test]
fn the_document_is_served_and_has_this_version() {
    let served = run(async { Server::open().get("/v1/openapi.json").await.is(200) });
    assert_eq!(served["info"]["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn the_manual_has_every_error_code_beside_its_status() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/http.md")).unwrap();
    for code in Code::ALL {
        let (status, name) = (format!("| {} |", code.status()), format!("`{}`", code.name()));
        assert!(manual.lines().any(|row| row.starts_with(&status) && row.contains(&name)), "docs/http.md lacks {name}");
    }
}
