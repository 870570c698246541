use serde::{Deserialize, Deserializer, Serialize, de};

const VERSION: u32 = 1;

/// A subscriber's position in one topic, to be stored with any serde format.
///
/// It holds offsets and nothing of Kinesis, so it outlasts resharding, the stream's retention and the stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bookmark {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    pub topic: String,
    /// Differs between a deleted topic and a new one of the same name.
    pub topic_id: String,
    /// The next offset of each partition.
    pub offsets: Vec<u64>,
}

impl Bookmark {
    pub fn new(topic: impl Into<String>, topic_id: impl Into<String>, offsets: Vec<u64>) -> Self {
        Self { version: VERSION, topic: topic.into(), topic_id: topic_id.into(), offsets }
    }
}

fn known_version<'de, D: Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    match u32::deserialize(input)? {
        VERSION => Ok(VERSION),
        other => Err(de::Error::custom(format!("version {other} needs a newer release of Wadi"))),
    }
}
