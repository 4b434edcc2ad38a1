use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kiroku_schemas::Digest;
use kiroku_schemas::files::{FileChange, Manifest, NotCaptured};
use kiroku_schemas::settings::SnapshotSettings;

use crate::archive::{LocalFiles, pack, unpack};
use crate::download::{add_to_manifest, download};
use crate::scratch::Scratch;
use crate::*;

const NAMES: [&[u8]; 8] =
    [b"a", b"b", b"c.log", b"sp ace", b"new\nline", b"\xff\xfe", b"-rf", b".gitignore"];

struct Bench {
    root: PathBuf,
    trees: Trees<Scratch>,
    cache: Cache,
    limits: Limits,
    newest: Option<Digest>,
    history: History,
    _folder: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("work");
        fs::create_dir(&root).unwrap();
        let (trees, limits) = (
            Trees::new(Scratch::in_folder(folder.path()).unwrap()),
            SnapshotSettings::default().into(),
        );
        Self {
            root,
            trees,
            cache: Cache::default(),
            limits,
            newest: None,
            history: History::default(),
            _folder: folder,
        }
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.root.join(path).parent().unwrap()).unwrap();
        fs::write(self.root.join(path), text).unwrap();
    }

    fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.root.join(path)).ok()
    }

    fn scan_tracking(&mut self, tracked: Option<Digest>, is_whole: bool) -> Scanned {
        let rules = IgnoreRules::default();
        let scan = Scan {
            limits: self.limits,
            is_whole,
            rules: Some((&self.root, &rules)),
            tracked,
            is_stopped: &|| false,
        };
        scan.run(&mut LocalDisk::new(&self.root, &[]), &mut self.trees, &mut self.cache).unwrap()
    }

    fn scan(&mut self) -> Digest {
        let root = self.scan_tracking(self.newest, false).root;
        *self.newest.insert(root)
    }

    fn call(&mut self, work: impl FnOnce(&Self)) {
        let before = self.scan();
        work(self);
        let after = self.scan();
        self.history.add(0, self.trees.diff(before, after, false).unwrap());
    }

    /// With `steps`, it dies after so many, and records nothing.
    fn undo(&mut self, force: bool, steps: Option<usize>) -> Vec<FileChange> {
        let undo = Undo::new(&self.history, force, |_, _| None);
        let tracked = Some(undo.tracked(&mut self.trees, self.newest.unwrap()).unwrap());
        let current = self.scan_tracking(tracked, false).root;
        let mut plan = undo.plan(&mut self.trees, current).unwrap();
        steps.inspect(|it| plan.steps.truncate(it % (plan.steps.len() + 1)));
        let failures = plan
            .apply(&mut LocalDisk::new(&self.root, &[]), &mut self.trees, &mut self.cache)
            .unwrap();
        assert_eq!(failures, [""; 0]);
        if steps.is_some() {
            return vec![];
        }
        let after = self.scan_tracking(tracked, false).root;
        let (before, report) = undo.report(&mut self.trees, plan, after, &failures).unwrap();
        self.history.add(1, self.trees.diff(before, after, false).unwrap());
        report
    }
}

/// Read without any of the code under test.
fn picture(folder: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(|it| it.unwrap()) {
        let (path, stat) = (entry.path(), entry.metadata().unwrap());
        let bytes = match stat.file_type() {
            kind if kind.is_symlink() => path.read_link().unwrap().as_os_str().as_bytes().to_vec(),
            kind if kind.is_dir() => vec![],
            _ => fs::read(&path).unwrap(),
        };
        all.insert(entry.file_name().into(), (stat.mode(), bytes));
        if stat.is_dir() {
            all.extend(
                picture(&path)
                    .into_iter()
                    .map(|(inner, it)| (Path::new(&entry.file_name()).join(inner), it)),
            );
        }
    }
    all
}

/// One operation, which may well fail. None leads out of `root`, or makes a rule that ignores anything.
fn meddle(root: &Path, random: &mut fastrand::Rng) {
    let mut path = || {
        let names =
            (0..random.usize(1..4)).map(|_| OsStr::from_bytes(random.choice(&NAMES[..7]).unwrap()));
        root.join(names.collect::<PathBuf>())
    };
    let (path, other) = (path(), path());
    let large = (1 << 20) + usize::from(random.bool());
    let size = random.choice([0, 1, 1, 1, 1, 1, 700, large]).unwrap();
    let size = if size > 700 && random.u8(..8) > 0 { 2 } else { size };
    let _ = match random.u8(..11) {
        0..=2 => fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| fs::write(&path, vec![random.u8(..3); size])),
        3 => fs::create_dir_all(&path),
        4 => fs::remove_file(&path),
        5 => fs::remove_dir_all(&path),
        6 | 7 => fs::rename(&path, &other),
        8 => symlink(OsStr::from_bytes(random.choice(&NAMES[..7]).unwrap()), &path),
        9 => fs::set_permissions(
            &path,
            fs::Permissions::from_mode(random.choice([0o700, 0o755, 0o750, 0o555, 0o777]).unwrap()),
        ),
        _ => fs::hard_link(&path, &other),
    };
}

