//! Staged uploads as they leave the server: signed, and bound to one caller's transaction.
//!
//! ```text
//! base64url( HMAC-SHA-256 (32 bytes) | expiry in ms (8 bytes, big-endian) | the sealed upload )
//! ```

use base64_simd::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use wadi_api::Result;
use wadi_core::format::{Stored, keys};
use wadi_core::produce::Staged;
use wadi_core::store::Versioned;

use super::{TransactionId, Transactions};

use crate::cas::CasRetry;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secret([u8; 32]);

impl Stored for Secret {}

pub struct Opened {
    pub signature: [u8; 32],
    pub expires_ms: i64,
    pub staged: Staged,
}

impl Secret {
    fn mac(&self, id: TransactionId, signed: &[u8]) -> Hmac<Sha256> {
        let mut mac = Hmac::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        for field in [id.principal.as_bytes(), id.id.as_bytes(), signed] {
            mac.update(&(field.len() as u64).to_be_bytes());
            mac.update(field);
        }
        mac
    }

    pub fn sign(&self, id: TransactionId, expires_ms: i64, staged: &Staged) -> String {
        let signed = [&expires_ms.to_be_bytes()[..], &staged.seal()].concat();
        URL_SAFE_NO_PAD.encode_to_string([&self.mac(id, &signed).finalize().into_bytes()[..], &signed].concat())
    }

    /// `None` unless this deployment signed it for this transaction.
    pub fn verify(&self, id: TransactionId, upload: &str) -> Result<Option<Opened>> {
        let bytes = URL_SAFE_NO_PAD.decode_to_vec(upload).unwrap_or_default();
        let split = || {
            let (signature, signed) = bytes.split_first_chunk::<32>()?;
            self.mac(id, signed).verify_slice(signature).ok()?;
            Some((*signature, signed.split_first_chunk::<8>()?))
        };
        let Some((signature, (expiry, sealed))) = split() else { return Ok(None) };
        let staged = Staged::open(sealed, "a staged upload")?;
        Ok(Some(Opened { signature, expires_ms: i64::from_be_bytes(*expiry), staged }))
    }
}

impl Transactions {
    /// The first instance that needs it makes it.
    pub(super) async fn secret(&self) -> Result<&Secret> {
        let env = self.log.env();
        let mut retry = CasRetry::new(env);
        loop {
            if let Some(secret) = self.secret.get() {
                return Ok(secret);
            }
            let mut stored = Versioned::<Secret>::read(env, keys::upload_secret()).await?;
            if stored.exists() || retry.write(vec![stored.replace(env, Secret(env.random_bytes()))]).await? {
                self.secret.get_or_init(|| stored.value);
            }
        }
    }
}
