//! What runs have left on a host, which nothing there removes.

use std::collections::BTreeMap;

use kiroku_schemas::RunId;

use crate::ExecutorError;
use crate::remote::RemoteSandbox;
use crate::remote::remote_script::RemoteScript;

const FOLDERS: &str = include_str!("../shell/folders.sh");
const ID_BYTES: usize = 36;

/// A run's folders: each with its path from the home, and its size.
#[derive(Default)]
pub struct HostFolders {
    pub workspace: Option<(String, u64)>,
    /// Its claims and its temp folder.
    pub state: Option<(String, u64)>,
}

impl RemoteSandbox {
    /// Those of all runs, of any installation, on the host of this one.
    pub async fn folders_on_host(&self) -> Result<BTreeMap<RunId, HostFolders>, ExecutorError> {
        let mut script = RemoteScript::new(&[FOLDERS]);
        script.call("list_folders", [""; 0]);
        let reply = script.send(&*self.transport, &self.plan, &self.plan.name.0).await?;
        let mut all = BTreeMap::<RunId, HostFolders>::new();
        for record in reply.all("folder") {
            let (path, size) = (&record.argument, record.line());
            let name = path.rsplit('/').next().unwrap_or_default();
            let of_state = name.strip_prefix("kiroku-").and_then(|it| it.get(..ID_BYTES));
            let Ok(run) = of_state.unwrap_or(name).parse() else { continue };
            let kib = size.split_whitespace().next().and_then(|it| it.parse::<u64>().ok());
            let HostFolders { workspace, state } = all.entry(run).or_default();
            *if of_state.is_some() { state } else { workspace } =
                Some((path.clone(), kib.unwrap_or(0).saturating_mul(1024)));
        }
        Ok(all)
    }
}
