//! Joining a group, getting an assignment, heartbeats and leaving.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use wadi_api::group::ClassicVersion;
use wadi_api::limits::{LEASE_MS, NAME_BYTES};
use wadi_client::Client;
use wadi_util::Backoff;

use super::state::{Blob, Caller, Group, Member, Phase};
use super::store::{self, check_name};
use crate::context::ConnectionContext;
use crate::errors::{Outcome, code, of_group};
use crate::wire::{Request, text};

/// From this version on, a member is given its id first, so that a lost reply leaves no unused member in the group.
const FIRST_TO_ASK_FOR_ID: i16 = 4;
const FIRST_TO_LEAVE_TOGETHER: i16 = 3;
const OFFERED_IDS_MAX: usize = 16;
const CLIENT_ID_BYTES: usize = 100;
const PROTOCOLS: RangeInclusive<usize> = 1..=16;
/// A member that is waiting for the others polls this often, less often as it goes on.
const POLL_BACKOFF: Backoff = Backoff::new(25, 500);
/// Added for each member, since all of them read a document that grows with their number.
const POLL_PAUSE_PER_MEMBER: Duration = Duration::from_millis(15);

/// What one connection remembers. Losing it costs a round trip.
#[derive(Default)]
pub struct ConnectionCache {
    /// Ids that may join without being in the group. Any other unknown id is a member's that has timed out.
    offered_ids: Mutex<VecDeque<String>>,
    last_heartbeat: Mutex<Option<CachedHeartbeat>>,
}

/// A heartbeat that succeeded. So does its repeat, while the document stays the same and nobody can have timed out.
struct CachedHeartbeat {
    heartbeat: (String, String, i32),
    version: u64,
    until_ms: i64,
}

pub async fn join(
    context: &ConnectionContext,
    cache: &ConnectionCache,
    header: &Request,
    request: JoinGroupRequest,
) -> JoinGroupResponse {
    let client = &context.upstream.client;
    let client_id = &header.client_id[..header.client_id.floor_char_boundary(CLIENT_ID_BYTES)];
    let id = match request.member_id.as_str() {
        "" => format!("{client_id}-{:016x}{:016x}", client.random(), client.random()),
        id => id.into(),
    };
    let rebalance_ms = if header.version == 0 { request.session_timeout_ms } else { request.rebalance_timeout_ms };
    let member = Member {
        id,
        instance: request.group_instance_id.as_deref().map(String::from),
        client_id: client_id.into(),
        host: format!("/{}", context.peer.ip().to_canonical()),
        session_ms: request.session_timeout_ms.into(),
        rebalance_ms: rebalance_ms.max(0).into(),
        protocols: request.protocols.iter().map(|one| (one.name.to_string(), Blob(one.metadata.clone()))).collect(),
        joined: false,
        assignment: None,
    };
    let response = JoinGroupResponse::default().with_member_id(text(&member.id));
    let group = match join_generation(client, cache, &request, &member, header.version).await {
        Ok(group) => group,
        Err(error @ Kafka::MemberIdRequired) => return response.with_error_code(error.code()),
        Err(error) => return response.with_error_code(error.code()).with_member_id(request.member_id),
    };
    let describe = |member: &Member| {
        JoinGroupResponseMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance.as_deref().map(text))
            .with_metadata(member.metadata(&group.protocol).cloned().unwrap_or_default().0)
    };
    response
        .with_generation_id(group.generation)
        .with_protocol_type(Some(text(&group.protocol_type)))
        .with_protocol_name(Some(text(&group.protocol)))
        .with_leader(text(&group.leader))
        .with_members(group.members.iter().filter(|_| group.leader == member.id).map(describe).collect())
}

/// Gives the group once a generation has begun with the member in it.
async fn join_generation(
    client: &Client,
    cache: &ConnectionCache,
    request: &JoinGroupRequest,
    member: &Member,
    version: i16,
) -> Outcome<Group> {
    let name = request.group_id.as_str();
    check_name(name)?;
    if !LEASE_MS.contains(&(member.session_ms as u64)) {
        return Err(Kafka::InvalidSessionTimeout);
    }
    if request.protocol_type.is_empty() || !PROTOCOLS.contains(&member.protocols.len()) {
        return Err(Kafka::InconsistentGroupProtocol);
    }
    let is_new = {
        let mut offered = cache.offered_ids.lock();
        if request.member_id.is_empty() && member.instance.is_none() && version >= FIRST_TO_ASK_FOR_ID {
            offered.truncate(OFFERED_IDS_MAX - 1);
            offered.push_front(member.id.clone());
            return Err(Kafka::MemberIdRequired);
        }
        let index = offered.iter().position(|id| *id == member.id);
        request.member_id.is_empty() || index.and_then(|index| offered.remove(index)).is_some()
    };
    if !is_new {
        send_heartbeat(client, name, &member.id).await?;
    }
    let join = |group: &mut Group, now_ms| group.join(member.clone(), &request.protocol_type, is_new, now_ms);
    let (previous_generation, current) = store::update(client, name, join).await?;
    if current.group.generation > previous_generation {
        return Ok(current.group);
    }
    let has_begun = |group: &mut Group| Ok((group.generation > previous_generation).then_some(()));
    Ok(poll_until(client, name, member.caller(), has_begun).await?.1)
}

