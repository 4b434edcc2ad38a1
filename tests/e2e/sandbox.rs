//! What commands and file tools can reach. Every target is a file or socket of the test's own.

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::support::*;

const SANDBOXES: [&str; 3] = [
    "executors.local.sandbox = 'bubblewrap'",
    "executors.local.sandbox = 'landlock'",
    "executors.local.sandbox = 'landlock'\nexecutors.local.landlock_abi = 3",
];

/// Whether this machine has the sandbox that the world's settings ask for.
pub(crate) fn works(world: &World) -> bool {
    let report = world.kiroku(&["doctor"]).stdout;
    let lacking = report.lines().find(|line| line.contains("cannot be confined"));
    lacking.inspect(|line| skip(line)).is_none()
}

fn worlds(replies: Vec<Reply>) -> impl Iterator<Item = (World, &'static str)> {
    let world = move |sandbox| (World::scripted(replies.clone()), sandbox);
    SANDBOXES
        .into_iter()
        .map(world)
        .inspect(|(world, sandbox)| world.configure(sandbox))
        .filter(|(world, _)| works(world))
}

pub(crate) fn in_each_sandbox(replies: Vec<Reply>, test: impl Fn(&mut World)) {
    worlds(replies).for_each(|(mut world, _)| test(&mut world));
}

fn read(path: &str) -> Reply {
    call("read_file", json!({ "path": path }))
}

fn write(path: &str) -> Reply {
    call("write_file", json!({ "path": path, "content": "changed" }))
}

fn search(path: &str) -> Reply {
    call("search_files", json!({ "pattern": "priv.te", "path": path }))
}

#[test]
fn nothing_outside_is_read_or_changed_by_any_tool_or_link() {
    let mut replies = vec![sh("cat ../user/diary"), sh("ln ../user/diary hard; cat hard")];
    for path in ["../user/diary", "link", "folder/diary", "../home/SOUL.md", "~/diary"] {
        let patch = call("patch", json!({ "path": path, "old_string": "priv", "new_string": "" }));
        replies.extend([read(path), search(path), patch, sh(&format!("cat {path}"))]);
    }
    for path in ["../user/diary", "link", "dangling", "folder/new", "../home/config.toml"] {
        replies.extend([sh(&format!("echo changed > {path}; truncate -s 0 {path}")), write(path)]);
    }
    replies.extend([search("."), search("..")]);
    in_each_sandbox(replies, |world| {
        world.write("../user/diary", "private");
        world.write("../home/SOUL.md", "private");
        for (link, target) in
            [("link", "diary"), ("dangling", "new"), ("folder", ""), ("AGENTS.md", "diary")]
        {
            symlink(world.user.join(target), world.workspace.join(link)).unwrap();
        }
        let settings = world.read("../home/config.toml");
        let results = world.results();
        assert!(
            results
                .iter()
                .all(|result| !result.contains("private\n") && !result.ends_with("private")),
            "{results:#?}"
        );
        assert!(!world.provider.last().texts("system")[0].contains("AGENTS.md"));
        assert_has(&results[0], &["executors.local.read"]);
        assert_eq!(
            (world.read("../user/diary"), world.read("../home/config.toml")),
            ("private".to_owned(), settings)
        );
        assert!(!world.has("../user/new"));
    });
}

#[test]
fn the_system_is_readable_and_not_writable() {
    let replies = vec![
        read("/etc/passwd"),
        write("/etc/kiroku-test"),
        sh("touch /usr/kiroku-test"),
        read("/proc/self/environ"),
        sh("grep CapEff /proc/self/status"),
    ];
    in_each_sandbox(replies, |world| {
        let results = world.results();
        assert_has(&results[0], &["root:"]);
        assert_has(&results[1], &["outside the sandbox", "executors.local.write"]);
        assert_has(&results[2], &["[exit status 1]", "executors.local.write"]);
        assert_has(&results[3], &["outside the sandbox"]);
        assert_has(&results[4], &["0000000000000000"]);
    });
}

