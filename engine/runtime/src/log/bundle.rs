//! Signed exports: a run with all that it rests on, or only the heads of the whole log.
//!
//! A bundle is read by putting its rows into a scratch log, so it meets the very checks that a log does.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use kiroku_config::Config;
use kiroku_schemas::api::{Damage, Verification};
use kiroku_schemas::envelope::Content;
use kiroku_schemas::{Digest, RunId, StreamId, Version};
use kiroku_store::{Head, Location, Record};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::verify::shared_text_of;
use crate::seal::{Manifest, SignedHead, unseal};
use crate::{Error, Log, PublicKey, SigningKey};

const MAX_BYTES: usize = 1 << 30;
const MAX_INFLATED_BYTES: usize = MAX_BYTES.saturating_mul(4);

/// One after the seal.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Event(Box<Record>),
    Shared(String),
    /// A piece of a snapshot, in Base64.
    Blob(String),
}

/// A bundle that has been read.
pub struct Bundle {
    pub log: Log,
    pub run: RunId,
    pub verification: Verification,
    _scratch: TempDir,
}

fn damage(stream: &StreamId, version: Version, reason: impl Into<String>) -> Damage {
    Damage { stream: stream.clone(), version, reason: reason.into() }
}

fn untrusted(file: impl std::fmt::Display, why: &str) -> Error {
    Error::Conflict(format!("{file} cannot be trusted: {why}"))
}

/// A signed file's seal, and what follows it. A mark at the start and CRLF change nothing.
pub fn read_seal(path: &Path) -> Result<(String, String), Error> {
    let bytes = kiroku_config::read_past(path, MAX_BYTES)
        .map_err(|why| Error::Invalid(format!("cannot read {}: {why}", path.display())))?;
    if bytes.len() > MAX_BYTES {
        return Err(untrusted(path.display(), "it is over the limit of 1 GiB"));
    }
    let text = kiroku_schemas::text::decode_exactly(&bytes)
        .map_err(|_| untrusted(path.display(), "it is not text"))?;
    let mut lines = text.lines().filter(|line| !line.is_empty());
    Ok((lines.next().unwrap_or_default().to_owned(), lines.flat_map(|line| [line, "\n"]).collect()))
}

fn signed(report: Verification, manifest: &Manifest, signer: PublicKey) -> Verification {
    Verification {
        ok: report.damage.is_empty(),
        signer: Some(signer.to_string()),
        signed_at: Some(manifest.signed_at),
        ..report
    }
}

impl Log {
    /// Refuses to sign a log that is damaged.
    pub async fn signed_heads(&self) -> Result<String, Error> {
        // Read first, so that all that is signed has been verified.
        let heads = self.store.heads().await?;
        if let Some(damage) = self.verify(None).await?.damage.first() {
            return Err(unsound(damage));
        }
        SigningKey::of(&self.home)?.seal(heads, None)
    }

    /// Also holds the log against heads that were signed earlier, or against a bundle's.
    pub async fn verify_against(
        &self,
        only: Option<RunId>,
        (file, seal): (&str, &str),
        key: Option<PublicKey>,
    ) -> Result<Verification, Error> {
        let (manifest, signer) = unseal(seal, key).map_err(|why| untrusted(file, &why))?;
        let mut report = self.verify(only).await?;
        let is_wanted = |it: &&SignedHead| only.is_none_or(|run| it.stream == run.into());
        let heads: BTreeMap<_, _> = self.store.heads().await?.into_iter().collect();
        let deleted = self.deleted_streams().await?;
        for SignedHead { stream, version, hash } in manifest.heads.iter().filter(is_wanted) {
            let found = self.store.read_checked(stream, *version).await?.map(|it| it.hash);
            let (version, reason) = match heads.get(stream).map(|head| head.version) {
                _ if found == Some(*hash)
                    || report.damage.iter().any(|it| it.stream == *stream) =>
                {
                    continue;
                }
                _ if deleted.contains(stream)
                    || self.store.gaps(stream).await?.iter().any(|it| it.has(*version)) =>
                {
                    continue;
                }
                None => (Version(1), "the stream was signed, and is gone"),
                Some(last) if last < *version => (last.next(), "the event was signed, and is gone"),
                Some(_) => {
                    (*version, "this event, or one before it, is not the one that was signed")
                }
            };
            report.damage.push(damage(stream, version, reason));
        }
        Ok(signed(report, &manifest, signer))
    }

