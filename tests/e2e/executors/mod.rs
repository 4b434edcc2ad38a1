//! One behaviour on every executor, and then what is particular to each.

mod background;
mod commands;
mod files;
mod hints;
mod recovery;
mod scripts;
mod secrets;
mod snapshots;

mod cloud;
mod containers;
mod docker;
mod ssh;
