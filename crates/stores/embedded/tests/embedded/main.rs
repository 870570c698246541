//! What only the embedded stores do. The conformance suite covers the rest.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use bytes::Bytes;
use futures::future::join_all;
use tempfile::tempdir;
use wadi_core::store::Condition::{Absent, Always};
use wadi_core::store::{Action, Consistency, EXPIRES, Item, Key, ObjectError, ObjectStore, Table, Update};
use wadi_embedded::{FileStore, OpenError, RedbTable};

/// A child process briefly shares its parent's locks, so no test reopens a directory while one is being started.
static STARTING: tokio::sync::RwLock<()> = tokio::sync::RwLock::const_new(());

fn open(dir: impl AsRef<Path>) -> Result<(FileStore, RedbTable), OpenError> {
    Ok((FileStore::open(&dir)?, RedbTable::open(&dir)?))
}

async fn get(table: &RedbTable, sk: &str) -> Option<Item> {
    table.get(&Key::new("p", sk), Consistency::Strong).await.unwrap()
}

fn names(dir: impl AsRef<Path>) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(dir).unwrap().map(|file| file.unwrap().file_name()).collect();
    names.sort();
    names.into_iter().map(|name| name.into_string().unwrap()).collect()
}

fn refusal(dir: impl AsRef<Path>) -> String {
    open(dir).err().expect("the directory is refused").to_string()
}

fn fixture_item() -> Item {
    Item::default().with("n", -7).with("t", "日本語").with("b", Bytes::from_static(b"\0\xff")).with(EXPIRES, 1 << 40)
}

fn copy_fixture(dir: &Path) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1");
    fs::create_dir(dir.join("objects")).unwrap();
    for name in ["FORMAT", "objects/wal+%41b.1"] {
        fs::copy(fixture.join(name), dir.join(name)).unwrap();
    }
    let mut table = Vec::new();
    let packed = fs::File::open(fixture.join("table.redb.gz")).unwrap();
    flate2::read::GzDecoder::new(packed).read_to_end(&mut table).unwrap();
    fs::write(dir.join("table.redb"), table).unwrap();
}

#[tokio::test]
async fn a_directory_of_format_1_opens() {
    let dir = tempdir().unwrap();
    copy_fixture(dir.path());
    let (objects, table) = open(&dir).unwrap();
    assert_eq!(objects.list("wal/", None).await.unwrap().objects[0].key, "wal/Ab.1");
    assert_eq!(objects.get("wal/Ab.1", None).await, Ok("hello".into()));
    assert_eq!(get(&table, "s").await, Some(fixture_item()));
}

#[test]
fn a_damaged_table_is_refused() {
    let dir = tempdir().unwrap();
    copy_fixture(dir.path());
    let path = dir.path().join("table.redb");
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.windows(9).position(|bytes| bytes == "日本語".as_bytes()).unwrap()] ^= 1;
    let _starting = STARTING.blocking_read();
    for damaged in [&flipped[..], &whole[..whole.len() / 2], b"not a database", b""] {
        fs::write(&path, damaged).unwrap();
        let refusal = refusal(&dir);
        assert!(refusal.contains("table.redb"), "{refusal}");
    }
}

#[test]
fn a_later_format_is_refused_and_left_alone() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("FORMAT"), "wadi-embedded 2\n").unwrap();
    assert!(refusal(&dir).contains("has format \"wadi-embedded 2\""));
    assert_eq!(names(&dir), ["FORMAT"]);
}

#[test]
fn someone_elses_files_are_refused_and_left_alone() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("objects"), "mine").unwrap();
    assert!(refusal(&dir).contains("is not Wadi's"));
    assert!(refusal(dir.path().join("objects")).contains("not a directory"));
    assert_eq!(names(&dir), ["objects"]);
}

#[test]
fn each_store_opens_alone_and_only_once() {
    let parent = tempdir().unwrap();
    let dir = parent.path().join("made/on demand");
    let _table = RedbTable::open(&dir).unwrap();
    assert!(!dir.join("objects").exists());
    let _objects = FileStore::open(&dir).unwrap();
    assert!(matches!(RedbTable::open(&dir), Err(OpenError::InUse(_))));
    assert!(matches!(FileStore::open(&dir), Err(OpenError::InUse(_))));
}

