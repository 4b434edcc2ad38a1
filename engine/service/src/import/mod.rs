//! Moving in from Hermes Agent. Its home is only read, and nothing of the user's here is replaced.
//!
//! Whatever is added to the log gets a name that follows from its source, so a second import finds it, also
//! after it has been changed, removed or erased here.

mod history;
mod lessons;
mod schedules;
mod sessions;
mod settings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kiroku_config::Config;
use kiroku_runtime::{Error, Node};
use kiroku_schemas::import::{ImportItem, ImportKind, ImportResult};
use serde::de::DeserializeOwned;

const MAX_FILE_BYTES: usize = 16 << 20;

const SIGNS: [&str; 5] = ["config.yaml", "state.db", "skills", "memories", "cron"];

/// What a home may have that has no counterpart, with the way out.
const FOREIGN: [(&str, &str); 7] = [
    ("auth.json", "logins to providers are not carried over; give an API key"),
    ("mcp-tokens", "log in again with `kiroku mcp login NAME`"),
    (
        "plugins",
        "Hermes's plugins run inside its Python; `kiroku docs plugins` shows how to write one here",
    ),
    ("hooks", "hooks belong to plugins here; see `kiroku docs plugins`"),
    ("kanban.db", "add its open cards with `kiroku submit`"),
    ("cron/executions.db", "past firings are not carried over; their conversations are"),
    ("profiles", "import each profile's folder by itself, into a KIROKU_HOME of its own"),
];

struct Import {
    source: PathBuf,
    is_dry: bool,
    /// The variables that have another name here.
    renamed: BTreeMap<String, String>,
    items: Vec<ImportItem>,
}

/// An error is why it was left.
type Verdict = Result<(ImportResult, Option<String>), String>;

const ADDED: Verdict = Ok((ImportResult::Added, None));
const PRESENT: Verdict = Ok((ImportResult::Present, None));

/// Returns all that was found, by kind.
pub async fn import_hermes(source: &Path, is_dry: bool) -> Result<Vec<ImportItem>, Error> {
    if !SIGNS.iter().any(|it| source.join(it).exists()) {
        return Err(Error::Invalid(format!(
            "{} is no home of Hermes's: it has none of {}; that is usually ~/.hermes",
            source.display(),
            SIGNS.join(", ")
        )));
    }
    let (config, source) = (Config::load()?, source.canonicalize().map_err(Error::at(source))?);
    let home = config.home.root();
    let nearest = home.ancestors().find_map(|it| it.canonicalize().ok());
    if nearest.is_some_and(|it| it.starts_with(&source)) {
        return Err(Error::Invalid(format!(
            "Kiroku's home {} is inside the folder to import, which is never written to; set KIROKU_HOME to another",
            home.display()
        )));
    }
    let mut import = Import { source, is_dry, renamed: BTreeMap::new(), items: vec![] };
    let mut draft = config.draft()?;
    let zone = import.settings(&mut draft);
    let preview = draft.preview()?;
    if !is_dry {
        draft.save()?;
    }
    import.persona(&config)?;
    for (name, advice) in FOREIGN {
        let path = import.source.join(name);
        if path.is_file() || path.read_dir().is_ok_and(|mut it| it.next().is_some()) {
            import.report(ImportKind::File, name, Err(advice.to_owned()));
        }
    }

    let node = Node::start(preview).await?;
    let work = async {
        import.skills(&node).await?;
        import.memories(&node).await?;
        import.schedules(&node, zone).await?;
        import.history(&node).await
    };
    let outcome = work.await;
    for item in &mut import.items {
        item.name = node.config().masked(&item.name);
        item.note = item.note.as_deref().map(|it| node.config().masked(it));
    }
    node.stop().await;
    import.items.sort_by_key(|it| it.kind);
    outcome.map(|()| import.items)
}

impl Import {
    fn report(&mut self, kind: ImportKind, name: impl Into<String>, verdict: Verdict) {
        let (result, note) = verdict.unwrap_or_else(|why| (ImportResult::Left, Some(why)));
        self.items.push(ImportItem { kind, name: name.into(), result, note });
    }

    fn try_text(&self, name: &str) -> Result<String, String> {
        let path = self.source.join(name);
        let unfit = || format!("it is no file of up to {} MiB", MAX_FILE_BYTES >> 20);
        // A named pipe would never end.
        if !path.metadata().map_err(|why| why.to_string())?.is_file() {
            return Err(unfit());
        }
        let bytes =
            kiroku_config::read_past(&path, MAX_FILE_BYTES).map_err(|why| why.to_string())?;
        if bytes.len() > MAX_FILE_BYTES {
            return Err(unfit());
        }
        kiroku_schemas::text::decode_exactly(&bytes).map_err(|why| why.to_string())
    }

    /// `None` if there is no such file, or if it cannot be read, which is reported.
    fn read<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(String) -> Result<T, String>,
    ) -> Option<T> {
        self.source.join(name).symlink_metadata().ok()?;
        let parsed = self.try_text(name).and_then(parse);
        parsed.map_err(|why| self.report(ImportKind::File, name, Err(why))).ok()
    }

    fn json<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        self.read(name, |text| serde_json::from_str(&text).map_err(|why| why.to_string()))
    }

    fn persona(&mut self, config: &Config) -> Result<(), Error> {
        let Some(text) = self.read("SOUL.md", Ok).filter(|it| !it.trim().is_empty()) else {
            return Ok(());
        };
        let path = config.home.persona();
        let verdict = match kiroku_config::read_text(&path)? {
            Some(own) if own.trim() == text.trim() => PRESENT,
            Some(_) => Err(format!("{} has another", path.display())),
            None if self.is_dry => ADDED,
            None => config.home.create_once(&path, text.trim_end()).map(|()| ADDED)?,
        };
        self.report(ImportKind::Persona, "SOUL.md", verdict);
        Ok(())
    }
}
