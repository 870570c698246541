use std::sync::Arc;

use anyhow::Result;
use wadi_client::{ApiKey, Client, NewKey, NewToken};
use wadi_core::Options;
use wadi_core::env::NoMetrics;
use wadi_host::{Host, Store};
use wadi_http::access::{KeyStore, REVOCATION_MS};

use crate::connection::Connection;
use crate::parse;
use crate::terminal::{print_json, print_table, safe, span, time};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Work on this DynamoDB table with your AWS credentials, as --stack does when there is no key
    #[arg(long, global = true)]
    table: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key and print it. It is shown only this once
    Create {
        name: String,
        /// ACTION:PATTERN, such as produce:orders-*; commas separate several. The actions are produce, consume, group and admin
        #[arg(long, required = true, value_delimiter = ',', value_name = "GRANT")]
        allow: Vec<String>,
        /// When the key stops working: a duration such as 90d, or a date
        #[arg(long, value_parser = expiry, value_name = "WHEN")]
        expires: Option<i64>,
    },
    /// List the keys, without their secrets
    List,
    /// Stop a key from working
    Revoke { name: String },
    /// Make a token of the key in use, which may go in a URL, and print it
    Token {
        /// produce:TOPIC, for that topic's ingest route, or consume:TOPIC, for its server-sent events
        grant: String,
        /// When the token stops working: a duration such as 90d, or a date
        #[arg(long, value_parser = expiry, value_name = "WHEN")]
        expires: i64,
    },
}

fn expiry(text: &str) -> Result<i64, &'static str> {
    let from_now = parse::duration(text).ok().map(|duration| parse::now_ms() + duration.as_millis() as i64);
    from_now.or_else(|| parse::calendar_time(text)).ok_or("give a duration such as 90d, or a date such as 2027-01-31")
}

enum Keys {
    Admin(Client),
    /// The only way to a stack's first key, and the way back in when the last is lost.
    Table(KeyStore),
}

impl Keys {
    async fn find(table: Option<&String>, connection: &Connection) -> Result<Self> {
        let stack = connection.stack().await?;
        let locked_out = stack.filter(|stack| stack.uses_keys && connection.api_key().is_none());
        let Some(table) = table.or(locked_out.map(|stack| &stack.table)) else {
            return Ok(Self::Admin(connection.client().await?));
        };
        let aws = connection.aws().await;
        // Keys never touch the object store, so it needs no bucket.
        let (objects, table) = (Store::Aws(aws, ""), Store::Aws(aws, table));
        let log = Host { objects, table, express: Vec::new(), metrics: Arc::new(NoMetrics) }.open(Options::default())?;
        Ok(Self::Table(KeyStore::new(log.env().clone())))
    }
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let keys = Keys::find(args.table.as_ref(), connection).await?;
    match args.action {
        Action::Create { name, allow, expires } => {
            let mut wanted = NewKey::new(name, allow);
            wanted.expires_ms = expires;
            let made = match &keys {
                Keys::Admin(client) => client.create_key(&wanted).await?,
                Keys::Table(store) => store.create(&wanted).await?,
            };
            if connection.stack().await?.is_some_and(|stack| !stack.uses_keys) {
                note!("note: the stack is behind IAM, and takes keys only once its AccessMode is `keys`");
            } else if matches!(keys, Keys::Admin(_)) && connection.api_key().is_none() {
                note!(
                    "note: this deployment checks no keys; `wadi dev` does with --admin-key, and a stack with AccessMode=keys"
                );
            }
            if args.json { print_json(&made) } else { outln!("{}", safe(made.key.unwrap_or_default())) }
        }
        Action::List => {
            let listed = match keys {
                Keys::Admin(client) => client.list_keys().await?,
                Keys::Table(store) => store.list().await?,
            };
            if args.json {
                return print_json(&serde_json::json!({ "keys": listed }));
            }
            let row = |key: ApiKey| {
                [key.name, time(key.created_ms), key.expires_ms.map_or("never".into(), time), key.allow.join(" ")]
            };
            print_table(["NAME", "CREATED", "EXPIRES", "ALLOW"], listed.into_iter().map(row))
        }
        Action::Token { grant, expires } => {
            let made = connection.client().await?.create_token(&NewToken::new(grant, expires)).await?;
            if args.json { print_json(&made) } else { outln!("{}", safe(made.token)) }
        }
        Action::Revoke { name } => {
            match keys {
                Keys::Admin(client) => client.revoke_key(&name).await?,
                Keys::Table(store) => store.revoke(&name).await?,
            }
            note!("Revoked {name}. It stops working everywhere within {}.", span(REVOCATION_MS));
            Ok(())
        }
    }
}
