//! The memory of runs that wait.

use std::time::Duration;

use futures::StreamExt as _;

use crate::gauges::{memory_mib, peak_memory_mib, scratch};
use crate::kiroku::{Home, Server};
use crate::model::{Behaviour, Model, Task};
use crate::steps::AT_ONCE;

const ON_THE_MODEL: usize = 5000;
const ON_APPROVAL: usize = 100_000;
const WARM_UP: usize = 5000;
/// For idle threads to end.
const SETTLING: Duration = Duration::from_secs(12);

pub(crate) async fn measure(model: &Model) {
    on_the_model(model).await;
    on_approval(model).await;
}

async fn submit_all(server: &Server, tasks: &[Task], waits: bool, status: &str) {
    let submit = async |task| assert_eq!(server.submit(task, waits).await["status"], status);
    futures::stream::iter(tasks).for_each_concurrent(AT_ONCE, submit).await;
}

async fn on_the_model(model: &Model) {
    let (state, calls) = (scratch(), model.calls());
    let home = Home::new(state.path(), model, &format!("server.concurrency = {ON_THE_MODEL}"));
    let (server, tasks) = (home.serve().await, model.tasks(ON_THE_MODEL, Behaviour::Stall));
    submit_all(&server, &tasks, false, "queued").await;
    while model.calls() - calls < ON_THE_MODEL {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    model.release();
    // By their keys, these are the same runs.
    server.work(&tasks, AT_ONCE).await;
    println!(
        "{ON_THE_MODEL} runs on a slow model: {:.0} MiB at the peak",
        peak_memory_mib(server.pid())
    );
    server.stop().await;
}

async fn on_approval(model: &Model) {
    let settled = async |server: &Server| {
        tokio::time::sleep(SETTLING).await;
        memory_mib(server.pid())
    };
    let state = scratch();
    let home = Home::new(state.path(), model, "");
    let server = home.serve().await;
    let fresh = settled(&server).await;
    server.work(&model.tasks(WARM_UP, Behaviour::Read(1)), AT_ONCE).await;
    let idle = settled(&server).await;
    submit_all(&server, &model.tasks(ON_APPROVAL, Behaviour::Destroy), true, "waiting").await;
    let waiting = settled(&server).await;
    server.stop().await;
    let restarted = settled(&home.serve().await).await;
    println!(
        "idle after {WARM_UP} finished runs: {idle:.1} MiB; once {ON_APPROVAL} more wait for approval: {waiting:.1} MiB"
    );
    println!(
        "just started on an empty log: {fresh:.1} MiB; on one where they wait: {restarted:.1} MiB"
    );
}
