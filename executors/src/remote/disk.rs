//! A workspace on the far side, for snapshots. `shell/disk.sh` is the other half.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kiroku_files::archive::pack;
use kiroku_files::{Content, Contents, Disk, Error, Kind, Listing, Result, Stat, Step, Take};
use kiroku_schemas::files::NotCaptured;
use tar::EntryType;
use tokio::runtime::Handle;

use super::RemoteExecutor;
use super::remote_script::{RemoteScript, Reply};
use crate::ExecutorError;

const DISK: &str = include_str!("shell/disk.sh");
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_LISTING_BYTES: usize = 15 << 20;
const PART_MIB: u64 = 8;
const PART_BYTES: u64 = PART_MIB << 20;
/// Of the paths on one command line.
const MAX_ARGUMENT_BYTES: usize = 100 << 10;
/// Folders are listed ahead of being asked for, but for these, which are mostly ignored.
const RARELY_WANTED: [&str; 6] = [".git", ".venv", "__pycache__", "node_modules", "target", "venv"];
const LEVELS_AHEAD: usize = 6;
const LEVELS_AHEAD_OF_ALL: usize = 30;

type Listed = std::result::Result<Listing, NotCaptured>;

pub struct RemoteDisk {
    executor: RemoteExecutor,
    runtime: Handle,
    is_whole: bool,
    levels: usize,
    ahead: HashMap<PathBuf, Listed>,
}

fn argument(path: &Path) -> PathBuf {
    Path::new(".").join(path)
}

fn path_in(bytes: &[u8]) -> PathBuf {
    Path::new(OsStr::from_bytes(bytes)).iter().filter(|it| *it != ".").collect()
}

/// Splits off as many as one script takes, and at least one.
fn one_script<'a, T>(items: &mut &'a [T], path_and_size: impl Fn(&T) -> (&Path, u64)) -> &'a [T] {
    let (mut names, mut bytes) = (0, 0);
    let fits = |item: &&T| {
        let (path, size) = path_and_size(item);
        // An archive has up to three blocks for each beyond its bytes.
        (names, bytes) = (names + path.as_os_str().len() + 3, bytes + size + 1536);
        names <= MAX_ARGUMENT_BYTES && bytes <= PART_BYTES
    };
    let (first, rest) =
        items.split_at(items.iter().take_while(fits).count().max(1).min(items.len()));
    *items = rest;
    first
}

impl RemoteDisk {
    /// It blocks, and belongs on a thread that may. With `is_whole`, ignored folders will be listed too.
    pub fn new(executor: RemoteExecutor, is_whole: bool) -> Self {
        let levels = if is_whole { LEVELS_AHEAD_OF_ALL } else { LEVELS_AHEAD };
        Self { executor, runtime: Handle::current(), is_whole, levels, ahead: HashMap::new() }
    }

    fn send(&self, write: impl FnOnce(&mut RemoteScript)) -> Result<Reply> {
        let mut script = self.executor.remote_script(&[DISK]);
        script.call("in_workspace", [&self.executor.address.workspace]);
        write(&mut script);
        let reply = match self.runtime.block_on(self.executor.send(&script, PATIENCE, &mut false)) {
            Err(ExecutorError::Gone) => return Err(Error::Gone),
            reply => reply.map_err(|why| Error::Disk(why.to_string()))?,
        };
        let why = match reply.0.first().map(|it| (it.tag.as_str(), &it.argument)) {
            Some(("lacks", tool)) => format!("the sandbox lacks the utility `{tool}`"),
            Some(("no_workspace", _)) => "its folder is gone".to_owned(),
            Some(("no_room", _)) => "the sandbox's disk is full".to_owned(),
            _ => return Ok(reply),
        };
        Err(Error::Disk(why))
    }

