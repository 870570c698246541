//! Reads a template's properties as the HTTP API's settings.
//!
//! CloudFormation turns every scalar into a string, so the type that is asked for says what a string means. Errors name
//! the property and never quote its value, which can be a secret.

use serde::de::value::{Error as Fault, MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_json::Value;
use wadi_api::{Error, Result};

use crate::protocol::Properties;

pub fn pascal_case(snake_case: &str) -> String {
    let capitalize = |word: &str| {
        let mut letters = word.chars();
        letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect::<String>()
    };
    snake_case.split('_').map(capitalize).collect()
}

/// One property that is not a setting.
pub fn one<T: DeserializeOwned>(properties: &Properties, name: &str) -> Result<Option<T>> {
    let read = |value| T::deserialize(Property { path: name.into(), value });
    properties.get(name).map(read).transpose().map_err(|fault| Error::invalid(fault.to_string()))
}

/// All the properties but CloudFormation's own and `others`.
pub fn settings<T: DeserializeOwned>(properties: &Properties, others: &[&str]) -> Result<T> {
    let mut settings = properties.clone();
    settings.retain(|name, _| !["ServiceToken", "ServiceTimeout"].iter().chain(others).any(|other| other == name));
    let all = Property { path: String::new(), value: &settings.into() };
    T::deserialize(all).map_err(|fault| Error::invalid(fault.to_string()))
}

struct Property<'a> {
    path: String,
    value: &'a Value,
}

impl<'a> Property<'a> {
    fn must_be(&self, what: &str) -> Fault {
        Fault::custom(format_args!("{} must be {what}", self.path))
    }

    fn child(&self, name: &str, value: &'a Value) -> Self {
        Self { path: if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) }, value }
    }

    fn parse<T: std::str::FromStr>(&self, what: &str) -> Result<T, Fault> {
        let text = self.value.as_str().map_or_else(|| self.value.to_string(), String::from);
        text.parse().map_err(|_| self.must_be(what))
    }

    fn entries(&self) -> Result<&'a Properties, Fault> {
        self.value.as_object().ok_or_else(|| self.must_be("a map"))
    }

    /// Its entries, under their names in the HTTP API.
    fn fields(&self, known: &[&'static str]) -> Result<Vec<(&'static str, Self)>, Fault> {
        let field = |(name, value): (&String, &'a Value)| {
            let child = self.child(name, value);
            let Some(field) = known.iter().find(|field| pascal_case(field) == *name) else {
                let known = known.iter().map(|field| pascal_case(field)).collect::<Vec<_>>().join(", ");
                return Err(Fault::custom(format_args!("unknown property {}; the settings are {known}", child.path)));
            };
            Ok((*field, child))
        };
        self.entries()?.iter().map(field).collect()
    }
}

impl IntoDeserializer<'_, Fault> for Property<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! numbers {
    ($($method:ident $visit:ident $type:ty,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            visitor.$visit(self.parse(&format!("a whole number from {} to {}", <$type>::MIN, <$type>::MAX))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Property<'_> {
    type Error = Fault;

    numbers! {
        deserialize_u8 visit_u8 u8,
        deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64,
        deserialize_i64 visit_i64 i64,
    }

    forward_to_deserialize_any! {
        i8 i16 i32 u16 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct identifier
        ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.value.clone().deserialize_any(visitor).map_err(|_| self.must_be("of another type"))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_bool(self.parse("true or false")?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_string(String::deserialize(self.value).map_err(|_| self.must_be("text"))?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let items = self.value.as_array().ok_or_else(|| self.must_be("a list"))?.iter().enumerate();
        let items = items.map(|(index, value)| Property { path: format!("{}[{index}]", self.path), value });
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    /// A map's keys are the user's own, and keep their spelling.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let entries = self.entries()?.iter().map(|(key, value)| (key.as_str(), self.child(key, value)));
        visitor.visit_map(MapDeserializer::new(entries))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_map(MapDeserializer::new(self.fields(fields)?.into_iter()))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let variants: Vec<_> = variants.iter().copied().filter(|variant| *variant != "unrecognized").collect();
        // Only `From` has choices that take a value.
        let (with_value, plain): (Vec<_>, Vec<_>) =
            variants.iter().partition(|it| matches!(**it, "offset" | "timestamp"));
        match self.value {
            Value::String(text) if plain.contains(&text.as_str()) => {
                visitor.visit_enum(text.as_str().into_deserializer())
            }
            Value::Object(entries) if entries.len() == 1 && !with_value.is_empty() => {
                let entries = MapDeserializer::new(self.fields(&with_value)?.into_iter());
                visitor.visit_enum(MapAccessDeserializer::new(entries))
            }
            _ => {
                let maps = with_value.iter().map(|variant| format!("{{{}: N}}", pascal_case(variant)));
                let choices: Vec<_> = plain.into_iter().map(String::from).chain(maps).collect();
                Err(self.must_be(&format!("one of {}", choices.join(", "))))
            }
        }
    }
}
