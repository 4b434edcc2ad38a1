//! Kiroku's operations for one principal. Each authorises, and then makes one command or one query.

mod actions;
mod doctor;
mod gateway;
mod host;
mod import;
mod library;
mod operations;
mod queries;
mod service;

pub use doctor::{doctor, examine_model, model_choices, sandbox_available};
pub use host::{Bundle, Host};
pub use import::import_hermes;
use kiroku_api::{Error, ErrorCode, Result};
use service::Service;