pub async fn sync(client: &Client, request: SyncGroupRequest) -> SyncGroupResponse {
    let caller = Caller { id: &request.member_id, instance: request.group_instance_id.as_deref() };
    let given: BTreeMap<&str, Blob> =
        request.assignments.iter().map(|one| (one.member_id.as_str(), Blob(one.assignment.clone()))).collect();
    let sync = |group: &mut Group| {
        let differs = |stated: Option<&str>, actual: &str| stated.is_some_and(|stated| stated != actual);
        if request.generation_id == group.generation
            && (differs(request.protocol_type.as_deref(), &group.protocol_type)
                || differs(request.protocol_name.as_deref(), &group.protocol))
        {
            return Err(Kafka::InconsistentGroupProtocol);
        }
        group.sync(caller, request.generation_id, &given)
    };
    match poll_until(client, &request.group_id, caller, sync).await {
        Ok((assignment, group)) => SyncGroupResponse::default()
            .with_protocol_type(Some(group.protocol_type.into()))
            .with_protocol_name(Some(group.protocol.into()))
            .with_assignment(assignment.0),
        Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
    }
}

/// Reads the group until `check` finds something. The group's deadlines end every wait.
///
/// A waiting client sends no heartbeats, so its gateway does, and they stop if either of them dies.
async fn poll_until<T>(
    client: &Client,
    name: &str,
    caller: Caller<'_>,
    mut check: impl FnMut(&mut Group) -> Outcome<Option<T>>,
) -> Outcome<(T, Group)> {
    let (mut backoff, mut heartbeat_at) = (POLL_BACKOFF, Instant::now());
    loop {
        let step = |group: &mut Group, _| Ok((group.members[group.find(caller)?].session_ms as u64, check(group)?));
        let ((session_ms, found), current) = store::update(client, name, step).await?;
        // The last one gives the client a whole session in which to take over.
        if found.is_some() || Instant::now() >= heartbeat_at {
            heartbeat_at = Instant::now() + Duration::from_millis(session_ms / 4);
            send_heartbeat(client, name, caller.id).await?;
        }
        if let Some(found) = found {
            return Ok((found, current.group));
        }
        // No jitter: reads do not collide, and a shorter pause would only cost more of them.
        let pause = backoff.next(0) + POLL_PAUSE_PER_MEMBER * current.group.members.len() as u32;
        sleep(pause.min(Duration::from_millis(session_ms / 4))).await;
    }
}

async fn send_heartbeat(client: &Client, name: &str, member: &str) -> Outcome<ClassicVersion> {
    check_name(name)?;
    if !(1..=NAME_BYTES).contains(&member.len()) {
        return Err(Kafka::UnknownMemberId);
    }
    client.classic_heartbeat(name, member).await.map_err(|error| of_group(&error))
}

pub async fn heartbeat(client: &Client, cache: &ConnectionCache, request: HeartbeatRequest) -> HeartbeatResponse {
    HeartbeatResponse::default().with_error_code(code(&check_heartbeat(client, cache, &request).await))
}

async fn check_heartbeat(client: &Client, cache: &ConnectionCache, request: &HeartbeatRequest) -> Outcome<()> {
    let name = request.group_id.as_str();
    let caller = Caller { id: &request.member_id, instance: request.group_instance_id.as_deref() };
    let ClassicVersion { version, now_ms } = send_heartbeat(client, name, caller.id).await?;
    let heartbeat = (name.to_owned(), caller.id.to_owned(), request.generation_id);
    let is_valid = |cached: &CachedHeartbeat| {
        cached.heartbeat == heartbeat && cached.version == version && now_ms < cached.until_ms
    };
    if cache.last_heartbeat.lock().as_ref().is_some_and(is_valid) {
        return Ok(());
    }
    let ((), current) = store::update(client, name, |group, _| group.heartbeat(caller, request.generation_id)).await?;
    let cached = CachedHeartbeat { heartbeat, version: current.version, until_ms: current.next_expiry_ms };
    *cache.last_heartbeat.lock() = (current.group.phase == Phase::Stable).then_some(cached);
    Ok(())
}

pub async fn leave(client: &Client, request: LeaveGroupRequest, version: i16) -> LeaveGroupResponse {
    let response = LeaveGroupResponse::default();
    if version < FIRST_TO_LEAVE_TOGETHER {
        let caller = Caller { id: &request.member_id, instance: None };
        let left = store::update(client, &request.group_id, |group, now_ms| group.leave(caller, now_ms)).await;
        return response.with_error_code(code(&left));
    }
    let leave = |group: &mut Group, now_ms| {
        let results = request.members.iter().map(|member| {
            let caller = Caller { id: &member.member_id, instance: member.group_instance_id.as_deref() };
            MemberResponse::default()
                .with_member_id(member.member_id.clone())
                .with_group_instance_id(member.group_instance_id.clone())
                .with_error_code(code(&group.leave(caller, now_ms)))
        });
        Ok(results.collect())
    };
    match store::update(client, &request.group_id, leave).await {
        Ok((members, _)) => response.with_members(members),
        Err(error) => response.with_error_code(error.code()),
    }
}
