//! Images in prompts and in results.

use super::*;

const START_OF_PNG: &str = "iVBORw0KGgo";

fn look(path: &str) -> Reply {
    call("vision_analyze", json!({ "image_url": path, "question": "Which colour?" }))
}

#[test]
fn a_model_with_vision_is_sent_the_images_themselves() {
    for api in Api::ALL {
        let world = speaking(
            api,
            Provider::scripted(vec![look("dot.png"), look("notes.txt")]),
            "models.lead.vision = true",
        );
        world.write("dot.png", PNG);
        world.write("notes.txt", "no image");
        world.kiroku(&["run", "What is this?", "--image", "dot.png"]).exits(0);
        assert_eq!(world.provider.last().text().matches(START_OF_PNG).count(), 2);
        assert_has(&world.provider.results()[1], &["not a GIF, JPEG, PNG or WebP"]);
        world.provider.assert_all_valid();
        world.audit();

        // A model that cannot see can still take the conversation over.
        world.kiroku(&["run", "--continue", "last", "more", "--model", "main"]).exits(0);
        let request = world.provider.last();
        assert!(
            !request.text().contains(START_OF_PNG) && !request.tools().contains(&"vision_analyze")
        );
        assert_has(&request.texts("user")[0], &["cannot see"]);
    }
}

#[test]
fn for_a_model_without_it_each_image_is_described_once() {
    let behaviour = |request: &Request| match (request.model(), request.step()) {
        ("fake", _) if request.text().contains(START_OF_PNG) => {
            say(if request.text().contains("Which colour?") { "It is red." } else { "A dot." })
        }
        ("lead", 0) => look("dot.png"),
        _ => say("done"),
    };
    let world = speaking(
        Api::Anthropic,
        Provider::new(behaviour),
        "models.main.vision = true\nside_models.vision = 'main'",
    );
    world.write("dot.png", PNG);
    world.kiroku(&["run", "What is this?", "--image", "dot.png"]).exits(0);
    assert_eq!(world.provider.models(), ["fake", "lead", "fake", "lead"]);
    let request = world.provider.last();
    assert!(
        request.texts("user")[0].ends_with("A dot.")
            && request.texts("tool")[0].ends_with("It is red.")
    );
    assert!(!request.text().contains(START_OF_PNG));
    world.provider.assert_all_valid();
    world.audit();
}

#[test]
fn an_image_that_would_be_of_no_use_is_refused_with_the_way_out() {
    let world = World::scripted(vec![]);
    world.write("dot.png", PNG);
    world.write("cut.png", &PNG[..12]);
    for (file, words) in
        [("dot.png", "side_models.vision"), ("cut.png", "convert it"), ("none.png", "No such file")]
    {
        assert_has(&world.kiroku(&["run", "look", "--image", file]).exits(2).stderr, &[words]);
    }
    assert_eq!(world.provider.count(), 0);
}

#[test]
fn images_come_over_http_too() {
    let world = speaking(Api::Chat, Provider::scripted(vec![]), "models.lead.vision = true");
    let (server, image) = (world.serve(), kiroku_schemas::Image::of(PNG).unwrap());
    server.wait(&server.submit(json!({ "prompt": "look", "images": [{ "data": image.data }] })));
    let chat = |url: &str| {
        let content = json!([{ "type": "text", "text": "look" }, { "type": "image_url", "image_url": { "url": url } }]);
        server.post(
            "/v1/chat/completions",
            json!({ "messages": [{ "role": "user", "content": content }] }),
        )
    };
    chat(&image.url()).is(200);
    assert_has(&chat("https://example.test/dot.png").is(422).to_string(), &["`data:` URL"]);
    assert!(
        world.provider.count() == 2
            && world.provider.requests().iter().all(|it| it.text().contains(&image.url()))
    );
}

#[test]
fn an_image_that_the_provider_refuses_is_left_out_and_teaches_no_window() {
    for refusal in [error(400, "Could not process image"), error(413, "")] {
        let behaviour = move |request: &Request| match request.step() {
            _ if request.text().contains(START_OF_PNG) => refusal.clone(),
            0..6 => sh(&format!("seq {}", 2000 + request.step())),
            _ => say("done"),
        };
        let world = speaking(Api::Chat, Provider::new(behaviour), "models.lead.vision = true");
        world.write("dot.png", PNG);
        world.kiroku(&["run", "look", "--image", "dot.png"]).exits(0);
        assert_has(&world.provider.last().texts("user")[0], &["provider has refused"]);
        assert_eq!(world.count_events("compression.started"), 0);
        world.audit();
    }
}