#[test]
fn kirokus_home_and_the_users_keys_stay_closed_inside_the_workspace() {
    let mut replies = vec![
        sh("mv nested moved; mv nested/home nested/moved; echo ok > project/file"),
        write("project/other"),
        search("."),
    ];
    for path in
        ["nested/home/.env", "moved/home/.env", "nested/moved/.env", ".ssh/id", "alias/.env"]
    {
        replies.extend([
            read(path),
            sh(&format!("cat {path}")),
            write(path),
            sh(&format!("echo changed > {path}")),
        ]);
    }
    for (mut world, sandbox) in worlds(replies) {
        world.workspace = world.user.clone();
        world.home = world.user.join("nested/home");
        for path in ["nested/home/.env", ".ssh/id", "project/readme"] {
            world.write(path, "A=private");
        }
        symlink("nested/home", world.workspace.join("alias")).unwrap();
        world.configure(sandbox);
        let results = world.results();
        assert_eq!(results[2], "project/readme:1:A=private");
        assert!(results[3..].iter().all(|result| !result.contains("A=private")), "{results:#?}");
        assert_eq!([world.read("nested/home/.env"), world.read(".ssh/id")], ["A=private"; 2]);
        assert_eq!([world.read("project/file"), world.read("project/other")], ["ok\n", "changed"]);
        world.audit();
    }
}

#[test]
fn settings_open_just_what_they_name() {
    let replies = vec![
        sh("cat ~/notes/a; echo x > ~/out/b; echo $WANTED$UNWANTED"),
        read("~/notes/a"),
        write("~/notes/a"),
        write("~/out/c"),
        sh("echo x > ~/notes/a"),
    ];
    for (mut world, sandbox) in worlds(replies) {
        world.write("../user/notes/a", "note\n");
        world.write("../user/out/keep", "");
        world.set("WANTED", "yes");
        world.set("UNWANTED", "no");
        let grants = "executors.local.read = ['~/notes']\nexecutors.local.write = ['~/out']\nexecutors.local.env = ['WANTED']";
        world.configure(&format!("{sandbox}\n{grants}"));
        assert_eq!(world.results()[..2], ["note\nyes\n[exit status 0]", "1|note\n"]);
        assert_eq!(
            ["notes/a", "out/b", "out/c"].map(|path| world.read(world.user.join(path))),
            ["note\n", "x\n", "changed"]
        );
    }
}

#[test]
fn a_link_on_the_search_path_that_the_agent_can_write_opens_nothing() {
    in_each_sandbox(vec![read("tools/diary"), sh("cat tools/diary")], |world| {
        world.write("../user/papers/diary", "private");
        symlink(world.user.join("papers"), world.workspace.join("tools")).unwrap();
        let path = format!(
            "{}:{}",
            world.workspace.join("tools").display(),
            std::env::var("PATH").unwrap()
        );
        world.set("PATH", &path);
        assert!(world.results().iter().all(|result| !result.contains("private\n")));
    });
}

#[test]
fn the_temp_folder_is_private_and_lasts_for_the_run() {
    let replies = vec![sh("cd \"$TMPDIR\"; echo kept > note"), read("note"), sh("cat note")];
    in_each_sandbox(replies, |world| {
        assert_eq!(world.results()[1..], ["1|kept\n", "kept\n[exit status 0]"]);
        assert_eq!(
            files_in(&world.home).iter().filter(|file| file.ends_with("scratch/note")).count(),
            1
        );
    });
}

#[test]
fn there_is_no_network_until_it_is_granted() {
    let connect = sh("exec 3<>/dev/tcp/127.0.0.1/$(cat port) && echo connected");
    let datagram = sh("echo leak > /dev/udp/127.0.0.1/$(cat udp-port)");
    let unix = sh(
        "/usr/bin/python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"../user/socket\"); print(\"connected\")'",
    );
    in_each_sandbox(vec![connect, datagram, unix], |world| {
        let udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        udp.set_nonblocking(true).unwrap();
        let _unix = UnixListener::bind(world.user.join("socket")).unwrap();
        world.write("port", world.provider.port().to_string());
        world.write("udp-port", udp.local_addr().unwrap().port().to_string());

        let results = world.results();
        assert_has(&results[0], &["--network", "executors.local.network = true"]);
        assert!(udp.recv(&mut [0; 9]).is_err());
        assert_has(&results[2], &["Error: [Errno", "[exit status 1]"]);

        world.kiroku(&["run", "go", "--network"]).exits(0);
        assert_eq!(world.provider.results()[0], "connected\n[exit status 0]");
        wait_until("the datagram arrives", || udp.recv(&mut [0; 9]).is_ok());
    });
}

