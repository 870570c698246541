//! A world's table and standard bucket as JSON, which is how fixtures of stored formats are kept.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value as Json, json};
use wadi_core::store::{Item, Key, Value};

use crate::{Bucket, World};

impl World {
    /// Also writes the dump to the file that `WADI_WRITE_FIXTURE` names, if it is set.
    pub fn dump(&self) -> String {
        let value = |value: Value| match value {
            Value::Text(text) => json!(text),
            Value::Bytes(bytes) => json!({"hex": hex::encode(bytes)}),
            Value::Number(number) => json!(number),
        };
        let item = |item: Item| item.0.into_iter().map(|(name, one)| (name, value(one))).collect::<Json>();
        let items: Json =
            self.items().into_iter().map(|(key, one)| (format!("{} {}", key.pk, key.sk), item(one))).collect();
        let objects: Json =
            self.objects(Bucket::Standard).into_iter().map(|(key, body)| (key, hex::encode(body))).collect();
        let dump = format!("{:#}", json!({"now_ms": self.now_ms(), "items": items, "objects": objects}));
        if let Some(path) = std::env::var_os("WADI_WRITE_FIXTURE") {
            std::fs::write(path, &dump).expect("WADI_WRITE_FIXTURE names a file that can be written");
        }
        dump
    }

    /// The world of a [dump](Self::dump), at the time of it. Panics on anything else.
    pub async fn load(dump: &str) -> Self {
        let (world, dump) = (Self::new(2), serde_json::from_str::<Json>(dump).unwrap());
        let bytes = |text: &Json| Bytes::from(hex::decode(text.as_str().unwrap()).unwrap());
        let value = |value: &Json| match value {
            Json::String(text) => Value::Text(text.clone()),
            Json::Object(_) => Value::Bytes(bytes(&value["hex"])),
            _ => Value::Number(value.as_i64().unwrap()),
        };
        for (key, body) in dump["objects"].as_object().unwrap() {
            world.set_object(Bucket::Standard, key, bytes(body));
        }
        for (key, attributes) in dump["items"].as_object().unwrap() {
            let (pk, sk) = key.split_once(' ').unwrap();
            let attributes = attributes.as_object().unwrap().iter().map(|(name, json)| (name.clone(), value(json)));
            world.set_item(&Key::new(pk, sk), Item(attributes.collect()));
        }
        let later_ms = dump["now_ms"].as_i64().map_or(0, |then_ms| then_ms - world.now_ms());
        tokio::time::sleep(Duration::from_millis(later_ms as u64)).await;
        world
    }
}
