//! Settings and instructions as people write them.

use serde_json::json;

use crate::support::*;

#[test]
fn files_saved_on_windows_work_like_clean_ones() {
    let utf8 = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes();
    let utf16 = |text: &str| {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    };
    let forms: [fn(&str) -> Vec<u8>; 3] = [|text| text.into(), utf8, utf16];
    let world = World::scripted(vec![]);
    for form in forms {
        let url = world.provider.url();
        let settings = format!(
            "# réglages\nmodel = \"é\"\n\n[models.\"é\"]\nbase_url = \"{url}\"\nid = \"m\"\napi_key_env = \"K\"\n"
        );
        world.write("../home/config.toml", form(&settings));
        world.write("../home/.env", form("K=from-dotenv\nOTHER=1\n"));
        world.write("../home/SOUL.md", form("Sois brève.\nMerci.\n"));
        world.write("AGENTS.md", form("タブを使う。\nPlease.\n"));
        world.write("prompt", form("two\nlines\n"));
        let prompt = std::fs::File::open(world.workspace.join("prompt")).unwrap();
        Process::start(world.command(BINARY).args(["run", "-"]).stdin(prompt)).wait().exits(0);
        assert_eq!(world.provider.last().headers["authorization"], "Bearer from-dotenv");
        assert_eq!(world.provider.last().bytes, world.provider.requests()[0].bytes);
    }
    assert_has(
        &world.provider.last().texts("system")[0],
        &["Sois brève.\nMerci.", "タブを使う。\nPlease."],
    );
    assert_eq!(world.provider.last().texts("user"), ["two\nlines"]);
}

#[test]
fn a_wrong_setting_gets_its_file_its_line_and_a_hint() {
    let world = World::scripted(vec![]);
    world.write("../home/config.toml", "\u{feff}# é\r\n[budget]\r\nstpes = 3\r\n");
    let output = world.kiroku(&["run", "go"]).exits(2);
    assert_has(
        &output.stderr,
        &["config.toml, line 3: unknown key `stpes`", "did you mean `steps`?"],
    );
    assert_has(&world.kiroku(&["doctor"]).exits(1).stdout, &["line 3", "`steps`"]);
}

#[test]
fn flags_win_over_the_environment_which_wins_over_the_files() {
    let mut world = World::scripted(vec![]);
    let model = |name| {
        format!(
            "models.{name} = {{ base_url = '{}', id = '{name}', api_key_env = 'K' }}\n",
            world.provider.url()
        )
    };
    world.configure(&format!(
        "model = 'file'\n{}",
        ["file", "dotenv", "environment", "flag"].map(model).concat()
    ));
    let asked = |world: &World, flags: &[&str]| {
        world.json(&[&["run", "go"], flags].concat())["model"].clone()
    };
    world.write("../home/.env", "K=1");
    assert_eq!(asked(&world, &[]), "file");
    world.write("../home/.env", "K=1\nKIROKU_MODEL=dotenv");
    assert_eq!(asked(&world, &[]), "dotenv");
    world.set("KIROKU_MODEL", "environment");
    assert_eq!(asked(&world, &[]), "environment");
    assert_eq!(asked(&world, &["--model", "flag"]), "flag");
    assert_eq!(asked(&world, &["--continue", "last"]), "flag");
}

#[test]
fn what_is_missing_is_named_before_a_run_is_made() {
    let world = World::scripted(vec![]);
    world.write("../home/config.toml", "");
    let cases: [(&[&str], &[&str]); 7] = [
        (
            &["go"],
            &[
                "no model is set up",
                "export KIROKU_MODEL=",
                "[models.main]",
                "config.toml",
                "kiroku demo",
            ],
        ),
        (&["go", "--model", "openrouter/a/b"], &["OPENROUTER_API_KEY is not set", ".env"]),
        (&["go", "--model", "olama/qwen3"], &["did you mean `ollama/qwen3`?"]),
        (&["go", "--model", "scripted", "--executor", "box"], &["no executor named `box`"]),
        (
            &["go", "--model", "scripted", "--workspace", "nowhere"],
            &["nowhere cannot be the workspace"],
        ),
        (&["go", "--model", "scripted", "--workspace", "../home"], &["Kiroku's own home"]),
        (&[" ", "--model", "scripted"], &["the prompt is empty"]),
    ];
    for (arguments, words) in cases {
        assert_has(&world.kiroku(&[&["run"], arguments].concat()).exits(2).stderr, words);
    }
    assert_eq!(world.json(&["list"]), json!([]));
}
