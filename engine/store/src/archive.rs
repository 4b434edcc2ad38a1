//! Rows on their way to another log, byte for byte.

use kiroku_schemas::{Digest, StreamId, Version};

use crate::sql::sql;
use crate::writer::Write;
use crate::{Head, Record, Store, StoreError};

impl Store {
    pub async fn heads(&self) -> Result<Vec<(StreamId, Head)>, StoreError> {
        let select = sql!("SELECT stream, version, hash FROM streams ORDER BY stream");
        let rows = self.database.fetch(&select).await?.into_iter().map(|mut row| {
            let (stream, version) = (StreamId(row.text()), row.integer().try_into().unwrap_or(0));
            let hash = Digest(row.bytes().try_into().unwrap_or_default());
            (stream, Head { version: Version(version), hash })
        });
        Ok(rows.collect())
    }

    /// Puts a stream into a log that lacks it, unchecked: reading it is what checks it.
    pub async fn restore(
        &self,
        stream: &StreamId,
        head: Head,
        rows: Vec<Record>,
    ) -> Result<(), StoreError> {
        let insert = sql!(
            "INSERT INTO streams (stream, version, hash, epoch) VALUES ($1, $2, $3, 0)",
            stream,
            head.version,
            head.hash
        );
        let events = rows.into_iter().map(Record::into_values).collect();
        self.writer
            .write(Write { statements: vec![insert], events, ..Write::default() })
            .await
            .map(drop)
    }
}

pub(crate) mod text {
    use serde::{Deserialize as _, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&String::from_utf8_lossy(bytes))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        String::deserialize(from).map(String::into_bytes)
    }
}

pub(crate) mod digest {
    use kiroku_schemas::Digest;
    use serde::{Deserialize as _, Deserializer, Serialize as _, Serializer};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        Digest(bytes.try_into().unwrap_or_default()).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        Digest::deserialize(from).map(|digest| digest.0.to_vec())
    }
}

pub(crate) mod optional_bytes {
    use base64::prelude::{BASE64_STANDARD, Engine as _};
    use serde::{Deserialize as _, Deserializer, Serialize as _, Serializer};

    pub(crate) fn serialize<S: Serializer>(
        bytes: &Option<Vec<u8>>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        bytes.as_ref().map(|it| BASE64_STANDARD.encode(it)).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Vec<u8>>, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        text.map(|it| BASE64_STANDARD.decode(it)).transpose().map_err(serde::de::Error::custom)
    }
}
