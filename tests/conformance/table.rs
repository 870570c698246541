//! What every table does.

use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use wadi_core::store::Condition::{Absent, All, Always, Any, AtMost, Below, Equals, Exists, Lacks};
use wadi_core::store::TableError::{Cancelled, ConditionFailed, Refused};
use wadi_core::store::{
    Action, Cancellation, Consistency, ITEM_BYTES_MAX, Item, Key, Query, StoreError, TableError, Update,
};

use crate::Items;

fn key(sk: impl ToString) -> Key {
    Key::new("p", sk.to_string())
}

fn numbered(number: i64) -> Item {
    Item::default().with("n", number)
}

fn filled(bytes: usize) -> Item {
    Item::default().with("b", Bytes::from(vec![7; bytes]))
}

async fn get(table: &Items, key: &Key) -> Option<Item> {
    table.get(key, Consistency::Strong).await.unwrap()
}

async fn pages(table: &Items, mut query: Query) -> Vec<Vec<String>> {
    let mut pages = Vec::new();
    loop {
        let page = table.query(&query).await.unwrap();
        assert!(page.items.len() <= query.limit.unwrap_or(usize::MAX));
        pages.push(page.items.into_iter().map(|(key, _)| key.sk).collect());
        query.after = page.next;
        if query.after.is_none() {
            return pages;
        }
    }
}

async fn scan(table: &Items) -> Vec<(Key, Item)> {
    let (mut items, mut after) = (Vec::new(), None);
    loop {
        let page = table.scan(after).await.unwrap();
        items.extend(page.items);
        after = page.next;
        if after.is_none() {
            items.sort_by(|one, other| one.0.cmp(&other.0));
            return items;
        }
    }
}

pub async fn values_come_back_as_stored(table: Items) {
    let item = Item::default()
        .with("least", i64::MIN)
        .with("most", i64::MAX)
        .with("round", 1_000_000_000_000_000_000)
        .with("zero", 0)
        .with("digits", "10.0")
        .with("empty", "")
        .with("text", "日本語 \"null\"\n\0")
        .with("bytes", Bytes::from_iter(0..=255))
        .with("no bytes", Bytes::new());
    assert_eq!(get(&table, &key("a")).await, None);
    for item in [item, numbered(1), Item::default()] {
        table.put(&key("a"), item.clone(), Always).await.unwrap();
        assert_eq!(get(&table, &key("a")).await, Some(item));
    }
    for _ in 0..2 {
        table.delete(&key("a"), Always).await.unwrap();
        assert_eq!(get(&table, &key("a")).await, None);
    }
    assert_eq!(table.get(&key("never"), Consistency::Eventual).await, Ok(None));
}

pub async fn names_and_keys_stay_text(table: Items) {
    for text in ["size", "a.b", "a[0]", "#n0", ":v0", "x = y OR z", "日本語", "'\"\\"] {
        let key = Key::new(text, text);
        let set = table.update(&key, Update::default().set(text, text), Lacks(text)).await;
        assert_eq!(set, Ok(Item::default().with(text, text)));
        assert_eq!(pages(&table, Query::all(text).from(text).to(text)).await.concat(), [text]);
        let removed = table.update(&key, Update::default().remove(text), Equals(text, text.into())).await;
        assert_eq!(removed, Ok(Item::default()));
    }
}

pub async fn every_write_judges_conditions_alike(table: Items) {
    let stored = numbered(5).with("t", "5").with("b", Bytes::from("5"));
    // Whether each holds of that item, and of none.
    let cases = [
        (Always, true, true),
        (Exists, true, false),
        (Absent, false, true),
        (Lacks("n"), false, true),
        (Lacks("other"), true, true),
        (Equals("n", 5.into()), true, false),
        (Equals("n", "5".into()), false, false),
        (Equals("t", "5".into()), true, false),
        (Equals("b", Bytes::from("5").into()), true, false),
        (Below("n", 5), false, false),
        (Below("n", 10), true, false),
        (Below("t", 10), false, false),
        (AtMost("n", 5), true, false),
        (AtMost("n", -5), false, false),
        (AtMost("other", 5), false, false),
        (All(vec![Exists, Always, Below("n", 6)]), true, false),
        (All(vec![Any(vec![Absent, Below("n", 6)]), Lacks("n")]), false, true),
        (Any(vec![Absent, All(vec![Exists, Below("n", 0)])]), false, true),
        (Any(vec![Below("n", 0), Always]), true, true),
        (All(vec![All(vec![Any(vec![Exists])])]), true, false),
    ];
    let key = key("judged");
    for (condition, of_stored, of_none) in cases {
        for (old, holds) in [(Some(stored.clone()), of_stored), (None, of_none)] {
            let reset = async || match &old {
                Some(item) => table.put(&key, item.clone(), Always).await.unwrap(),
                None => table.delete(&key, Always).await.unwrap(),
            };
            let verdict = |error| if holds { Ok(()) } else { Err(error) };
            reset().await;
            let checked = table.transact(vec![Action::Check(key.clone(), condition.clone())]).await;
            assert_eq!(checked, verdict(Cancelled(vec![Cancellation::ConditionFailed(old.clone())])), "{condition:?}");
            for write in ["put", "update", "delete"] {
                let outcome = match write {
                    "put" => table.put(&key, numbered(0), condition.clone()).await,
                    "update" => table.update(&key, Update::default().set("n", 0), condition.clone()).await.map(drop),
                    _ => table.delete(&key, condition.clone()).await,
                };
                assert_eq!(outcome, verdict(ConditionFailed(old.clone())), "{write} if {condition:?}");
                if holds {
                    reset().await;
                }
            }
            assert_eq!(get(&table, &key).await, old, "{condition:?}");
        }
    }
}

