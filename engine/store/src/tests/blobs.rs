use std::collections::HashMap;

use kiroku_schemas::{Digest, Timestamp};

use super::Fixture;
use crate::NewRoots;

fn blobs(range: std::ops::Range<u32>) -> HashMap<Digest, Vec<u8>> {
    range
        .map(|it| it.to_string().repeat(it as usize * 5).into_bytes())
        .map(|it| (Digest::of(&it), it))
        .collect()
}

pub(super) async fn a_sweep_and_a_writer_never_miss_each_other(log: Fixture) {
    assert!(log.store.blobs_if_any().await.unwrap().is_none());
    let (store, first, second) = (log.store.blobs().await.unwrap(), blobs(0..150), blobs(150..153));
    let digests = |all: &HashMap<Digest, _>| all.keys().copied().collect::<Vec<_>>();
    let (root, name) = ([digests(&first)[0]], Digest::of(b"workspace"));
    let roots = |sweeps| Some(NewRoots { roots: &root, sweeps, cache: Some((name, vec![1])) });
    store.add("one", &first, None).await.unwrap().unwrap();
    assert_eq!(store.get(&digests(&first)).await.unwrap(), first);
    assert_eq!(store.settled_after(None, 1000).await.unwrap(), []);

    assert_eq!(store.add("one", &first, roots(0)).await.unwrap(), Some(0));
    assert_eq!(
        (store.settled_after(None, 1000).await.unwrap().len(), store.cache(name).await.unwrap()),
        (150, Some(vec![1]))
    );
    assert!(!store.delete(&root, 0).await.unwrap());
    assert_eq!(
        (store.roots_after(0).await.unwrap(), store.roots_after(1).await.unwrap()),
        (root.to_vec(), vec![])
    );

    store.release(&[("one".to_owned(), Timestamp(i64::MAX))]).await.unwrap();
    assert_eq!(store.cache(name).await.unwrap(), None);
    assert!(store.delete(&digests(&first), 1).await.unwrap());
    assert_eq!(store.add("two", &second, roots(0)).await.unwrap(), None);
    assert_eq!(
        store.missing(&[digests(&first), digests(&second)].concat()).await.unwrap().len(),
        153
    );
    store.finish_sweep().await.unwrap();
    store.scrub(true).await.unwrap();
    assert_eq!(store.totals().await.unwrap().bytes, 0);
}
