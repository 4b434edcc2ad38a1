//! What is learned: skills and memories with their histories, how they have fared, and their graph.
//!
//! Skills and memories are both *lessons*, and share their events and rules. Only [`folder`] and
//! [`Profile`] touch the disk, and nothing here knows the store.

pub mod bundled;
mod collection;
mod diff;
mod edit;
pub mod folder;
mod front_matter;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod graph;
mod lesson;
mod mentions;
mod names;
mod outcomes;
mod profile;
pub mod prompt;

mod recall;
mod rules;
pub mod search;
pub mod trials;

pub use collection::skills_in;
pub use diff::diff;
pub use edit::{MemoryAction, MemoryEdit, SkillAction, SkillEdit, check_memory};
pub use front_matter::{Fault, FrontMatter};
pub use graph::LearningGraph;
pub use lesson::{Body, Files, Lesson, LessonSummary, Proposal};
pub use names::{SKILL_FILE, is_inner_path, name_for};
pub use outcomes::{RunSummary, Uses};
pub use profile::{Drift, Profile};

pub use rules::Draft;