    /// Lists these folders, and some levels below them.
    fn look_ahead(&mut self, folders: &[&Path]) -> Result<()> {
        let pruned = RARELY_WANTED.iter().filter(|_| !self.is_whole);
        let mut arguments = vec![OsString::from(MAX_LISTING_BYTES.to_string())];
        arguments.extend(folders.iter().map(|it| argument(it).into()));
        arguments
            .extend(["-mindepth", "1", "-maxdepth", &self.levels.to_string(), "("].map(Into::into));
        arguments.extend(
            pruned.clone().flat_map(|name| ["-name", name, "-prune", "-o"]).map(Into::into),
        );
        arguments.extend(["-name", "*", "-o", "!", "-name", "*", ")"].map(Into::into));
        let reply = self.send(|script| _ = script.call("list_entries", arguments))?;

        let body = |tag| reply.first(tag).map_or(&[][..], |it| &it.body);
        let mut lines = records(body("entries"));
        let Some(status) = lines.pop().and_then(|last| last.strip_prefix(b"end ")) else {
            return self.look_at_less(folders);
        };
        let seconds = reply.first("time").and_then(|it| it.argument.parse::<i128>().ok());
        let empty = || Listing { time: seconds.unwrap_or(0) * 1_000_000_000, ..Listing::default() };
        // Each with how many levels below it have been listed.
        let mut listed: HashMap<_, _> =
            folders.iter().map(|it| (it.to_path_buf(), (self.levels, empty()))).collect();
        for (path, stat) in lines.into_iter().filter_map(entry_in) {
            let Some(((levels, listing), name)) =
                path.parent().and_then(|it| listed.get_mut(it)).zip(path.file_name())
            else {
                continue;
            };
            listing.entries.push((name.to_owned(), stat));
            let below = *levels - 1;
            if stat.kind == Kind::Folder && below > 0 && !pruned.clone().any(|it| name == *it) {
                listed.insert(path, (below, empty()));
            }
        }
        let mut archives = tar::Archive::new(body("ignore_files"));
        archives.set_ignore_zeros(true);
        for mut file in archives.entries()?.map_while(io::Result::ok) {
            let (path, mut bytes) = (path_in(&file.path_bytes()), vec![]);
            if let Some((_, listing)) = path.parent().and_then(|it| listed.get_mut(it)) {
                file.read_to_end(&mut bytes)?;
                listing.ignore_file = Some(kiroku_schemas::text::decode(&bytes).text);
            }
        }
        // A folder that could not be read looks empty, and must not be taken for that.
        let doubtful = listed.iter().filter(|(_, (_, it))| status != b"0" && it.entries.is_empty());
        let doubtful: Vec<_> = doubtful.map(|(path, _)| path.clone()).collect();
        self.ahead.extend(listed.into_iter().map(|(path, (_, listing))| (path, Ok(listing))));
        let mut rest = doubtful.as_slice();
        while !rest.is_empty() {
            let some = one_script(&mut rest, |it| (it, 0)).iter().map(|it| argument(it));
            let reply = self.send(|script| _ = script.call("list_closed", some))?;
            self.ahead.extend(
                reply.all("closed").map(|it| (path_in(&it.body), Err(NotCaptured::Unreadable))),
            );
        }
        Ok(())
    }

    /// After a listing that was too long for one answer.
    fn look_at_less(&mut self, folders: &[&Path]) -> Result<()> {
        if self.levels > 1 {
            self.levels = 1;
            return self.look_ahead(folders);
        } else if let [_, _, ..] = folders {
            // The rest would be more than a snapshot has room for, or nearly.
            self.look_ahead(folders.split_at(folders.len() / 2).0)?;
        }
        for folder in folders {
            self.ahead.entry(folder.to_path_buf()).or_insert(Err(NotCaptured::WorkspaceTooLarge));
        }
        Ok(())
    }

    /// Returns whether to go on.
    fn read_small(
        &self,
        first: usize,
        files: &[(PathBuf, Stat)],
        take: &mut Take<'_>,
    ) -> Result<bool> {
        let reply = self.send(|script| {
            _ = script.call("pack_files", files.iter().map(|(it, _)| argument(it)))
        })?;
        let places: HashMap<_, _> = files.iter().map(|(path, _)| path).zip(first..).collect();
        let mut archive = tar::Archive::new(reply.first("archive").map_or(&[][..], |it| &it.body));
        // A file's second name comes as a link to its first.
        let mut contents = HashMap::<PathBuf, Vec<u8>>::new();
        for mut entry in archive.entries()?.map_while(io::Result::ok) {
            let (path, target) = (
                path_in(&entry.path_bytes()),
                entry.link_name_bytes().unwrap_or_default().into_owned(),
            );
            let (Some(place), mut bytes) = (places.get(&path), vec![]) else { continue };
            let flow = match entry.header().entry_type() {
                EntryType::Symlink => {
                    take(*place, Content::Link(OsStr::from_bytes(&target).to_owned()))?
                }
                EntryType::Link if let Some(bytes) = contents.get(&path_in(&target)) => {
                    take(*place, Content::File(&mut bytes.as_slice()))?
                }
                EntryType::Regular if entry.read_to_end(&mut bytes)? as u64 == entry.size() => {
                    take(
                        *place,
                        Content::File(&mut contents.entry(path).or_insert(bytes).as_slice()),
                    )?
                }
                _ => continue,
            };
            if flow.is_break() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn records(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut all = vec![];
    while let Some((record, rest)) =
        memchr::memmem::find(bytes, b"//\n").map(|end| bytes.split_at(end))
    {
        all.push(record);
        bytes = rest.get(3..).unwrap_or_default();
    }
    all
}

fn entry_in(record: &[u8]) -> Option<(PathBuf, Stat)> {
    let mut fields = record.splitn(6, |byte| *byte == b' ');
    let mut number = |radix| i128::from_str_radix(str::from_utf8(fields.next()?).ok()?, radix).ok();
    let (mode, size, inode) =
        (number(16)?.try_into().ok()?, number(10)?.try_into().ok()?, number(10)? as u64);
    let (modified, changed) = (number(10)?.try_into().ok()?, number(10)?.try_into().ok()?);
    Some((path_in(fields.next()?), Stat::new(mode, size, inode, (modified, 0), (changed, 0))))
}

/// A file that is fetched a part at a time.
struct Download<'a> {
    disk: &'a RemoteDisk,
    path: PathBuf,
    parts: u64,
    part: io::Cursor<Vec<u8>>,
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.parts == 0 || self.part.position() == PART_BYTES {
            let arguments = [
                self.path.clone(),
                (self.parts * PART_MIB).to_string().into(),
                PART_MIB.to_string().into(),
            ];
            let mut reply = self
                .disk
                .send(|script| _ = script.call("read_part", arguments))
                .map_err(io::Error::other)?;
            self.part = io::Cursor::new(reply.0.pop().ok_or(io::ErrorKind::PermissionDenied)?.body);
            self.parts += 1;
        }
        self.part.read(buffer)
    }
}

/// An archive that is sent a part at a time.
struct Upload<'a> {
    disk: &'a RemoteDisk,
    name: &'a str,
    parts: u64,
    part: Vec<u8>,
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() as u64 >= PART_BYTES {
            let sent = self.disk.send(|script| self.hand_over(script));
            sent.map_err(io::Error::other)?;
        }
        self.part.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload<'_> {
    fn hand_over(&mut self, script: &mut RemoteScript) {
        script.call(
            "receive_part",
            [format!("{}.{:06}", self.name, self.parts), self.part.len().to_string()],
        );
        (script.payload, self.parts) = (std::mem::take(&mut self.part), self.parts + 1);
    }
}

