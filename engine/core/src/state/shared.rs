//! Copy on write, for the parts of a run's state that grow with it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Clones share it until one of them changes it, so that reading a long run copies none of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shared<T>(Arc<T>);

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}
