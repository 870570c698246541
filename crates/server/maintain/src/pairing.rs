//! Tying a bucket to its table. Maintenance deletes whatever its table does not name, so a wrong pair loses records.

use wadi_api::{Code, Error, Result};
use wadi_core::env::Env;
use wadi_core::store::{Condition, Item, Key, ObjectError, TableError, Update};

use crate::format::keys::MAINTAIN;
use crate::stores::Pages;

/// Holds one empty object, named by the table's id.
pub(crate) const PREFIX: &str = "table/";
const ID: &str = "id";
/// Set once a bucket holds the id.
const PAIRED: &str = "paired";

/// Pairs a new bucket with a new table, and fails if either belongs with another. Call it before using them.
pub async fn confirm_pairing(env: &Env) -> Result<()> {
    let key = Key::new(MAINTAIN, "bucket");
    let new = Item::default().with(ID, &*format!("{:032x}", u128::from_be_bytes(env.random_bytes())));
    let item = match env.get_item(&key).await? {
        Some(item) => item,
        None => match env.retry(|| env.table.put(&key, new.clone(), Condition::Absent)).await {
            Err(TableError::ConditionFailed(Some(item))) => item,
            written => written.map(|()| new)?,
        },
    };
    let marker = format!("{PREFIX}{}", item.text(ID).ok_or_else(|| Error::damaged(&key, "it has no id"))?);

    let mismatch = || {
        let detail =
            format!("this bucket and this table belong to different deployments; the table's mark is {marker}");
        Error::new(Code::Conflict, detail)
    };
    if item.number(PAIRED).is_some() {
        return match env.get_object(&*env.objects, &marker, None).await {
            Ok(_) => Ok(()),
            Err(ObjectError::NotFound) => Err(mismatch()),
            Err(error) => Err(error.about(&marker)),
        };
    }
    let mut pages = Pages::new(env, &*env.objects, PREFIX);
    while let Some(objects) = pages.next().await? {
        if objects.iter().any(|object| object.key != marker) {
            return Err(mismatch());
        }
    }
    env.put_object(&*env.objects, &marker, Default::default()).await.map_err(|error| error.about(&marker))?;
    env.retry(|| env.table.update(&key, Update::default().set(PAIRED, 1), Condition::Exists)).await?;
    Ok(())
}
