use async_trait::async_trait;
use kiroku_schemas::Image;
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::text::clip;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::web::Fetcher;
use crate::{Intent, Invocation, Report};

/// A run that may not use the web has no fetcher.
pub(crate) struct VisionAnalyze(pub(crate) Option<Fetcher>);

/// Look at a GIF, JPEG, PNG or WebP image.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    /// A file's path, or a URL.
    #[schemars(length(min = 1))]
    image_url: String,
    /// What you want to know of it.
    #[schemars(length(max = 1500))]
    question: Option<String>,
}

#[async_trait]
impl Tool for VisionAnalyze {
    type Arguments = Arguments;
    const NAME: &'static str = "vision_analyze";
    const TOOLSET: &'static str = "vision";
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    fn intent(Arguments { image_url, .. }: Arguments) -> Intent {
        if is_on_the_web(&image_url) { Intent::Fetch(vec![image_url]) } else { Intent::Other }
    }

    /// The image joins the result. If the model cannot see, the core has it described.
    async fn call(
        &self,
        Arguments { image_url, question }: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let name = clip(&image_url, 200);
        let cannot =
            |why: &dyn std::fmt::Display| Failure::Call(format!("cannot look at {name}: {why}."));
        let untrusted = is_on_the_web(&image_url);
        let image = if untrusted {
            let fetcher = self.0.as_ref().ok_or_else(|| cannot(&"this run may not use the web"))?;
            Image::of(
                &fetcher.get(&image_url, invocation.web).await.map_err(|why| cannot(&why))?.body,
            )
        } else if image_url.starts_with("data:") {
            Image::decode(&image_url)
        } else {
            let path = invocation.locate(image_url.trim_start_matches("file://"));
            Image::of(
                &invocation.executor.read(&path).await.map_err(Failure::at_file("read", &path))?,
            )
        };
        let question =
            question.map(|it| format!("\nThe question about it: {it}")).unwrap_or_default();
        let mut report = Report { untrusted, ..Report::ok(format!("The image {name}{question}")) };
        report.output.images.push(image.map_err(|why| cannot(&why))?);
        Ok(report)
    }
}

fn is_on_the_web(name: &str) -> bool {
    name.starts_with("http://") || name.starts_with("https://")
}
