//! The table items of groups, transactions and queues. A name holds no `#`, so no name can reach another's items.
//! Every partition key starts with `group`, which is how the function's IAM role is kept to them.
//!
//! | Partition key | Sort key | Holds | Until |
//! |---|---|---|---|
//! | `groups`, `group-queues` | name | nothing: it lists the name | it is deleted |
//! | `group#NAME` | `-` | the roster: members, owners and resting offsets | the group is deleted |
//! | `group-members#NAME` | member id, page | a lease, and up to 128 offsets | the member goes |
//! | `group-classic#NAME` | `-` | a classic group's members and document | it is deleted or taken over |
//! | `group-heard#NAME` | member id | a classic member's last heartbeat | it expires |
//! | `group-queue#NAME` | `-` | a queue's id and settings | it is deleted |
//! | `group-locks#QUEUE` | topic id, partition | the records delivered and unfinished | the queue is deleted |
//! | `group-secret` | `uploads` | the key that signs staged uploads | always |

use wadi_core::format::TopicId;
use wadi_core::store::{Key, Query};

pub const GROUPS: &str = "groups";
pub const QUEUES: &str = "group-queues";
const ONLY: &str = "-";

pub fn roster(group: &str) -> Key {
    Key::new(format!("group#{group}"), ONLY)
}

pub fn page(group: &str, member: u64, page: u8) -> Key {
    Key::new(format!("group-members#{group}"), format!("{member:016x}{page:02x}"))
}

pub fn all_pages(group: &str) -> Query {
    Query::all(page(group, 0, 0).pk)
}

pub fn pages_of(group: &str, member: u64) -> Query {
    all_pages(group).from(page(group, member, 0).sk).to(page(group, member, u8::MAX).sk)
}

pub fn classic(group: &str) -> Key {
    Key::new(format!("group-classic#{group}"), ONLY)
}

pub fn heard(group: &str, member: &str) -> Key {
    Key::new(format!("group-heard#{group}"), member)
}

pub fn all_heard(group: &str) -> Query {
    Query::all(heard(group, ONLY).pk)
}

pub fn queue(name: &str) -> Key {
    Key::new(format!("group-queue#{name}"), ONLY)
}

pub fn locks(queue: u64, topic: TopicId, partition: u32) -> Key {
    Key::new(all_locks(queue).pk, format!("{topic}#{partition:04x}"))
}

pub fn all_locks(queue: u64) -> Query {
    Query::all(format!("group-locks#{queue:016x}"))
}

pub fn secret() -> Key {
    Key::new("group-secret", "uploads")
}
