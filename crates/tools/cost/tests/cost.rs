use wadi_cost::{Bill, PRICES, Prices, Tier, Workload, advice, alternatives, monthly};

const MIB: f64 = (1 << 20) as f64;

fn line(bill: &Bill, item: &str) -> f64 {
    bill.lines.iter().find(|line| line.item == item).unwrap_or_else(|| panic!("no {item} in {bill:?}")).dollars
}

#[test]
fn the_alternatives_match_sums_done_from_the_price_list() {
    // 25,664 GB a month, of which 5,906 are held.
    let workload = Workload { bytes_per_second: 10.0 * MIB, ..Workload::default() };
    let totals = alternatives(&workload, &Prices::default()).into_iter().map(|bill| (bill.service, bill.dollars));
    let expected = [
        ("MSK", 446.76 + 1771.88 + 342.19),
        ("MSK Serverless", 547.5 + 8.76 + 2566.41 + 1283.20 + 590.63),
        ("Kinesis on demand", 29.2 + 2053.13 + 1026.56 + 506.25),
        ("Kinesis provisioned", 109.5 + 146.0 + 15.08),
        ("Kafka on EC2", 178.70 + 1417.5 + 342.19 + 1026.56),
    ];
    for ((service, dollars), (name, sum)) in totals.zip(expected) {
        assert!(service == name && (dollars - sum).abs() < 0.05, "{service}: {dollars}, not {sum}");
    }
}

#[test]
fn a_file_replaces_only_its_own_prices_however_it_was_saved() {
    let workload = Workload { bytes_per_second: MIB, ..Workload::default() };
    let listed = monthly(&workload, &Prices::default());
    let text = "as_of = 2027-01-01\r\n[s3]\r\nmillion_puts = 10\r\n";
    let utf_16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), format!("\u{feff}{text}").as_bytes(), &utf_16] {
        let prices = Prices::with_changes(file).unwrap();
        let bill = monthly(&workload, &prices);
        assert_eq!(prices.as_of, "2027-01-01");
        assert_eq!(line(&bill, "S3 PUTs"), 2.0 * line(&listed, "S3 PUTs"));
        assert_eq!(line(&bill, "S3 GETs"), line(&listed, "S3 GETs"));
    }
    assert_eq!(monthly(&workload, &Prices::with_changes(PRICES.as_bytes()).unwrap()).dollars, listed.dollars);
}

#[test]
fn a_bad_price_is_refused_by_name() {
    for (file, why) in [
        ("[s3]\nmillion_put = 1", "s3.million_put is not one of"),
        ("[s4]\nx = 1", "s4 is not one of"),
        ("[s3]\ngb_month = -1", "s3.gb_month must be a number"),
        ("[s3]\ngb_month = nan", "s3.gb_month must be a number"),
        ("[s3]\ngb_month = '$1'", "s3.gb_month must be a number"),
        ("[sizing]\nbroker_mb_per_second = 0", "sizing.broker_mb_per_second must be a number"),
        ("s3 = 1", "s3 must be a section"),
        ("[s3]\n\ngb_month = 0,5", "line 3"),
    ] {
        let error = Prices::with_changes(file.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(why), "{error}");
    }
    assert_eq!(Prices::with_changes(b"region = 'Z\xfcrich'").unwrap_err().to_string(), "region is not valid UTF-8");
    assert_eq!(Prices::with_changes(b"region = 'here' # Z\xfcrich").unwrap().region, "here");
}

#[test]
fn it_says_where_wadi_loses() {
    let said = |workload: Workload| advice(&workload, &Prices::default()).join("\n");
    let tiny = said(Workload { bytes_per_second: 1e6, request_bytes: 1e3, ..Workload::default() });
    assert!(["loses here, to MSK", "Batched", "inline tier", "4 journals"].iter().all(|part| tiny.contains(part)));
    assert!(said(Workload { members: 8, ..Workload::default() }).contains("long poll"));
    assert!(said(Workload { bytes_per_second: 1e7, nat: true, ..Workload::default() }).contains("NAT"));
    let batched = Workload { bytes_per_second: 1e7, request_bytes: 4.0 * MIB, ..Workload::default() };
    assert_eq!(said(Workload { consumers: 4, ..batched.clone() }), "");
    assert_eq!(said(batched), "Wadi loses here, to Kinesis provisioned.");
}

#[test]
fn extreme_workloads_have_finite_bills() {
    for tier in [Tier::Standard, Tier::Express, Tier::Inline] {
        for (partitions, journals, members) in [(1, 1, 1000), (1000, 1, 1), (1000, 32, 1000), (32, 32, 1)] {
            for (bytes_per_second, request_bytes) in [(0.0, 1.0), (1.0, 4.0 * MIB), (9e18, 1.0), (9e18, 4.0 * MIB)] {
                let sized = Workload { bytes_per_second, request_bytes, ..Workload::default() };
                let workload = Workload { tier, partitions, journals, members, ..sized };
                let bill = monthly(&workload, &Prices::default());
                assert!(bill.dollars.is_finite() && line(&bill, "DynamoDB read units") > 0.0, "{workload:?}");
            }
        }
    }
}
