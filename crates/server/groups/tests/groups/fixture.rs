//! The stores' contents as JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wadi_core::store::{Item, Key, Value};
use wadi_sim::{Bucket, World};

#[derive(Serialize, Deserialize)]
pub struct Stores {
    items: BTreeMap<String, BTreeMap<String, Attribute>>,
    objects: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Attribute {
    Number(i64),
    Text(String),
    Hex(String),
}

impl Stores {
    pub fn of(world: &World) -> Self {
        let attribute = |(name, value)| match value {
            Value::Number(number) => (name, Attribute::Number(number)),
            Value::Text(text) => (name, Attribute::Text(text)),
            Value::Bytes(bytes) => (name, Attribute::Hex(hex::encode(bytes))),
        };
        let item =
            |(key, item): (Key, Item)| (format!("{} {}", key.pk, key.sk), item.0.into_iter().map(attribute).collect());
        let objects = world.objects(Bucket::Standard).into_iter().map(|(key, body)| (key, hex::encode(body))).collect();
        Self { items: world.items().into_iter().map(item).collect(), objects }
    }

    pub fn open(self) -> World {
        let world = World::new(2);
        let attribute = |(name, attribute)| match attribute {
            Attribute::Number(number) => (name, Value::Number(number)),
            Attribute::Text(text) => (name, Value::Text(text)),
            Attribute::Hex(text) => (name, Value::Bytes(hex::decode(text).unwrap().into())),
        };
        for (key, attributes) in self.items {
            let (pk, sk) = key.split_once(' ').unwrap();
            world.set_item(&Key::new(pk, sk), Item(attributes.into_iter().map(attribute).collect()));
        }
        self.objects.iter().for_each(|(key, body)| world.set_object(Bucket::Standard, key, hex::decode(body).unwrap()));
        world
    }
}

/// Writes it to `WADI_WRITE_FIXTURE`, if that is set.
pub fn save(fixture: &impl Serialize) {
    if let Ok(path) = std::env::var("WADI_WRITE_FIXTURE") {
        std::fs::write(path, serde_json::to_string_pretty(fixture).unwrap() + "\n").unwrap();
    }
}