    /// The run, those below it, and as much of its ancestors as it shares.
    pub async fn bundle(&self, run: RunId, with_files: bool) -> Result<String, Error> {
        let ancestors = self.ancestors(&self.unfolded(run).await?.1).await?;
        let shared = ancestors.into_iter().map(|(it, events)| (it.id, events.len()));
        let family = self.family(run).await?;
        let whole = family.iter().map(|it| (*it, usize::MAX));
        let (mut heads, mut texts, mut body) = (vec![], BTreeSet::new(), String::new());
        let mut add = |line: Line| {
            body.extend([&serde_json::to_string(&line)?, "\n"]);
            let too_large = || {
                Error::Conflict("the bundle would be over its limit of 1 GiB; export the run's children one by one, or without files".to_owned())
            };
            (body.len() < MAX_BYTES).then_some(()).ok_or_else(too_large)
        };
        for (id, length) in shared.chain(whole) {
            let (mut stream, mut rows) = self.store.read_with_rows(&id.into()).await?;
            if let Some(damage) =
                self.verify(Some(id)).await?.damage.iter().chain(&stream.damage).next()
            {
                return Err(unsound(damage));
            }
            // Erased content needs the event that accounts for it, which is the last.
            if stream.events.iter().all(|it| it.payload.content != Content::Erased) {
                stream.events.truncate(length);
                rows.truncate(length);
            }
            heads.extend(
                stream
                    .events
                    .last()
                    .map(|it| (id.into(), Head { version: it.version, hash: it.hash })),
            );
            texts.extend(stream.events.iter().filter_map(|it| shared_text_of(&it.payload)));
            rows.into_iter().try_for_each(|row| add(Line::Event(row.into())))?;
        }
        for digest in texts {
            add(Line::Shared(self.store.shared(digest).await?.as_ref().to_owned()))?;
        }
        for digests in if with_files { self.blobs_of(run).await? } else { vec![] }.chunks(64) {
            let blobs: BTreeMap<_, _> =
                self.store.blobs().await?.get(digests).await?.into_iter().collect();
            if blobs.len() < digests.len() {
                return Err(kiroku_files::Error::Expired.into());
            }
            blobs.values().try_for_each(|bytes| add(Line::Blob(BASE64_STANDARD.encode(bytes))))?;
        }
        Ok(SigningKey::of(&self.home)?.seal(heads, Some((run, Digest::of(body.as_bytes()))))?
            + &body)
    }

    /// All that the snapshots of the run and of those below it are made of.
    async fn blobs_of(&self, run: RunId) -> Result<Vec<Digest>, Error> {
        let points = self.file_history(run, None).await?;
        self.with_trees(move |trees| {
            let (mut visited, mut blobs) = Default::default();
            let mut roots = points
                .iter()
                .flat_map(|it| it.changes.before.into_iter().chain(it.snapshot().root));
            roots.try_for_each(|root| trees.mark(root, &mut visited, &mut blobs))?;
            Ok(Vec::from_iter(BTreeSet::from_iter(blobs)))
        })
        .await
    }
}

fn unsound(Damage { stream, version, reason }: &Damage) -> Error {
    Error::Conflict(format!(
        "nothing was signed, since stream {stream} is damaged at version {version}: {reason}"
    ))
}

