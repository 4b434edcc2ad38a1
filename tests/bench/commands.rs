//! The step that agents mostly take: a command in the sandbox that writes a file, with its snapshots.

use serde_json::json;

use crate::gauges::{median_ms, scratch};
use crate::kiroku::Home;
use crate::model::{Behaviour, Model};

const STEPS: usize = 50;

pub(crate) fn command(step: usize) -> String {
    format!("echo $$ {step} > out.txt")
}

pub(crate) async fn measure(model: &Model) {
    let (state, workspace) = (scratch(), scratch());
    let server = Home::new(state.path(), model, "").serve().await;
    let task = async || {
        let task = model.tasks(1, Behaviour::Write(STEPS)).remove(0);
        let run = server
            .post("runs?wait=true", json!({ "prompt": task.prompt, "workspace": workspace.path() }))
            .await;
        assert!(run["answer"] == task.answer, "{run}");
    };
    let own = median_ms(7, task).await / STEPS as f64;

    let system = ["/usr", "/bin", "/lib", "/lib64", "/etc"].map(|it| ["--ro-bind-try", it, it]);
    let bare = async || {
        let mut bwrap = tokio::process::Command::new("bwrap");
        bwrap
            .args(["--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"])
            .args(system.concat());
        bwrap.arg("--bind").args([workspace.path(); 2]).arg("--chdir").arg(workspace.path());
        assert!(bwrap.args(["bash", "-c", &command(0)]).status().await.unwrap().success());
    };
    let bare = median_ms(7 * STEPS, bare).await;
    println!("a step takes {own:.1} ms, and bare bwrap {bare:.1} ms: {:.1} times", own / bare);
}