#[test]
fn any_operations_are_undone_even_through_a_crash_and_the_undo_is_undone() {
    let mut changed = 0;
    for seed in 0..150 {
        let (mut bench, mut random) = (Bench::new(), fastrand::Rng::with_seed(seed));
        (0..25).for_each(|_| meddle(&bench.root, &mut random));
        let first = picture(&bench.root);
        for _ in 0..random.usize(1..6) {
            bench.call(|it| (0..random.usize(1..25)).for_each(|_| meddle(&it.root, &mut random)));
        }
        let (last, last_root) = (picture(&bench.root), bench.scan());
        changed += usize::from(first != last);
        if random.bool() {
            bench.undo(false, Some(random.usize(..100)));
        }
        let left: Vec<_> =
            bench.undo(false, None).into_iter().filter(|it| it.left.is_some()).collect();
        assert!(left.is_empty() && picture(&bench.root) == first, "seed {seed}: {left:?}");
        assert_eq!(bench.undo(false, None), [], "seed {seed}");

        let undone = bench.scan();
        bench.history = History::default();
        bench.history.add(0, bench.trees.diff(last_root, undone, false).unwrap());
        bench.undo(false, None);
        assert!(picture(&bench.root) == last, "seed {seed}");
    }
    assert!(changed > 130, "{changed}");
}

#[test]
fn any_folder_comes_back_from_its_archive() {
    for seed in 0..40 {
        let (mut bench, copy, mut random) =
            (Bench::new(), Bench::new(), fastrand::Rng::with_seed(seed));
        (0..60).for_each(|_| meddle(&bench.root, &mut random));
        bench.write(&format!("{}/{}", "d".repeat(150), "f".repeat(150)), "a long name");
        let (files, mut sent, mut fetched) =
            (LocalFiles::list(&bench.root, "".as_ref(), &[]).unwrap(), vec![], vec![]);
        pack(&mut sent, |it| it.add_files(&files)).unwrap();
        let root = unpack(&sent[..], &mut bench.trees, bench.limits).unwrap().root;
        pack(&mut fetched, |it| it.add_tree(&mut bench.trees, root)).unwrap();
        download(&fetched[..], &Manifest::default(), &copy.root, &[], false).unwrap();
        assert!(picture(&copy.root) == picture(&bench.root), "seed {seed}");
        for end in [0, 1, 512, sent.len() / 2, sent.len() - 1024] {
            assert!(
                unpack(&sent[..end], &mut bench.trees, bench.limits).is_err(),
                "seed {seed}, cut at {end}"
            );
        }
    }
}

#[test]
fn what_others_have_changed_is_left_and_named() {
    let mut bench = Bench::new();
    ["since", "between", "plain", "theirs"].iter().for_each(|it| bench.write(it, "first"));
    bench.call(|it| {
        ["since", "between", "plain", "new/ours"].iter().for_each(|path| it.write(path, "run"))
    });
    ["between", "theirs", "new/theirs"].iter().for_each(|it| bench.write(it, "person"));
    bench.call(|it| it.write("between", "run again"));
    bench.write("since", "person");
    let left: Vec<_> = bench
        .undo(false, None)
        .into_iter()
        .filter(|it| it.left.is_some())
        .map(|it| it.path)
        .collect();
    assert_eq!(left, ["between", "since"]);
    let texts = |bench: &Bench| {
        ["since", "between", "plain", "theirs", "new/ours", "new/theirs"]
            .map(|it| bench.read(it).unwrap_or_default())
    };
    assert_eq!(texts(&bench), ["person", "person", "first", "person", "", "person"]);
    bench.undo(true, None);
    assert_eq!(texts(&bench), ["first", "first", "first", "person", "", "person"]);
}

