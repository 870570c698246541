//! Where Wadi loses on a workload, and what would change that.

use crate::usage::INLINE_BYTES_MAX;
use crate::{MIB, Prices, Tier, Workload, alternatives, monthly};

/// What one journal is planned to order.
const JOURNAL_COMMITS_PER_SECOND: f64 = 250.0;
/// A change that saves less of the bill than this is not worth a line.
const SAVING_MIN: f64 = 0.2;

/// Sentences for whoever reads the bill.
pub fn advice(workload: &Workload, prices: &Prices) -> Vec<String> {
    let (dollars, requests) = (monthly(workload, prices).dollars, workload.requests_per_second());
    let if_much_less =
        |changed: Workload| Some(monthly(&changed, prices).dollars).filter(|less| *less < dollars * (1.0 - SAVING_MIN));
    let mut advice = Vec::new();

    let cheaper = alternatives(workload, prices).into_iter().filter(|bill| bill.dollars < dollars);
    let cheaper: Vec<&str> = cheaper.map(|bill| bill.service).collect();
    if !cheaper.is_empty() {
        advice.push(format!("Wadi loses here, to {}.", cheaper.join(", ")));
    }
    // No more than a second's records, since a client must wait to fill a request.
    let request_bytes = workload.bytes_per_second.min(4.0 * MIB);
    if request_bytes > workload.request_bytes
        && let Some(less) = if_much_less(Workload { request_bytes, ..workload.clone() })
    {
        let kib = request_bytes / 1024.0;
        advice.push(format!("Wadi pays by the request. Batched into requests of {kib:.0} KiB, this costs ${less:.2}."));
    }
    if let Some(less) = if_much_less(Workload { tier: Tier::Inline, ..workload.clone() }) {
        let tier = if workload.request_bytes <= INLINE_BYTES_MAX { "inline" } else { "standard" };
        advice.push(format!("On the {tier} tier this costs ${less:.2}."));
    }
    if workload.bytes_per_second < MIB * f64::from(workload.members)
        && let Some(less) = if_much_less(Workload { consumers: 0, ..workload.clone() })
    {
        let polls = dollars - less;
        advice.push(format!(
            "A long poll is billed while it waits, and consumers cost ${polls:.2} here. Fewer members, or reading on a \
             schedule, cost less."
        ));
    }
    if let Some(less) = if_much_less(Workload { nat: false, ..workload.clone() }) {
        advice.push(format!("A NAT gateway bills every byte. Without one this costs ${less:.2}."));
    }
    let journals = (requests / JOURNAL_COMMITS_PER_SECOND).ceil();
    if journals > f64::from(workload.journals) {
        advice.push(format!("{requests:.0} requests a second need about {journals:.0} journals, or larger requests."));
    }
    advice
}
