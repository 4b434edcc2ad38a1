//! Reads that the kernel can answer from memory, which take less time than it takes to wake another thread.

use std::io;
use std::path::Path;

/// The bytes of a small file that has one name, or else that it is not there. `None` if finding out
/// would wait for a disk, or follow a link.
#[cfg(target_os = "linux")]
pub(super) fn from_memory(path: &Path) -> Option<io::Result<Vec<u8>>> {
    use rustix::fs::{
        AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags, openat2, statx,
    };
    use rustix::io::{Errno, ReadWriteFlags, preadv2};

    const SMALL_BYTES: usize = 64 << 10;

    let resolve = ResolveFlags::CACHED | ResolveFlags::NO_SYMLINKS;
    let open = |flags| openat2(CWD, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve);
    let place = match open(OFlags::PATH) {
        Err(Errno::NOENT) => return Some(Err(Errno::NOENT.into())),
        place => place.ok()?,
    };
    let wanted = StatxFlags::TYPE | StatxFlags::NLINK | StatxFlags::SIZE;
    let stat = statx(place, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted).ok()?;
    let size = usize::try_from(stat.stx_size).ok().filter(|it| *it <= SMALL_BYTES)?;
    // Opening a file asks its server on NFS, SMB and sshfs, which have no device. Neither have btrfs,
    // tmpfs and overlays, which lose only speed.
    let is_file = FileType::from_raw_mode(stat.stx_mode.into()) == FileType::RegularFile;
    if !is_file || stat.stx_nlink != 1 || stat.stx_dev_major == 0 {
        return None;
    }
    let (file, mut bytes) = (open(OFlags::RDONLY | OFlags::NONBLOCK).ok()?, vec![0; size + 1]);
    let count = preadv2(file, &mut [io::IoSliceMut::new(&mut bytes)], 0, ReadWriteFlags::NOWAIT);
    bytes.truncate(size);
    (count == Ok(size)).then_some(Ok(bytes))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn from_memory(_: &Path) -> Option<io::Result<Vec<u8>>> {
    None
}

#[cfg(target_os = "linux")]
#[test]
fn only_what_is_small_and_on_a_device_and_behind_no_link_is_read() {
    use std::os::unix::fs::MetadataExt as _;

    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let [small, large, link, one, other] =
        ["small", "large", "link", "one", "other"].map(|name| root.join(name));
    std::fs::write(&small, "text").unwrap();
    std::fs::write(&large, vec![0; 1 << 20]).unwrap();
    std::os::unix::fs::symlink(&small, &link).unwrap();
    std::fs::write(&one, "").and_then(|()| std::fs::hard_link(&one, &other)).unwrap();
    for path in [&*large, &*link, &*other, &*root, Path::new("/proc/version")] {
        assert!(from_memory(path).is_none(), "{path:?}");
    }
    // A lookup that meets a mount or a rename elsewhere is refused, so it has several tries.
    let has_device = rustix::fs::major(small.metadata().unwrap().dev()) != 0;
    let read = (0..100).find_map(|_| from_memory(&small)).map(Result::unwrap);
    assert_eq!(read, has_device.then(|| b"text".to_vec()));
}