#[test]
fn what_is_not_captured_is_never_deleted_and_no_new_rule_hides_a_change() {
    let mut bench = Bench::new();
    bench.limits.file_bytes = 10;
    [
        (".gitignore", "*.log"),
        ("old.log", "kept"),
        ("code", "first"),
        ("shrinks", "over ten bytes"),
    ]
    .iter()
    .for_each(|(path, text)| bench.write(path, text));
    bench.call(|it| {
        [
            (".gitignore", "code"),
            ("code", "hidden"),
            ("out/large", "over ten bytes"),
            ("shrinks", "less"),
            (".git/HEAD", "x"),
        ]
        .iter()
        .for_each(|(path, text)| it.write(path, text))
    });
    let left: Vec<_> = bench
        .undo(true, None)
        .into_iter()
        .filter_map(|it| it.left.and(it.not_captured.map(|why| (it.path, why))))
        .collect();
    assert_eq!(left, ["out/large", "shrinks"].map(|it| (it.to_owned(), NotCaptured::TooLarge)));
    let texts =
        ["old.log", "code", "out/large", "shrinks", ".git/HEAD"].map(|it| bench.read(it).unwrap());
    assert_eq!(texts, ["kept", "first", "over ten bytes", "less", "x"]);
}

#[test]
fn a_limit_cuts_off_the_deepest_and_is_no_change() {
    let mut bench = Bench::new();
    bench.limits.entries = 8;
    (0..20).for_each(|it| bench.write(&format!("many/{it}"), ""));
    ["top", "few/one"].iter().for_each(|it| bench.write(it, "first"));
    assert_eq!(
        bench.scan_tracking(None, false).gaps.in_words().unwrap(),
        format!("many/ ({})", NotCaptured::WorkspaceTooLarge)
    );
    bench.call(|it| {
        (0..18).for_each(|number| fs::remove_file(it.root.join(format!("many/{number}"))).unwrap())
    });
    bench.call(|it| it.write("few/one", "second"));
    assert_eq!(bench.undo(false, None).iter().map(|it| &it.path).collect::<Vec<_>>(), ["few/one"]);
    assert_eq!(
        (bench.read("many/19").as_deref(), bench.read("few/one").as_deref()),
        (Some(""), Some("first"))
    );
}

#[test]
fn the_cache_trusts_only_a_file_that_has_settled_and_has_not_changed() {
    let second = 1_000_000_000;
    let (stat, node) =
        (Stat::new(0o100_644, 1, 7, (100, 5), (100, 5)), Node::Link { target: "x".into() });
    let look =
        |cache: &Cache, stat: &Stat, now: i128| cache.look_up("".as_ref(), "f".as_ref(), stat, now);
    let mut cache = Cache::default();
    assert_eq!(look(&cache, &stat, 100 * second + 1000), (None, None));
    assert_eq!(
        look(&cache, &Stat::new(0o100_644, 1, 7, (100, 0), (100, 0)), 101 * second),
        (None, None)
    );
    cache.replace(
        [(look(&cache, &stat, 101 * second).1.unwrap(), node.clone())].into(),
        Default::default(),
    );
    let cache = Cache::decode(&cache.encode().unwrap());
    assert_eq!(look(&cache, &stat, 200 * second).0, Some(node));
    for other in [
        Stat { size: 2, ..stat },
        Stat { inode: 8, ..stat },
        Stat { changed: 0, ..stat },
        Stat { modified: 0, ..stat },
        Stat { mode: 0o600, ..stat },
    ] {
        assert_eq!(look(&cache, &other, 200 * second).0, None);
    }
}

