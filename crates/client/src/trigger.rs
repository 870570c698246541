//! Triggers: Wadi's own worker delivers a topic's records to a function, a webhook or an SQS queue.

use http::StatusCode;
use wadi_api::Result;
use wadi_api::queue::Redriven;
use wadi_api::trigger::{TriggerOptions, TriggerStatus};

use crate::Function::Groups;
use crate::{Call, Client};

/// A secret that the server makes is in one reply only, so a repeat would succeed without it.
fn write(call: Call, options: &TriggerOptions) -> Call {
    let may_make_secret = options.secret.is_none() && options.target.as_ref().is_some_and(|to| to.url.is_some());
    if may_make_secret { call.json(options) } else { call.json(options).idempotent() }
}

impl Client {
    /// Also says whether the trigger is new. One that exists with just these settings is left as it is.
    ///
    /// A new webhook that is given no secret gets one, which only this reply holds. Such a call is not repeated after
    /// a lost reply: set a secret with [`Self::alter_trigger`] then, or give your own from the start.
    pub async fn create_trigger(&self, trigger: &str, options: &TriggerOptions) -> Result<(TriggerStatus, bool)> {
        let reply = self.call(write(Call::put(Groups, &["triggers", trigger]), options)).await?;
        Ok((reply.json()?, reply.status == StatusCode::CREATED))
    }

    /// Changes the settings given, `paused` among them. A first webhook gets its secret as in [`Self::create_trigger`].
    pub async fn alter_trigger(&self, trigger: &str, options: &TriggerOptions) -> Result<TriggerStatus> {
        self.call_json(write(Call::patch(Groups, &["triggers", trigger]), options)).await
    }

    pub async fn describe_trigger(&self, trigger: &str) -> Result<TriggerStatus> {
        self.call_json(Call::get(Groups, &["triggers", trigger])).await
    }

    /// The triggers that the caller may see, by name.
    pub async fn list_triggers(&self) -> Result<Vec<TriggerStatus>> {
        self.list(Groups, "triggers").await
    }

    /// Leaves its dead-letter topic. Not repeated after a lost reply, since by then the name may be another's.
    pub async fn delete_trigger(&self, trigger: &str) -> Result<()> {
        self.call(Call::delete(Groups, &["triggers", trigger])).await.map(drop)
    }

    /// As [`Self::redrive_queue`], for a trigger.
    pub async fn redrive_trigger(&self, trigger: &str) -> Result<Redriven> {
        self.call_json(Call::post(Groups, &["triggers", trigger, "redrive"])).await
    }
}
