//! What is paid beside the log's own calls: the intake's queue, a task, a stream, and the network.

use crate::alternatives::PUT_UNIT_BYTES;
use crate::usage::{FETCH_GB, bridge_share, sqs_requests};
use crate::{Line, MIB, MONTH_HOURS, MONTH_SECONDS, Prices, Reading, Usage, Via, Workload};

const VCPUS_MIN: f64 = 0.25;
/// How busy a task may be before the next size is taken.
const TASK_BUSY_MAX: f64 = 0.7;
/// With no way out, a task reaches the image registry's two services and the logs through these.
const ENDPOINTS: f64 = 3.0;
const ENVELOPE_BYTES: f64 = 150.0;

pub(crate) fn lines(workload: &Workload, per_second: &Usage, prices: &Prices) -> Vec<Line> {
    let mut lines = vec![out_of_region(workload, prices)];
    let traffic_gb = workload.gb_in() + workload.gb_out();
    if workload.via == Via::Intake {
        let requests = sqs_requests(workload, prices.sizing.sqs_messages_per_receive) * MONTH_SECONDS;
        lines.push(Line::millions("SQS requests", requests, prices.sqs.million_requests));
    }
    if workload.via == Via::Serve {
        let crossing_gb = traffic_gb * f64::from(workload.cross_zone) * 2.0 / 3.0;
        lines.extend(task(workload, per_second, prices));
        lines.push(Line::new("Clients across zones", crossing_gb, "GB", prices.network.cross_zone_gb));
    } else if workload.nat {
        lines.push(Line::new("NAT gateway", MONTH_HOURS, "hours", prices.network.nat_hour));
        lines.push(Line::new("NAT traffic", traffic_gb, "GB", prices.network.nat_gb));
    }
    if workload.reading == Reading::FanOut {
        lines.extend(fan_out(workload, prices));
    }
    lines
}

pub(crate) fn out_of_region(workload: &Workload, prices: &Prices) -> Line {
    let gb = workload.gb_out() * f64::from(workload.out_of_region);
    Line::new("Transfer out of the Region", gb, "GB", prices.network.out_of_region_gb)
}

fn task(workload: &Workload, per_second: &Usage, prices: &Prices) -> [Line; 4] {
    let Prices { fargate, network, .. } = prices;
    // Fargate's sizes double.
    let vcpus = (per_second.serve.core_seconds() / TASK_BUSY_MAX).max(VCPUS_MIN).log2().ceil().exp2();
    [
        Line::new("Fargate processor", vcpus, "vCPUs", fargate.vcpu_hour * MONTH_HOURS),
        Line::new("Fargate memory", (2.0 * vcpus).max(1.0), "GB", fargate.gb_hour * MONTH_HOURS),
        Line::new("Cloud Map", 1.0, "services", fargate.cloud_map_month),
        match workload.nat {
            true => Line::new("Interface endpoints", ENDPOINTS, "endpoints", network.endpoint_hour * MONTH_HOURS),
            false => Line::new("Public address", 1.0, "addresses", network.address_hour * MONTH_HOURS),
        },
    ]
}

fn fan_out(workload: &Workload, prices: &Prices) -> [Line; 5] {
    let (kinesis, committed) = (&prices.kinesis, workload.committed());
    let growth = 1.0 + ENVELOPE_BYTES / workload.record_bytes;
    // Each batch is an aggregate of its own.
    let aggregates = committed.requests_per_second() * committed.request_batches();
    let units = (committed.request_bytes * growth / committed.request_batches() / PUT_UNIT_BYTES).ceil();
    let shards = (workload.bytes_per_second * growth / MIB).max(aggregates / 1000.0).max(1.0).ceil();
    let subscriptions = shards * f64::from(workload.consumers);
    let bridge_gb_seconds = bridge_share(&committed) * MONTH_SECONDS * FETCH_GB;
    [
        Line::new("Lambda time, bridge", bridge_gb_seconds, "GB-s", prices.lambda.gb_second),
        Line::new("Kinesis shards", shards, "shards", kinesis.shard_hour * MONTH_HOURS),
        Line::millions("Kinesis PUT units", aggregates * units * MONTH_SECONDS, kinesis.million_put_units),
        Line::new("Kinesis subscriptions", subscriptions, "shards", kinesis.consumer_shard_hour * MONTH_HOURS),
        Line::new("Kinesis data out", workload.gb_out() * growth, "GB", kinesis.consumer_gb),
    ]
}