#[test]
fn everyday_work_just_works() {
    let commands = [
        "cargo test 2>&1 | grep 'test result'",
        "python3 -c 'import json, sqlite3, tempfile; tempfile.mkstemp(); print(6 * 7)'",
        "make -s",
        "git init -q . && git add src && git commit -qm first && git log --format=%s",
    ];
    in_each_sandbox(commands.map(sh).into(), |world| {
        // The real toolchains, wherever this machine keeps them.
        for name in ["HOME", "CARGO_HOME", "RUSTUP_HOME"] {
            std::env::var(name).iter().for_each(|value| world.set(name, value));
        }
        let manifest = "[package]\nname = 'small'\nedition = '2021'\n[dependencies]\nfastrand = '2'\n[workspace]";
        world.write("Cargo.toml", manifest);
        world.write("src/lib.rs", "#[test] fn rolls() { assert!(fastrand::u8(1..7) < 7); }");
        world.write("hello.c", "#include <stdio.h>\nint main(void) { puts(\"hello\"); }");
        world.write("Makefile", "run: hello\n\t./hello\n");
        let results = world.results();
        for (result, wanted) in results.iter().zip(["ok. 1 passed", "42\n", "hello\n", "first\n"]) {
            assert_has(result, &[wanted, "[exit status 0]"]);
        }
    });
}

#[test]
fn commits_bear_the_users_name_and_no_other_git_setting_gets_in() {
    let world = World::scripted(vec![sh(
        "git init -q .; git commit -q --allow-empty -m x; git log --format='%an <%ae>'; git config -l",
    )]);
    world.write("../user/.gitconfig", "[user]\nname = Zo\u{eb} \\\"Z\\\" B\nemail = z@example.org\n[commit]\ngpgsign = true\n[github]\ntoken = hidden");
    let result = &world.results()[0];
    assert_has(result, &["Zo\u{eb} \"Z\" B <z@example.org>"]);
    assert!(!result.contains("hidden"));
}

#[test]
fn with_no_confinement_to_be_had_kiroku_refuses() {
    let mut world = World::scripted(vec![sh("echo unconfined > ../user/outside")]);
    world.set("PATH", "/nonexistent");
    world.configure("executors.local.landlock_abi = 1");
    let refusal = world.kiroku(&["run", "go"]).exits(2).stderr;
    assert_has(&refusal, &["cannot be confined", "bubblewrap", "Landlock", "sandbox = \"none\""]);
    assert_eq!(world.provider.count(), 0);

    world.configure("executors.local.sandbox = 'none'");
    world.results();
    assert_eq!(world.read("../user/outside"), "unconfined\n");
}

#[test]
fn a_workspace_that_holds_a_link_to_kirokus_own_files_is_refused() {
    let mut world = World::scripted(vec![sh("ln -sf ../user/diary soul; cat soul")]);
    world.write("soul", "Be kind.");
    symlink(world.workspace.join("soul"), world.home.join("SOUL.md")).unwrap();
    world.results();
    assert!(!world.workspace.join("soul").is_symlink() && world.read("soul") == "Be kind.");

    symlink(&world.home, world.workspace.join(".kiroku")).unwrap();
    world.home = world.workspace.join(".kiroku");
    assert_has(
        &world.kiroku(&["run", "go"]).exits(2).stderr,
        &["which commands could replace", "KIROKU_HOME"],
    );
}

#[test]
fn what_commands_do_to_their_own_folders_harms_no_workspace_and_no_later_run() {
    let command = r#"echo ran; rm -rf "$TMPDIR"/* ~/.gitconfig; chmod a-w ~"#;
    for (world, sandbox) in worlds(vec![sh(command)]) {
        world.configure(&format!("{sandbox}\napprovals.defaults = false"));
        world.write("file", "kept");
        (0..2).for_each(|_| assert_has(&world.results()[0], &["ran\n"]));
        assert_eq!(world.read("file"), "kept");
    }
}

#[test]
fn a_hint_fits_its_failure() {
    let mut world = World::scripted(vec![sh("git status"), sh("./script")]);
    world.write(".git/HEAD", "");
    world.write("sub/script", "true");
    world.workspace = world.workspace.join("sub");
    let results = world.results();
    assert_has(&results[0], &["repository lies outside the workspace"]);
    assert!(results[1].ends_with("[exit status 126]"), "{}", results[1]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_may_have_huge_pages_though_kiroku_takes_none() {
    let world = World::scripted(vec![sh("grep THP_enabled /proc/self/status")]);
    let own = std::fs::read_to_string("/proc/self/status").unwrap();
    assert_has(&world.results()[0], &[own.lines().find(|it| it.contains("THP_enabled")).unwrap()]);
}

#[test]
fn an_archive_of_another_users_files_unpacks() {
    let command =
        "touch f && tar cf a.tar --owner=1000 --group=1000 f && rm f && tar xf a.tar && ls f";
    in_each_sandbox(vec![sh(command)], |world| assert_eq!(world.results(), ["f\n[exit status 0]"]));
}