impl Bundle {
    /// It touches nothing of the home.
    pub async fn open(config: &Config, path: &Path, key: Option<PublicKey>) -> Result<Self, Error> {
        let (seal, body) = read_seal(path)?;
        let (manifest, signer) =
            unseal(&seal, key).map_err(|why| untrusted(path.display(), &why))?;
        let run = manifest.run.ok_or_else(|| {
            Error::Invalid(format!(
                "{0} has only heads; `kiroku verify --heads {0}` holds a log against them",
                path.display()
            ))
        })?;
        let scratch = tempfile::tempdir().map_err(Error::at(&std::env::temp_dir()))?;
        let log = Log::open_at(config, &Location::Sqlite(scratch.path().join("bundle.db"))).await?;

        let mut streams: BTreeMap<_, Vec<Record>> =
            manifest.heads.iter().map(|it| (it.stream.clone(), vec![])).collect();
        let (mut faults, mut texts, mut stray) = (vec![], vec![], None);
        let mut blobs = std::collections::HashMap::new();
        for (number, line) in (2..).zip(body.lines()) {
            match serde_json::from_str(line) {
                Ok(Line::Shared(text)) => texts.push(text),
                Ok(Line::Blob(text)) => {
                    blobs.extend(BASE64_STANDARD.decode(text).map(|it| (Digest::of(&it), it)));
                }
                Ok(Line::Event(row)) => match streams.get_mut(&row.stream) {
                    Some(rows) if usize::try_from(row.version) == Ok(rows.len() + 1) => {
                        rows.push(*row)
                    }
                    Some(rows) => {
                        let due = Version(rows.len().try_into().unwrap_or(u32::MAX)).next();
                        faults.push(damage(
                            &row.stream,
                            due,
                            format!("line {number} has event {} in its place", row.version),
                        ));
                    }
                    None => {
                        faults.push(damage(&row.stream, Version(1), "the stream was not signed"))
                    }
                },
                Err(_) => _ = stray.get_or_insert(number),
            }
        }
        if streams.values().flatten().map(Record::content_bytes).sum::<usize>() > MAX_INFLATED_BYTES
        {
            return Err(Error::Conflict(format!(
                "{} cannot be read: its content inflates to over 4 GiB",
                path.display()
            )));
        }
        log.store.share(&texts.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        if !blobs.is_empty() {
            log.store.blobs().await?.add("bundle", &blobs, None).await?;
        }
        for SignedHead { stream, version, hash } in &manifest.heads {
            if let Some(rows) = streams.remove(stream) {
                log.store.restore(stream, Head { version: *version, hash: *hash }, rows).await?;
            }
        }

        let mut report = log.verify(None).await?;
        report.damage.extend(faults);
        report
            .damage
            .sort_by(|one, other| (&one.stream, one.version).cmp(&(&other.stream, other.version)));
        report.damage.dedup_by(|later, first| later.stream == first.stream);
        if report.damage.is_empty() && manifest.body != Some(Digest::of(body.as_bytes())) {
            let reason = stray
                .map_or("the bundle's lines are not those that were signed".to_owned(), |number| {
                    format!("line {number} is not an event")
                });
            report.damage.push(damage(&run.into(), Version(1), reason));
        }
        Ok(Self { log, run, verification: signed(report, &manifest, signer), _scratch: scratch })
    }

    /// One of its runs, by the start or the end of its id; by default the one that was exported.
    pub async fn find(&self, name: Option<&str>) -> Result<RunId, Error> {
        let Some(name) = name.filter(|name| *name != "last") else { return Ok(self.run) };
        let runs =
            self.log.store.streams().await?.into_iter().filter_map(|it| it.0.parse::<RunId>().ok());
        let named: Vec<_> = runs
            .filter(|it| it.to_string().starts_with(name) || it.short().starts_with(name))
            .collect();
        match named[..] {
            [run] => Ok(run),
            [] => Err(Error::NotFound(format!("the bundle has no run `{name}`"))),
            _ => Err(Error::AmbiguousRun(name.to_owned())),
        }
    }
}

#[tokio::test]
async fn a_small_bundle_that_would_inflate_beyond_the_limit_is_refused_unread() {
    let folder = tempfile::tempdir().unwrap();
    let (config, path) = (crate::fuzz::config_in(folder.path()), folder.path().join("bundle"));
    // The header of a zstd frame that promises 64 MiB.
    let content = BASE64_STANDARD.encode([0x28, 0xb5, 0x2f, 0xfd, 0xa0, 0, 0, 0, 4]);
    let run = RunId(crate::clock::new_id());
    let row = |version| {
        let event = serde_json::json!({
            "stream": run, "version": version, "kind": "run.created", "schema": 1, "time": 0, "actor": "user",
            "cause_stream": null, "cause_version": null, "facts": "{}", "codec": 1, "content": content,
            "salt": content, "commitment": null, "hash": Digest::default(),
        });
        format!("{}\n", serde_json::json!({ "event": event }))
    };
    let body: String = (1..=65).map(row).collect();
    let key = SigningKey::of(&config.home).unwrap();
    let seal = key
        .seal(vec![(run.into(), Head::default())], Some((run, Digest::of(body.as_bytes()))))
        .unwrap();
    std::fs::write(&path, seal + &body).unwrap();
    let refusal = Bundle::open(&config, &path, None).await.err().unwrap();
    assert!(refusal.to_string().contains("inflates to over 4 GiB"), "{refusal}");
}
