//! Fetching an image that the engine lacks.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bollard::query_parameters::CreateImageOptions;
use futures::StreamExt as _;

use super::super::transport::Tell;
use super::engine::Engine;
use crate::ExecutorError;

const PROGRESS_PERIOD: Duration = Duration::from_secs(1);
const STALL_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) async fn ensure(
    engine: &Engine,
    image: &str,
    tell: Tell<'_>,
) -> Result<(), ExecutorError> {
    if engine.client.inspect_image(image).await.is_ok() {
        return Ok(());
    }
    tell(format!("pulling {image}"));
    // With no tag, the engine would pull them all.
    let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
    let options = CreateImageOptions {
        from_image: Some(image.to_owned()),
        tag: (!has_tag).then(|| "latest".to_owned()),
        ..CreateImageOptions::default()
    };
    let mut news = engine.client.create_image(Some(options), None, None);
    let (mut layers, mut told_at) = (HashMap::new(), None::<Instant>);
    let stalled = |_| ExecutorError::Unreachable(format!("the pull of {image} has stalled"));
    while let Some(info) =
        tokio::time::timeout(STALL_TIMEOUT, news.next()).await.map_err(stalled)?
    {
        let info = info.map_err(|error| match engine.fault(&format!("pull {image}"), &error) {
            ExecutorError::Setup(why) => ExecutorError::Setup(format!(
                "{why}; check the name, and fetch an image that needs a login with `docker pull`"
            )),
            other => other,
        })?;
        let bytes = info.progress_detail.and_then(|detail| detail.current.zip(detail.total));
        let (Some(layer), Some("Downloading"), Some(bytes)) =
            (info.id, info.status.as_deref(), bytes)
        else {
            continue;
        };
        layers.insert(layer, bytes);
        if told_at.is_none_or(|at| at.elapsed() >= PROGRESS_PERIOD) {
            told_at = Some(Instant::now());
            let megabytes = |part: fn(&(i64, i64)) -> i64| {
                layers.values().map(|it| part(it) as f64).sum::<f64>() / 1e6
            };
            tell(format!(
                "pulling {image}: {:.1} of {:.1} MB",
                megabytes(|it| it.0),
                megabytes(|it| it.1)
            ));
        }
    }
    tell(format!("pulled {image}"));
    Ok(())
}