pub async fn updates_set_add_and_remove(table: Items) {
    let (key, update) = (key("head"), Update::default);
    let created = table.update(&key, update().increase("n", 5).set("t", "x").set("kept", 1), Always).await;
    assert_eq!(created, Ok(numbered(5).with("t", "x").with("kept", 1)));
    let large = i64::MAX - 1;
    let change = update().increase("n", -7).increase("large", large).set("u", "y").remove("t").remove("absent");
    table.update(&key, change, Exists).await.unwrap();
    let expected = numbered(-2).with("large", i64::MAX).with("u", "y").with("kept", 1);
    assert_eq!(table.update(&key, update().increase("large", 1), Exists).await, Ok(expected.clone()));
    let added_to_text = table.update(&key, update().increase("u", 1), Always).await;
    assert!(matches!(added_to_text, Err(Refused(_))), "{added_to_text:?}");
    assert_eq!(get(&table, &key).await, Some(expected));
}

pub async fn racing_adds_get_distinct_tickets(table: Items) {
    let head = key("head");
    table.put(&head, numbered(0), Absent).await.unwrap();
    let outcomes = join_all((0..24).map(|_| table.update(&head, Update::default().increase("n", 1), Below("n", 20))));
    let (mut tickets, mut refusals) = (Vec::new(), Vec::new());
    for outcome in outcomes.await {
        match outcome {
            Ok(item) => tickets.push(item.number("n").unwrap()),
            Err(error) => refusals.push(error),
        }
    }
    tickets.sort();
    assert_eq!(tickets, (1..=20).collect::<Vec<_>>());
    assert_eq!(refusals, vec![ConditionFailed(Some(numbered(20))); 4]);
}

pub async fn one_racing_put_fills_a_slot(table: Items) {
    for slot in (0..5).map(key) {
        let outcomes = join_all((0..8).map(|writer| table.put(&slot, numbered(writer), Absent))).await;
        let winner = get(&table, &slot).await.unwrap();
        for (writer, outcome) in (0..).zip(outcomes) {
            let expected = if numbered(writer) == winner { Ok(()) } else { Err(ConditionFailed(Some(winner.clone()))) };
            assert_eq!(outcome, expected);
        }
    }
}

pub async fn queries_keep_to_their_range_and_order(table: Items) {
    // In the order of their UTF-8 bytes, which for the last two is not that of UTF-16.
    let sorted = ["10", "9", "B", "a", "a#1", "ab", "b", "é", "～", "🌊"];
    let neighbours = [Key::new("o", "a"), Key::new("p#", "a"), Key::new("pa", "b")];
    for key in sorted.into_iter().rev().map(key).chain(neighbours) {
        table.put(&key, numbered(1), Absent).await.unwrap();
    }
    let all = || Query::all("p");
    let cases = [
        (all(), &sorted[..]),
        (all().from("b"), &sorted[6..]),
        (all().to("a"), &sorted[..4]),
        (all().from("a").to("b"), &sorted[3..7]),
        (all().from("C").to("aa"), &sorted[3..5]),
        (all().from("a").to("a"), &sorted[3..4]),
        (all().from("c").to("d"), &[]),
        (all().from("b").to("a"), &[]),
        (Query::all("absent"), &[]),
    ];
    for (query, expected) in cases {
        for limit in [None, Some(1), Some(2), Some(usize::MAX)] {
            let query = Query { limit, ..query.clone() };
            assert_eq!(pages(&table, query.clone()).await.concat(), expected, "{query:?}");
            let backwards: Vec<_> = expected.iter().rev().copied().collect();
            assert_eq!(pages(&table, query.clone().descending()).await.concat(), backwards, "{query:?}");
        }
    }
    let resumed = |query: Query, sk: &str| pages(&table, Query { after: Some(key(sk)), ..query });
    assert_eq!(resumed(all().to("b"), "aa").await.concat(), ["ab", "b"]);
    assert_eq!(resumed(all().from("ab").to("b"), "9").await.concat(), ["ab", "b"]);
    assert_eq!(resumed(all().to("b"), "é").await.concat(), [""; 0]);
}

