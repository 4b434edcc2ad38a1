//! The installation's Ed25519 key, and the signed list of chain heads that leaves it.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair as _, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use kiroku_config::{Home, read_text};
use kiroku_schemas::{Digest, RunId, StreamId, Timestamp, Version};
use kiroku_store::Head;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Error, clock};

const FORMAT: u32 = 1;
/// So that a signature of this key's can stand for nothing else.
const PURPOSE: &str = "kiroku seal 1\n";
const PREFIX: &str = "ed25519:";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey(Digest);

pub struct SigningKey(Ed25519KeyPair);

/// What is signed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    pub(crate) signed_at: Timestamp,
    /// Of a bundle: its run, and the digest of all further lines.
    pub(crate) run: Option<RunId>,
    pub(crate) body: Option<Digest>,
    pub(crate) heads: Vec<SignedHead>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SignedHead {
    pub(crate) stream: StreamId,
    pub(crate) version: Version,
    pub(crate) hash: Digest,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Seal {
    /// Signed as it is written.
    kiroku: Box<RawValue>,
    key: String,
    signature: String,
}

fn from_hex(text: &str) -> Option<Digest> {
    serde_json::from_value(text.trim().into()).ok()
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", self.0)
    }
}

impl FromStr for PublicKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let key = from_hex(text.trim().trim_start_matches(PREFIX)).map(Self);
        key.ok_or_else(|| {
            format!("a key is `{PREFIX}` and 64 hexadecimal digits, as `kiroku key` prints it")
        })
    }
}

impl SigningKey {
    /// It is made at its first use.
    pub fn of(home: &Home) -> Result<Self, Error> {
        let path = home.signing_key();
        if !path.exists() {
            let mut seed = Digest::default();
            getrandom::fill(&mut seed.0).map_err(|error| Error::Bug(error.to_string()))?;
            home.create_once(&path, &seed.to_string())?;
        }
        let seed = read_text(&path)?.as_deref().and_then(from_hex);
        seed.and_then(|it| Ed25519KeyPair::from_seed_unchecked(&it.0).ok()).map(Self).ok_or_else(|| {
            Error::Invalid(format!(
                "{} is not a key; restore it from a backup, or move it away to have a new one made",
                path.display()
            ))
        })
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(Digest(self.0.public_key().as_ref().try_into().unwrap_or_default()))
    }

    /// One line of JSON.
    pub(crate) fn seal(
        &self,
        heads: Vec<(StreamId, Head)>,
        bundle: Option<(RunId, Digest)>,
    ) -> Result<String, Error> {
        let heads = heads.into_iter().map(|(stream, Head { version, hash })| SignedHead {
            stream,
            version,
            hash,
        });
        let (run, body) = bundle.unzip();
        let manifest =
            Manifest { format: FORMAT, signed_at: clock::now(), run, body, heads: heads.collect() };
        let kiroku = serde_json::value::to_raw_value(&manifest)?;
        let signature =
            BASE64_STANDARD.encode(self.0.sign(format!("{PURPOSE}{kiroku}").as_bytes()));
        Ok(serde_json::to_string(&Seal { kiroku, key: self.public().to_string(), signature })?
            + "\n")
    }
}

/// The manifest and its signer, or else why the line cannot be believed.
pub(crate) fn unseal(
    line: &str,
    demanded: Option<PublicKey>,
) -> Result<(Manifest, PublicKey), String> {
    let Seal { kiroku, key, signature } = serde_json::from_str(line).map_err(
        |_| "its first line is not a seal; `kiroku export` and `kiroku heads` write such files",
    )?;
    let is_genuine = |signer: &PublicKey| {
        let signature = BASE64_STANDARD.decode(&signature).unwrap_or_default();
        let signed = format!("{PURPOSE}{kiroku}");
        signer.to_string() == key
            && UnparsedPublicKey::new(&ED25519, signer.0.0)
                .verify(signed.as_bytes(), &signature)
                .is_ok()
    };
    let signer =
        key.parse().ok().filter(is_genuine).ok_or("its signature does not match what it says")?;
    if let Some(demanded) = demanded.filter(|it| *it != signer) {
        return Err(format!("it is signed by {signer}, and not by {demanded}"));
    }
    let manifest =
        serde_json::from_str::<Manifest>(kiroku.get()).ok().filter(|it| it.format <= FORMAT);
    Ok((manifest.ok_or("a newer release has written it; upgrade Kiroku")?, signer))
}