#[tokio::test]
async fn no_key_leaves_the_directory() {
    let parent = tempdir().unwrap();
    let dir = parent.path().join("data");
    let store = FileStore::open(&dir).unwrap();
    let before = names(&dir);
    let absolute = parent.path().join("outside").display().to_string();
    let keys = ["..", ".", "../FORMAT", "../../outside", &absolute, "..\\x", "a", "a/", "a//b", "nul\0"];
    for key in keys {
        assert_eq!(store.get(key, None).await, Err(ObjectError::NotFound), "{key}");
        store.put(key, key.to_owned().into()).await.unwrap();
        assert_eq!(store.get(key, None).await, Ok(key.to_owned().into()));
    }
    assert_eq!(names(dir.join("objects")).len(), keys.len());
    store.delete(&keys.map(String::from)).await.unwrap();
    assert_eq!((names(&parent), names(&dir)), (vec!["data".into()], before));
    for key in [String::new(), "k".repeat(256)] {
        assert!(store.put(&key, Bytes::new()).await.unwrap_err().to_string().contains("1 to 255 bytes"));
    }
}

#[tokio::test]
async fn reopening_clears_drafts_and_ignores_strays() {
    let (dir, _starting) = (tempdir().unwrap(), STARTING.read().await);
    FileStore::open(&dir).unwrap().put("wal/É 1", "x".into()).await.unwrap();
    fs::write(dir.path().join("objects.tmp/3.draft"), "half").unwrap();
    fs::write(dir.path().join("objects/.DS_Store"), "").unwrap();
    let listed = FileStore::open(&dir).unwrap().list("", None).await.unwrap().objects;
    assert_eq!(listed.iter().map(|object| &object.key).collect::<Vec<_>>(), ["wal/É 1"]);
    assert_eq!(names(dir.path().join("objects.tmp")), [""; 0]);
}

#[tokio::test]
async fn only_expired_items_are_swept() {
    let (dir, _starting) = (tempdir().unwrap(), STARTING.read().await);
    let table = RedbTable::open(&dir).unwrap();
    for sk in ["expired", "renewed", "kept for good"] {
        table.put(&Key::new("p", sk), Item::default().with(EXPIRES, 1000), Absent).await.unwrap();
    }
    table.update(&Key::new("p", "renewed"), Update::default().set(EXPIRES, 1 << 40), Always).await.unwrap();
    table.update(&Key::new("p", "kept for good"), Update::default().remove(EXPIRES), Always).await.unwrap();
    drop(table);

    let table = RedbTable::open(&dir).unwrap();
    // The first sweep comes before the first write.
    table.delete(&Key::new("p", "expired"), Absent).await.unwrap();
    let left = table.scan(None).await.unwrap().items;
    assert_eq!(left.iter().map(|(key, _)| &key.sk).collect::<Vec<_>>(), ["kept for good", "renewed"]);
}

const CHILD_DIR: &str = "WADI_TEST_CHILD_DIR";

/// Writes from several tasks at once, and prints each number once it is acknowledged.
async fn write_until_killed(dir: &str) {
    let (objects, table) = open(dir).unwrap();
    let write = async |writer: i64| {
        for number in (writer..100_000).step_by(4) {
            objects.put(&format!("wal/{number}"), vec![number as u8; 10_000].into()).await.unwrap();
            let count = Action::Update(Key::new("head", "s"), Update::default().increase("n", 1), Always);
            let entry = Action::Put(Key::new("p", number.to_string()), Item::default(), Absent);
            table.transact(vec![count, entry]).await.unwrap();
            println!("\nacknowledged {number}");
        }
    };
    join_all((0..4).map(write)).await;
}

#[tokio::test]
async fn a_killed_process_frees_the_directory_and_loses_nothing() {
    if let Ok(dir) = std::env::var(CHILD_DIR) {
        return write_until_killed(&dir).await;
    }
    let dir = tempdir().unwrap();
    let starting = STARTING.write().await;
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "a_killed_process_frees_the_directory_and_loses_nothing", "--nocapture"])
        .env(CHILD_DIR, dir.path())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut numbers = lines.filter_map(|line| line.unwrap().strip_prefix("acknowledged ")?.parse::<i64>().ok());
    let mut acknowledged: Vec<_> = numbers.by_ref().take(40).collect();
    drop(starting);
    let rival = open(&dir).err().map(|error| error.to_string());
    child.kill().unwrap();
    child.wait().unwrap();
    acknowledged.extend(numbers);
    assert!(rival.unwrap().contains("is in use by another process"));

    let (objects, table) = open(&dir).unwrap();
    assert!(acknowledged.len() >= 40);
    for number in acknowledged {
        assert!(get(&table, &number.to_string()).await.is_some(), "{number}");
        assert!(objects.get(&format!("wal/{number}"), None).await.unwrap() == vec![number as u8; 10_000]);
    }
    let items = table.scan(None).await.unwrap().items;
    assert_eq!(items[0].1.number("n"), Some(items.len() as i64 - 1), "a transaction was torn");
}