pub async fn pages_stop_at_a_mebibyte(table: Items) {
    let written: Vec<_> = (0..9).map(|number| (key(number), filled(300_000))).collect();
    for (key, item) in &written {
        table.put(key, item.clone(), Absent).await.unwrap();
    }
    let pages = pages(&table, Query::all("p")).await;
    assert!(pages.iter().all(|page| page.len() <= 4), "{pages:?}");
    assert_eq!(pages.concat(), written.iter().map(|(key, _)| key.sk.clone()).collect::<Vec<_>>());
    assert!(scan(&table).await == written);
}

pub async fn transactions_apply_whole_or_not_at_all(table: Items) {
    for name in ["checked", "deleted", "updated"] {
        table.put(&key(name), numbered(1), Absent).await.unwrap();
    }
    let before = scan(&table).await;
    let actions = |number: i64| {
        vec![
            Action::Put(key("put"), numbered(9), Absent),
            Action::Update(key("updated"), Update::default().increase("n", 1), Equals("n", number.into())),
            Action::Delete(key("deleted"), Always),
            Action::Check(key("checked"), AtMost("n", number)),
        ]
    };
    let failed = || Cancellation::ConditionFailed(Some(numbered(1)));
    let reasons = vec![Cancellation::None, failed(), Cancellation::None, failed()];
    assert_eq!(table.transact(actions(0)).await, Err(Cancelled(reasons)));
    assert_eq!(scan(&table).await, before);

    table.transact(actions(1)).await.unwrap();
    let after = [(key("checked"), numbered(1)), (key("put"), numbered(9)), (key("updated"), numbered(2))];
    assert_eq!(scan(&table).await, after);

    table.transact((0..100).map(|n| Action::Put(key(n), numbered(n), Absent)).collect()).await.unwrap();
    assert_eq!(scan(&table).await.len(), 103);
}

pub async fn one_racing_transaction_wins(table: Items) {
    let race = async |writer: i64| {
        let actions = [key("slot"), key(writer)].map(|key| Action::Put(key, numbered(writer), Absent));
        for _ in 0..50 {
            match table.transact(actions.to_vec()).await {
                Err(error) if error.is_transient() => {
                    tokio::time::sleep(Duration::from_millis(20 * (writer as u64 + 1))).await;
                }
                outcome => return outcome.is_ok().then_some(writer),
            }
        }
        panic!("writer {writer} never got a verdict");
    };
    let winners: Vec<_> = join_all((0..8).map(race)).await.into_iter().flatten().collect();
    let [winner] = winners[..] else { panic!("the winners are {winners:?}") };
    assert_eq!(scan(&table).await, [(key(winner), numbered(winner)), (key("slot"), numbered(winner))]);
}

pub async fn requests_past_a_limit_are_refused(table: Items) {
    #[track_caller]
    fn refused<T>(outcome: Result<T, TableError>) {
        assert!(matches!(outcome, Err(Refused(_))), "{:?}", outcome.err());
    }
    let longest = Key::new("p".repeat(2048), "s".repeat(1024));
    let room = ITEM_BYTES_MAX - filled(0).size(&longest);
    table.put(&longest, filled(room), Absent).await.unwrap();

    refused(table.put(&longest, filled(room + 1), Always).await);
    refused(table.update(&longest, Update::default().set("more", "x".repeat(100).as_str()), Always).await);
    for key in [Key::new("", "s"), Key::new("p", ""), Key::new("p".repeat(2049), "s"), key("s".repeat(1025))] {
        refused(table.put(&key, numbered(1), Always).await);
        refused(table.get(&key, Consistency::Strong).await);
        refused(table.delete(&key, Always).await);
    }
    refused(table.put(&key("a"), Item::default().with("pk", "other"), Always).await);
    refused(table.update(&key("a"), Update::default(), Always).await);
    refused(table.update(&key("a"), Update::default().set("n", 1).remove("n"), Always).await);
    refused(table.query(&Query::all("p").limit(0)).await);
    let puts = |count, bytes| (0..count).map(|n| Action::Put(key(n), filled(bytes), Always)).collect();
    refused(table.transact(puts(0, 1)).await);
    refused(table.transact(puts(101, 1)).await);
    refused(table.transact(puts(11, 400_000)).await);
    refused(table.transact(vec![Action::Put(key("a"), numbered(1), Always), Action::Check(key("a"), Absent)]).await);
    assert!(scan(&table).await == [(longest, filled(room))]);
}
