//! A server that is short of disk or descriptors takes up no work until that has passed.

use std::sync::atomic::Ordering;

use tracing::{info, warn};

use super::{Engine, Node, lock};
use crate::Error;
use crate::shortage::{self, Disk, Shortage};

impl Engine {
    /// A server goes by its last look, which is at most a poll old.
    pub(super) fn shortage(&self) -> Option<Shortage> {
        match self.serves.load(Ordering::Relaxed) {
            true => *lock(&self.shortage),
            false => Disk::of(&self.home)?.shortage(),
        }
    }

    pub(super) fn look_for_shortage(&self) -> Option<Shortage> {
        let found = shortage::of_machine(&self.home);
        match (std::mem::replace(&mut *lock(&self.shortage), found), found) {
            (before, Some(now)) if before != found => {
                warn!(why = %now, "runs wait, and no new one is taken")
            }
            (Some(_), None) => info!("the machine has room again, and runs go on"),
            _ => {}
        }
        found
    }

    /// Whether trying again would not help. A shortage looks like that, and passes.
    pub(super) fn is_fault_of_setup(&self, error: &Error) -> bool {
        let is_short =
            || shortage::is_named_in(&error.to_string()) || self.look_for_shortage().is_some();
        error.is_about_setup() && !(self.serves.load(Ordering::Relaxed) && is_short())
    }

    pub(super) fn fill_reserve(&self) {
        // Not every file system can set room aside.
        let _ = Disk::of(&self.home).map(|it| it.fill_reserve());
    }
}

impl Node {
    pub fn shortage(&self) -> Option<Shortage> {
        self.engine.shortage()
    }
}
