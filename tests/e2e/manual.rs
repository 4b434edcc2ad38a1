//! The manual's `sh` blocks are run as they stand, and each `text` block is what the one before must print.
//! A `shell` block needs a real model, a network or a choice of the reader's.

use crate::support::*;

fn follow(page: &str) {
    let mut world = World::scripted(vec![]);
    std::fs::remove_file(world.home.join("config.toml")).unwrap();
    let binary = std::path::Path::new(BINARY).parent().unwrap().display();
    world.set("PATH", &format!("{binary}:{}", std::env::var("PATH").unwrap()));
    world.set("KIROKU_MODEL", "scripted");
    world.set("TMPDIR", world.user.clone().to_str().unwrap());
    let mut script = "set -e; git init -q; echo hello >README; git add .; git -c user.name=a -c user.email=a@b commit -qm First\n".to_owned();

    let text =
        std::fs::read_to_string(format!("{}/docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut expected = vec![];
    for (language, block) in
        text.split("```").skip(1).step_by(2).filter_map(|it| it.split_once('\n'))
    {
        match (language, expected.last_mut()) {
            ("sh", _) => {
                script += &format!(
                    "echo NEXT-BLOCK\n{}",
                    block.replace("kiroku serve", "kiroku serve --listen 127.0.0.1:0")
                );
                expected.push(vec![]);
            }
            ("text", Some(lines)) => lines.extend(block.lines()),
            _ => {}
        }
    }
    let printed =
        Process::start(world.command("bash").args(["-c", &script])).wait().exits(0).stdout;
    let printed: Vec<_> = printed.split("NEXT-BLOCK").skip(1).collect();
    assert!(printed.len() == expected.len() && !expected.is_empty());
    printed.iter().zip(expected).for_each(|(printed, lines)| assert_has(printed, &lines));
}

#[test]
fn the_tutorial_works() {
    follow("tutorial");
}

#[test]
fn the_guides_work() {
    ["guide-coding", "guide-nightly-job", "guide-audit", "guide-upgrade-and-restore"]
        .into_iter()
        .for_each(follow);
}
