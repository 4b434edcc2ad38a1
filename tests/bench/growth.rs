//! What gets slower as the log grows.

use serde_json::Value;

use crate::gauges::{median_ms, scratch};
use crate::kiroku::Home;
use crate::model::{Behaviour, Model};
use crate::steps::{AT_ONCE, STEPS};

/// A task leaves a little over 50 events, so these come to 100,000 and a million.
const SIZES: [usize; 2] = [2000, 20_000];
const TRIALS: usize = 21;

pub(crate) async fn measure(model: &Model) {
    let mut homes = vec![];
    for tasks in SIZES {
        let state = scratch();
        let (home, tasks) =
            (Home::new(state.path(), model, ""), model.tasks(tasks, Behaviour::Read(STEPS)));
        let server = home.serve().await;
        server.work(&tasks, AT_ONCE).await;
        server.stop().await;
        homes.push((home, tasks[0].answer.replace("finished ", ""), state));
    }
    for (home, rare_word, _) in &homes {
        let json = async |arguments: &[&str]| -> Value {
            serde_json::from_str(&home.kiroku(&[arguments, &["--json"]].concat()).await).unwrap()
        };
        let mut events = 0.0;
        let ms =
            median_ms(3, async || events = json(&["verify"]).await["events"].as_f64().unwrap())
                .await;
        println!("{events} events\n  verify: {:.0} events a second", events / ms * 1000.0);

        let oldest = json(&["search", rare_word]).await[0]["run"].as_str().unwrap().to_owned();
        for (name, arguments) in [
            ("list", &["list"][..]),
            ("show", &["show", &oldest]),
            ("search, a rare word", &["search", rare_word]),
            ("search, a word of every run", &["search", "finished"]),
        ] {
            println!(
                "  {name}: {:.1} ms",
                median_ms(TRIALS, async || drop(home.kiroku(arguments).await)).await
            );
        }
        println!(
            "  kiroku run: {:.1} ms",
            median_ms(TRIALS, async || home.run_once(model).await).await
        );

        let server = home.serve().await;
        let ms = median_ms(201, async || server.work(&model.tasks(1, Behaviour::Read(0)), 1).await)
            .await;
        println!("  a run is queued, claimed and answered: {ms:.2} ms");
        server.stop().await;
    }
}
