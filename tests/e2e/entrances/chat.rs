//! `kiroku chat` in a real terminal.

use super::world;
use crate::support::*;

pub(crate) struct Tmux<'a>(&'a World);

impl<'a> Tmux<'a> {
    /// The pane outlasts the command, so that what it has left there can be read.
    pub(crate) fn start(world: &'a World, arguments: &[&str]) -> Self {
        let tmux = Self(world);
        let shell = ["sh", "-c", "\"$@\"; echo \"exit $?\"; read line", "sh", BINARY];
        tmux.run(&[&["new-session", "-d", "-x", "80", "-y", "30"], &shell[..], arguments].concat());
        tmux
    }

    fn command(&self, arguments: &[&str]) -> std::process::Output {
        let socket = self.0.user.join("tmux");
        self.0
            .command("tmux")
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(socket)
            .args(arguments)
            .output()
            .unwrap()
    }

    #[track_caller]
    pub(crate) fn run(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn press(&self, key: &str) {
        self.run(&["send-keys", key]);
    }

    pub(crate) fn enter(&self, text: &str) {
        self.run(&["send-keys", "-l", text]);
        self.press("Enter");
    }

    /// The screen, once it has these words.
    #[track_caller]
    pub(crate) fn see(&self, words: &str) -> String {
        let started = std::time::Instant::now();
        loop {
            let screen = self.run(&["capture-pane", "-p"]);
            if screen.contains(words) {
                return screen;
            }
            assert!(started.elapsed() < PATIENCE, "{words:?} is not on the screen:\n{screen}");
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.command(&["kill-server"]);
    }
}

#[test]
fn a_chat_takes_japanese_a_paste_a_resize_an_approval_and_an_interruption() {
    let world = world();
    world.configure("approvals.ask = ['date*']");
    let tmux = Tmux::start(&world, &["chat"]);
    tmux.see("a new conversation");
    tmux.enter("吾輩は猫である。名前はまだ無い。");
    tmux.see("heard 吾輩は猫である。名前はまだ無い。.");
    tmux.run(&["resize-window", "-x", "24", "-y", "20"]);
    tmux.see("heard 吾輩は猫である。名\n前はまだ無い。.");
    tmux.run(&["resize-window", "-x", "80", "-y", "30"]);
    tmux.see(" ready");

    tmux.run(&["set-buffer", "say first\nsecond **line**", ";", "paste-buffer", "-p"]);
    tmux.press("Enter");
    tmux.see("\nfirst\nsecond line\n");
    tmux.enter("$ date +approved-%Y");
    tmux.see("terminal needs your approval");
    tmux.enter("y");
    tmux.see("result: approved-2");

    tmux.enter(&format!("$ echo live-$((1+1)); {}", gated("a")));
    tmux.see("│ live-2");
    tmux.enter("a steer");
    tmux.see("a steer (steers)");
    world.write("a", "");
    tmux.see("heard a steer.");
    tmux.enter(&format!("$ {}", gated("b")));
    world.wait_for("b.reached");
    tmux.run(&["send-keys", "-l", "instead"]);
    tmux.press("C-x");
    tmux.see("heard instead.");
    tmux.press("C-d");
    assert_has(&tmux.see("exit 0"), &["opens it again"]);
    assert_eq!(world.json(&["list"]).as_array().unwrap().len(), 1);
    world.audit();
}

#[test]
fn a_chat_that_is_closed_loses_nothing_and_another_watches_the_server_go_on() {
    let world = world();
    world.configure("server.drain_seconds = 0");
    let command = |gate: &str| format!("$ echo once >> count; {}; echo {gate}-over", gated(gate));
    let tmux = Tmux::start(&world, &["chat"]);
    tmux.see("a new conversation");
    tmux.enter(&command("a"));
    world.wait_for("a.reached");
    tmux.press("C-d");
    tmux.see("exit 0");
    world.write("a", "");
    tmux.run(&["respawn-pane", "-k", BINARY, "chat", "last"]);
    tmux.see("result: a-over");

    let server = world.serve();
    server.submit_in(&world, &command("b"));
    world.wait_for("b.reached");
    tmux.press("C-r");
    tmux.see("Past runs");
    tmux.enter("b-over");
    tmux.see("working");
    world.write("b", "");
    tmux.see("result: b-over");
    tmux.enter("/retry");
    tmux.see("Forked from run");
    wait_until("the fork has run it", || world.read("count") == "once\n".repeat(3));
    assert_has(&world.kiroku(&["chat"]).exits(2).stderr, &["needs a terminal"]);
}

#[test]
fn a_chat_says_where_it_is_runs_commands_and_sends_files_along() {
    let world = world();
    world.configure("models.main.context_window = 64000");
    world.write("my notes/plan.txt", "plant the pears");
    world.write(".git/HEAD", "ref: refs/heads/orchard\n");
    let tmux = Tmux::start(&world, &["chat"]);
    tmux.see("work · orchard · ");
    tmux.enter("!seq 101 120; false");
    let screen = tmux.see("[exit status 1]");
    assert!(screen.contains("120") && !screen.contains("110"), "{screen}");
    assert_eq!(world.provider.count(), 0);

    tmux.see("ready");
    tmux.run(&["send-keys", "-l", "see @my"]);
    for completed in ["@\"my notes/", "plan.txt\""] {
        tmux.press("Tab");
        tmux.see(completed);
    }
    tmux.enter("and ana@example.com");
    tmux.see("% of window");
    let request = world.provider.last();
    assert_has(request.text(), &["110\\n111", "plant the pears"]);
    tmux.see("ready");
    tmux.enter("!echo $((6 * 7))");
    tmux.see("│ 42");
    tmux.see("ready");
    tmux.press("C-r");
    assert_has(&tmux.see("Past runs"), &["work", "!seq"]);
    world.audit();
}
