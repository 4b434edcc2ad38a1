//! Workflows. A turn of such a run works its steps, and each step that touches the world is a child
//! run. So a step is checked, recorded and recovered as any other run is.

mod changes;
mod fold;
mod keys;
mod moves;
mod rounds;
mod signals;
mod steps;
mod stopping;

pub(crate) use self::fold::{
    expanded, finished, legacy, rewound, started, timer_fired, turn_started,
};
pub(crate) use self::moves::{advance, pending};
pub(crate) use self::steps::{conclude, end_step, open};

pub(crate) use self::stopping::{cancel, stopped, time_out};

pub(crate) use self::rounds::{judge, judged};

pub(crate) use self::keys::{ask_for_key, set_key};

pub(crate) use self::signals::{receive, received, waiting};

pub(crate) use self::changes::changed;
