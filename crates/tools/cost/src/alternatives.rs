//! The same workload elsewhere. Where there is doubt, the alternative has the benefit of it: perfect packing, no spare
//! capacity, consumers that read in their own zone, and nobody's time.

use crate::{Bill, DAY_SECONDS, Line, MIB, MONTH_HOURS, MONTH_SECONDS, Prices, Workload};

const ZONES: f64 = 3.0;
const REPLICAS: f64 = 3.0;
pub(crate) const PUT_UNIT_BYTES: f64 = 25.0 * 1024.0;
/// The one alternative that is no log: it keeps no order, and nothing can be read again.
pub(crate) const SQS_WITH_SNS: &str = "SQS with SNS";
pub(crate) const SQS_BATCH: f64 = 10.0;
pub(crate) const SQS_WAIT_SECONDS: f64 = 20.0;
const WEEK_SECONDS: f64 = 7.0 * DAY_SECONDS;

pub fn alternatives(workload: &Workload, prices: &Prices) -> Vec<Bill> {
    // Elsewhere a trigger is one more reader.
    let read = Workload { consumers: workload.consumers.saturating_add(workload.triggers), ..workload.clone() };
    let priced = |bill: fn(&Workload, &Prices) -> Bill| {
        let Bill { service, lines, .. } = bill(&read, prices);
        Bill::new(service, lines.into_iter().chain([crate::options::out_of_region(workload, prices)]))
    };
    [msk, msk_serverless, kinesis_on_demand, kinesis_provisioned, self_run, sqs_with_sns].map(priced).into()
}

/// A queue for each consumer, with SNS in front if there are several. A request counts as one aggregated message.
fn sqs_with_sns(workload: &Workload, prices: &Prices) -> Bill {
    let (messages, queues) = (workload.requests_per_second(), f64::from(workload.consumers.max(1)));
    let sends = messages * sqs_chunks(workload.request_bytes);
    let batches = messages / SQS_BATCH;
    let empty_receives = f64::from(workload.members) / SQS_WAIT_SECONDS;
    let receives = (batches * sqs_chunks(SQS_BATCH * workload.request_bytes)).max(empty_receives);
    let publishes = if queues > 1.0 { sends } else { 0.0 };
    let lines = [
        Line::millions("SNS publishes", publishes * MONTH_SECONDS, prices.sns.million_publishes),
        Line::millions(
            "SQS requests",
            queues * (sends + receives + batches) * MONTH_SECONDS,
            prices.sqs.million_requests,
        ),
    ];
    Bill::new(SQS_WITH_SNS, lines)
}

/// How many requests a payload is billed as.
pub(crate) fn sqs_chunks(bytes: f64) -> f64 {
    (bytes / (64.0 * 1024.0)).ceil()
}

/// One small broker for each zone if that is enough, else as many large ones as it takes.
fn brokers(workload: &Workload, prices: &Prices, small_hour: f64, large_hour: f64) -> Line {
    let zone_mb_per_second = workload.bytes_per_second * (1.0 + f64::from(workload.consumers)) / 1e6 / ZONES;
    if zone_mb_per_second <= prices.sizing.small_broker_mb_per_second {
        return Line::new("Small brokers", ZONES, "brokers", small_hour * MONTH_HOURS);
    }
    let count = ZONES * (zone_mb_per_second / prices.sizing.broker_mb_per_second).ceil();
    Line::new("Brokers", count, "brokers", large_hour * MONTH_HOURS)
}

/// Two leaders in three are in another zone than the producer.
fn producers_across_zones(workload: &Workload, prices: &Prices) -> Line {
    Line::new("Producers across zones", workload.gb_in() * (ZONES - 1.0) / ZONES, "GB", prices.network.cross_zone_gb)
}

fn msk(workload: &Workload, prices: &Prices) -> Bill {
    let lines = [
        brokers(workload, prices, prices.msk.small_broker_hour, prices.msk.broker_hour),
        Line::new("Disks", REPLICAS * workload.gb_held(), "GB", prices.msk.gb_month),
        producers_across_zones(workload, prices),
    ];
    Bill::new("MSK", lines)
}

fn self_run(workload: &Workload, prices: &Prices) -> Bill {
    let lines = [
        brokers(workload, prices, prices.ec2.small_broker_hour, prices.ec2.broker_hour),
        Line::new("Disks", REPLICAS * workload.gb_held(), "GB", prices.ec2.gb_month),
        producers_across_zones(workload, prices),
        Line::new("Replicas across zones", (REPLICAS - 1.0) * workload.gb_in(), "GB", prices.network.cross_zone_gb),
    ];
    Bill::new("Kafka on EC2", lines)
}

fn msk_serverless(workload: &Workload, prices: &Prices) -> Bill {
    let prices = &prices.msk_serverless;
    let lines = [
        Line::new("Cluster", MONTH_HOURS, "hours", prices.cluster_hour),
        Line::new("Partitions", workload.partitions.into(), "partitions", prices.partition_hour * MONTH_HOURS),
        Line::new("Data in", workload.gb_in(), "GB", prices.gb_in),
        Line::new("Data out", workload.gb_out(), "GB", prices.gb_out),
        Line::new("Storage", workload.gb_held(), "GB", prices.gb_month),
    ];
    Bill::new("MSK Serverless", lines)
}

fn kinesis_long_term(workload: &Workload, prices: &Prices) -> Line {
    Line::new(
        "Storage past a week",
        workload.gb_aged(WEEK_SECONDS, f64::INFINITY),
        "GB",
        prices.kinesis.long_term_gb_month,
    )
}

/// A request counts as one aggregated record.
fn kinesis_on_demand(workload: &Workload, prices: &Prices) -> Bill {
    let kinesis = &prices.kinesis;
    let rounding = (workload.request_bytes / 1024.0).ceil() * 1024.0 / workload.request_bytes;
    let lines = [
        Line::new("Stream", MONTH_HOURS, "hours", kinesis.stream_hour),
        Line::new("Data in", workload.gb_in() * rounding, "GB", kinesis.gb_in),
        Line::new("Data out", workload.gb_out(), "GB", kinesis.gb_out),
        Line::new("Storage past a day", workload.gb_aged(DAY_SECONDS, WEEK_SECONDS), "GB", kinesis.extended_gb_month),
        kinesis_long_term(workload, prices),
    ];
    Bill::new("Kinesis on demand", lines)
}

/// A shard takes 1 MiB or 1,000 records a second, and gives 2 MiB.
fn kinesis_provisioned(workload: &Workload, prices: &Prices) -> Bill {
    let (kinesis, requests) = (&prices.kinesis, workload.requests_per_second());
    let by_bytes = workload.bytes_per_second / MIB * (f64::from(workload.consumers) / 2.0).max(1.0);
    let shards = by_bytes.max(requests / 1000.0).max(1.0).ceil();
    let extended = if workload.retention_seconds > DAY_SECONDS { shards } else { 0.0 };
    let put_units = requests * MONTH_SECONDS * (workload.request_bytes / PUT_UNIT_BYTES).ceil();
    let lines = [
        Line::new("Shards", shards, "shards", kinesis.shard_hour * MONTH_HOURS),
        Line::new("Retention past a day", extended, "shards", kinesis.extended_shard_hour * MONTH_HOURS),
        Line::millions("PUT units", put_units, kinesis.million_put_units),
        kinesis_long_term(workload, prices),
    ];
    Bill::new("Kinesis provisioned", lines)
}
