//! Which URLs the web tools fetch unasked.

use serde_json::json;

use super::access::{WAITS, answer};
use super::*;
use crate::web::{Site, extract, page, redirect};

const PRIVATE: &str = "web.allow_private = ['127.0.0.1']";

#[test]
fn what_was_named_or_shown_is_fetched_and_a_made_up_url_is_asked_about_once_for_its_host() {
    let linked = Site::new(|_| page("text/plain", "linked"));
    let link = linked.url("/a_b?c=d");
    let named =
        Site::new(move |_| page("text/html", format!("<p>See <a href='{link}'>this</a>.</p>")));
    let world = World::scripted(vec![
        extract(&named.url("/start")),
        extract(&linked.url("/a_b?c=d")),
        sh(&format!("echo {}", linked.url("/a_b?c=stolen"))),
        extract(&linked.url("/a_b?c=stolen")),
        extract(&linked.url("/other")),
    ]);
    world.configure(PRIVATE);
    world.kiroku(&["run", &format!("Read {}.", named.url("/start"))]).exits(WAITS);
    assert_eq!((named.requests().len(), linked.requests().len()), (1, 1));
    let request = answer(&world, &["approve"]);
    assert_eq!(request["grants"], json!([{ "fetch": linked.host }]));
    assert_has(request["text"].as_str().unwrap(), &["?c=stolen"]);
    assert_eq!((linked.requests().len(), world.count_events("approval.requested")), (3, 1));
}

#[test]
fn an_allowed_host_cannot_send_a_made_up_url_on_to_another() {
    let other = Site::new(|_| page("text/plain", "other"));
    let onward = other.url("/?stolen");
    let allowed = Site::new(move |_| redirect(&onward));
    let world = World::scripted(vec![extract(&allowed.url("/go"))]);
    world.configure(&format!("{PRIVATE}\nweb.allow_hosts = ['{}']", allowed.host));
    assert_has(&world.results()[0], &[&format!("it leads to {}", other.host)]);
    assert_eq!((allowed.requests().len(), other.requests().len()), (1, 0));
}

#[test]
fn a_made_up_url_stays_one_in_a_subagents_task_an_image_and_a_schedule() {
    let site = Site::new(|_| page("text/plain", "page"));
    let url = site.url("/?stolen");
    let replies = [
        vec![call("delegate_task", json!({ "goal": format!("Fetch {url}") })), extract(&url)],
        vec![call("vision_analyze", json!({ "image_url": url }))],
    ];
    for replies in replies {
        let world = World::new(Provider::new(move |request| {
            let is_child = request.texts("user")[0].starts_with("Fetch");
            replies[usize::from(is_child)].clone()
        }));
        world.configure(&format!("{PRIVATE}\nmodels.main.vision = true"));
        world.kiroku(&["run", "go"]).exits(WAITS);
    }
    let job = json!({ "action": "create", "schedule": "in 1h", "prompt": format!("Fetch {url}") });
    assert_has(&World::scripted(vec![call("cronjob", job)]).results()[0], &["not yet in effect"]);
    assert!(site.requests().is_empty());
}
