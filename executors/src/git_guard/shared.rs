//! Guards that are at work in one folder at once go by the first one's picture of it. One that took
//! its own might find a hook that another is about to remove, and would put that back.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use super::{Picture, Scope};

/// While any of these lives, the picture holds.
pub(super) struct Share {
    picture: PathBuf,
    users: File,
}

impl Share {
    /// The picture that is in use, or else a new one, which is then that.
    pub(super) fn join(
        scope: &Scope,
        take: impl FnOnce() -> Picture,
    ) -> io::Result<(Self, Picture)> {
        let path = &scope.shared;
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let (door, users) = (
            File::create(path.with_extension("door"))?,
            File::create(path.with_extension("users"))?,
        );
        door.lock()?;
        let picture = match users.try_lock().err().and_then(|_| read(path)) {
            Some(picture) => picture,
            None => {
                let picture = take();
                fs::write(path, serde_json::to_vec(&picture)?)?;
                picture
            }
        };
        users.lock_shared()?;
        Ok((Self { picture: path.clone(), users }, picture))
    }

    /// The one that is in use, for a guard that is over in a moment.
    pub(super) fn borrow(scope: &Scope) -> Option<Picture> {
        File::open(scope.shared.with_extension("users")).ok()?.try_lock().err()?;
        read(&scope.shared)
    }
}

fn read(path: &std::path::Path) -> Option<Picture> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// A repository's settings may have a token in them, so the last one removes the picture.
impl Drop for Share {
    fn drop(&mut self) {
        let Ok(door) = File::open(self.picture.with_extension("door")) else { return };
        if door.lock().is_ok() && self.users.try_lock().is_ok() {
            let _ = fs::remove_file(&self.picture);
        }
        let _ = self.users.unlock();
    }
}
