use serde::{Deserialize, Serialize};

/// A subscriber's position in one topic, to be stored with any serde format.
///
/// It holds offsets and nothing of Kinesis, so it outlasts resharding, the stream's retention and the stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bookmark {
    version: Version,
    pub topic: String,
    /// Differs between a deleted topic and a new one of the same name.
    pub topic_id: String,
    /// The next offset of each partition.
    pub offsets: Vec<u64>,
}

impl Bookmark {
    pub fn new(topic: impl Into<String>, topic_id: impl Into<String>, offsets: Vec<u64>) -> Self {
        Self { version: Version, topic: topic.into(), topic_id: topic_id.into(), offsets }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
struct Version;

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        1
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        (number == u32::from(Self))
            .then_some(Self)
            .ok_or_else(|| format!("version {number} needs a newer release of Wadi"))
    }
}
