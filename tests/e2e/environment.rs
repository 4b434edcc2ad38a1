//! What the model is told of where it is.

use crate::support::*;

fn environment(world: &World) -> String {
    let system = world.provider.last().texts("system").remove(0);
    system.split_once("# Environment\n").unwrap().1.to_owned()
}

fn shell(world: &World, script: &str) {
    Process::start(world.command("sh").args(["-ec", script])).wait().exits(0);
}

const REPOSITORY: &str = "git init -qb topic; echo 1 > a; echo 1 > b; git add .
    git -c user.name=T -c user.email=t@localhost commit -qm first";

#[test]
fn the_system_prompt_has_the_date_the_machine_and_the_sandbox_and_stays_the_same() {
    let mut world = World::scripted(vec![]);
    world.set("TZ", "Pacific/Kiritimati");
    let today = || {
        jiff::Timestamp::now()
            .to_zoned_datetime(jiff::tz::TimeZone::get("Pacific/Kiritimati").unwrap())
            .date()
    };
    let before = today();
    world.kiroku(&["run", "go"]).exits(0);
    let told = environment(&world);
    assert!([before, today()].iter().any(|day| told.contains(&day.to_string())), "{told}");
    assert_has(
        &told,
        &[
            "Linux",
            "Shell: bash",
            "no person is present",
            "`~` and `/tmp` are private",
            "no network",
        ],
    );
    assert!(!told.contains("Git"), "{told}");

    world.kiroku(&["run", "go"]).exits(0);
    let requests = world.provider.requests();
    assert!(requests[0].bytes == requests[1].bytes || today() != before);

    world.configure("executors.local = { network = true, read = ['/srv'] }");
    world.kiroku(&["run", "go"]).exits(0);
    assert_has(&environment(&world), &["also read /srv", "have the network"]);
}

#[test]
fn a_later_turn_hears_what_has_changed_after_its_prompt() {
    let world = World::scripted(vec![]);
    world.kiroku(&["run", "one"]).exits(0);
    for (prompt, flags) in [("two", &["--network"][..]), ("three", &["--network"]), ("four", &[])] {
        world.kiroku(&[&["run", "--continue", "last", prompt], flags].concat()).exits(0);
    }
    let (first, last) = (&world.provider.requests()[0], world.provider.last());
    assert_eq!(first.texts("system"), last.texts("system"));
    let prompts = last.texts("user");
    assert_has(&prompts[1], &["two\n\n[The environment", "have the network"]);
    assert_eq!([&prompts[0], &prompts[2]], ["one", "three"]);
    assert_has(&prompts[3], &["four\n\n[The environment", "no network"]);
    world.audit();
}

#[test]
fn git_says_how_the_repository_stands_and_starts_nothing_that_it_names() {
    let world = World::scripted(vec![]);
    shell(&world, REPOSITORY);
    world.kiroku(&["run", "go"]).exits(0);
    assert_has(&environment(&world), &["on `topic`, clean"]);

    shell(
        &world,
        "echo 2 > a; touch -d 2001-01-01 b; touch 'new file'; echo '* filter=x' > .git/info/attributes
         git config core.fsmonitor 'touch started; :'; git config filter.x.clean 'touch started; cat'",
    );
    let index = std::fs::read(world.workspace.join(".git/index")).unwrap();
    for (sandbox, told) in [
        ("bubblewrap", "on `topic`, 1 file changed, 1 untracked"),
        ("landlock", "on `topic`, 1 file changed, 1 untracked"),
        ("none", "on `topic`"),
    ] {
        world.configure(&format!("executors.local.sandbox = '{sandbox}'"));
        world.kiroku(&["run", "go"]).exits(0);
        assert!(environment(&world).ends_with(told), "{sandbox}: {}", environment(&world));
        assert!(!world.has("started"), "{sandbox}");
    }
    assert_has(&environment(&world), &["Sandbox: none"]);
    assert_eq!(std::fs::read(world.workspace.join(".git/index")).unwrap(), index);

    shell(&world, "git status");
    assert!(world.has("started"), "a plain git does start them");
}