fn archive_of(entries: &[(&str, tar::EntryType, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(vec![]);
    for (path, kind, target) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(*kind);
        header.set_mode(0o4755);
        header.set_size(0);
        header.set_cksum();
        builder.append(&header, std::io::empty()).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn no_archive_writes_outside_its_folder() {
    use tar::EntryType::{Fifo, Link, Regular, Symlink};
    let bench = Bench::new();
    let outside = bench.root.with_file_name("outside");
    fs::create_dir(&outside).unwrap();
    let fetch = |entries: &[_]| {
        download(&archive_of(entries)[..], &Manifest::default(), &bench.root, &[], false)
    };
    for (entries, why) in [
        (&[("../outside/f", Regular, "")][..], "leads out"),
        (&[("/tmp/f", Regular, "")], "leads out"),
        (&[("l", Symlink, "../outside"), ("l/f", Regular, "")], "behind a link"),
        (&[("l/f", Regular, ""), ("l", Symlink, "../outside")], "behind a link"),
        (&[("h", Link, "../outside/f")], "leads out"),
        (&[("h", Link, "f")], "hard link"),
        (&[("p", Fifo, "")], "no file"),
    ] {
        let refusal = fetch(entries).unwrap_err().to_string();
        assert!(refusal.contains(why) && picture(&bench.root).is_empty(), "{refusal}");
    }
    symlink(&outside, bench.root.join("here")).unwrap();
    let done = fetch(&[("here/f", Regular, ""), ("g", Regular, "")]).unwrap();
    assert_eq!(done.changes.iter().filter(|it| it.left.is_some()).count(), 1);
    assert_eq!((picture(&outside).len(), picture(&bench.root)[Path::new("g")].0), (0, 0o100_755));
}

#[test]
fn a_download_brings_the_runs_changes_and_keeps_the_folders_own() {
    let (mut run, here, mut manifest, mut archive) =
        (Bench::new(), Bench::new(), Manifest::default(), vec![]);
    let paths = ["run's", "ours", "both", "deleted", "deleted and ours", ".git/config"];
    paths.iter().for_each(|path| [&run, &here].iter().for_each(|it| it.write(path, "first")));
    let before = run.scan_tracking(None, true).root;
    ["run's", "both", "new", ".git/config"].iter().for_each(|it| run.write(it, "run"));
    ["deleted", "deleted and ours"]
        .iter()
        .for_each(|it| fs::remove_file(run.root.join(it)).unwrap());
    let after = run.scan_tracking(None, true).root;
    add_to_manifest(&mut manifest, run.trees.diff(before, after, true).unwrap());
    pack(&mut archive, |it| it.add_tree(&mut run.trees, after)).unwrap();
    ["ours", "both", "deleted and ours"].iter().for_each(|it| here.write(it, "here"));

    let done = download(&archive[..], &manifest, &here.root, &[], false).unwrap();
    let left: Vec<_> =
        done.changes.iter().filter(|it| it.left.is_some()).map(|it| &it.path).collect();
    assert_eq!(left, ["both", "deleted and ours"]);
    assert_eq!((done.kept, done.repositories), (vec!["ours".into()], vec![".git".into()]));
    let texts = || paths.map(|it| here.read(it).unwrap_or_default());
    assert_eq!(texts(), ["run", "here", "here", "", "here", "first"]);
    download(&archive[..], &manifest, &here.root, &[], true).unwrap();
    assert_eq!(texts(), ["run", "first", "run", "", "", "first"]);
}

#[test]
fn a_git_file_counts_only_if_it_is_pointed_back_to() {
    let bench = Bench::new();
    let top = bench.root.to_str().unwrap();
    ["main/.git/HEAD", "main/.git/objects/x", "main/sub/x", "home/.git/HEAD", "home/notes/x"]
        .iter()
        .for_each(|it| bench.write(it, ""));
    bench.write("main/.git/worktrees/w/gitdir", &format!("{top}/linked/.git\n"));
    for folder in ["linked", "forged"] {
        bench.write(&format!("{folder}/.git"), &format!("gitdir: {top}/main/.git/worktrees/w\n"));
    }
    bench.write("direct/.git", "gitdir: ../main/.git\n");
    bench.write("main/.git/config", "[core]\n");
    let find =
        |folder: &str| project::find(&bench.root.join(folder), Some(&bench.root.join("home")));
    for (folder, root, name) in [
        ("main/sub", "main", "main"),
        ("linked", "linked", "main"),
        ("forged", "forged", "forged"),
        ("home/notes", "home/notes", "home/notes"),
    ] {
        assert_eq!(
            (find(folder).root, find(folder).name().to_owned()),
            (format!("{top}/{root}"), format!("{top}/{name}"))
        );
    }
    assert_eq!(
        ["forged", "direct"].map(|it| project::Repository::at(&bench.root.join(it))),
        [None, None]
    );
}

#[test]
fn old_versions_of_a_folder_do_not_stay_in_memory() {
    let mut bench = Bench::new();
    let mut versions = vec![];
    for text in ["one", "two", "three"] {
        bench.write("src/changing", text);
        let (before, root) = (bench.newest.unwrap_or_default(), bench.scan());
        bench.trees.diff(before, root, false).unwrap();
        versions.push((root, Arc::downgrade(&bench.trees.folder(root).unwrap())));
    }
    let held = || versions.iter().map(|(_, it)| it.upgrade().is_some()).collect::<Vec<_>>();
    assert_eq!(held(), [false, true, true]);

    let (mut visited, mut blobs) = Default::default();
    bench.trees.mark(versions[2].0, &mut visited, &mut blobs).unwrap();
    assert_eq!(held(), [false; 3]);

    let first = bench.trees.find(versions[0].0, Path::new("src/changing")).unwrap().unwrap();
    assert_eq!(bench.trees.read(&first.node).unwrap(), b"one");
}