impl Disk for RemoteDisk {
    fn list(&mut self, folders: &[&Path], _most: usize) -> Result<Vec<Listed>> {
        let unknown: Vec<_> =
            folders.iter().copied().filter(|it| !self.ahead.contains_key(*it)).collect();
        let mut rest = unknown.as_slice();
        while !rest.is_empty() {
            self.look_ahead(one_script(&mut rest, |it| (it, 0)))?;
        }
        Ok(folders
            .iter()
            .map(|it| self.ahead.remove(*it).unwrap_or(Err(NotCaptured::Unreadable)))
            .collect())
    }

    fn read(&mut self, files: &[(PathBuf, Stat)], take: &mut Take<'_>) -> Result<()> {
        // A scan ends with this, and the next must see what has changed since.
        self.ahead.clear();
        let mut rest = files;
        while !rest.is_empty() {
            let first = files.len() - rest.len();
            let goes_on = match one_script(&mut rest, |(path, stat)| (path, stat.size)) {
                [(path, stat)] if stat.size > PART_BYTES => {
                    let file = Download {
                        disk: self,
                        path: argument(path),
                        parts: 0,
                        part: io::Cursor::default(),
                    };
                    match take(first, Content::File(&mut file.take(stat.size))) {
                        Err(Error::Io(why)) if why.kind() == io::ErrorKind::PermissionDenied => {
                            true
                        }
                        flow => flow?.is_continue(),
                    }
                }
                some => self.read_small(first, some, take)?,
            };
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    /// A plan removes before it makes, and sets modes first and last. So the files go in one archive, after the last of them.
    fn apply(&mut self, steps: &[Step], contents: &mut dyn Contents) -> Result<Vec<String>> {
        let name =
            format!("{}/kiroku-{}", self.executor.address.temp, uuid::Uuid::now_v7().simple());
        let mut upload = Upload { disk: self, name: &name, parts: 0, part: vec![] };
        pack(&mut upload, |packer| {
            steps.iter().try_for_each(|step| {
                if let Step::Write(path, entry) = step {
                    packer.add(path, entry, contents)
                } else {
                    Ok(())
                }
            })
        })?;
        let last_write = steps.iter().rposition(|it| matches!(it, Step::Write(..)));
        let reply = self.send(|script| {
            last_write.inspect(|_| upload.hand_over(script));
            for (place, step) in steps.iter().enumerate() {
                let path = argument(step.path());
                match step {
                    Step::RemoveFile(_) => script.call("attempt rm -f", [path]),
                    Step::RemoveFolder(_) => script.call("attempt rmdir", [path]),
                    Step::MakeFolder(_) => script.call("attempt mkdir -p", [path]),
                    // With five digits, GNU's chmod also clears set-group-ID.
                    Step::SetFolderMode(_, mode) => {
                        script.call("attempt chmod", [format!("{mode:05o}").into(), path])
                    }
                    Step::Write(..) if last_write == Some(place) => {
                        script.call("attempt unpack_parts", [&name])
                    }
                    Step::Write(..) => continue,
                };
            }
            script.call("report", [""; 0]);
        })?;
        Ok(reply
            .all("failures")
            .flat_map(|it| it.line().lines().map(str::to_owned).collect::<Vec<_>>())
            .collect())
    }
}
