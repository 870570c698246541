//! Items as DynamoDB's attribute maps.

use std::collections::HashMap;

use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue;
use wadi_core::store::{Item, Key, Page, TableError, Value};

pub type Attributes = HashMap<String, AttributeValue>;

pub const PK: &str = "pk";
pub const SK: &str = "sk";

pub fn from_value(value: &Value) -> AttributeValue {
    match value {
        Value::Number(number) => AttributeValue::N(number.to_string()),
        Value::Text(text) => AttributeValue::S(text.clone()),
        Value::Bytes(bytes) => AttributeValue::B(Blob::new(bytes.to_vec())),
    }
}

pub fn from_key(key: &Key) -> Attributes {
    [(PK.into(), AttributeValue::S(key.pk.clone())), (SK.into(), AttributeValue::S(key.sk.clone()))].into()
}

pub fn from_item(key: &Key, item: &Item) -> Attributes {
    item.0.iter().map(|(name, value)| (name.clone(), from_value(value))).chain(from_key(key)).collect()
}

fn to_entry(mut attributes: Attributes) -> Result<(Key, Item), TableError> {
    let (Some(AttributeValue::S(pk)), Some(AttributeValue::S(sk))) = (attributes.remove(PK), attributes.remove(SK))
    else {
        return Err(TableError::Refused("the table's key must be the strings pk and sk".into()));
    };
    let (key, mut item) = (Key { pk, sk }, Item::default());
    for (name, value) in attributes {
        let value = match value {
            AttributeValue::N(number) => number.parse().ok().map(Value::Number),
            AttributeValue::S(text) => Some(Value::Text(text)),
            AttributeValue::B(blob) => Some(Value::Bytes(blob.into_inner().into())),
            _ => None,
        };
        let foreign = || TableError::Refused(format!("{name:?} of {key} is not a 64-bit integer, a string or binary"));
        let value = value.ok_or_else(foreign)?;
        item.0.insert(name, value);
    }
    Ok((key, item))
}

fn to_optional_entry(attributes: Option<Attributes>) -> Result<Option<(Key, Item)>, TableError> {
    attributes.filter(|attributes| !attributes.is_empty()).map(to_entry).transpose()
}

pub fn to_item(attributes: Option<Attributes>) -> Result<Option<Item>, TableError> {
    Ok(to_optional_entry(attributes)?.map(|(_, item)| item))
}

pub fn to_page(items: Option<Vec<Attributes>>, last: Option<Attributes>) -> Result<Page, TableError> {
    let items = items.into_iter().flatten().map(to_entry).collect::<Result<_, _>>()?;
    Ok(Page { items, next: to_optional_entry(last)?.map(|(key, _)| key) })
}
