//! The real binary, run as a user runs it. These tests are one program, since linking is slow.

#![allow(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, reason = "how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod alarms;
mod approvals;
mod architecture;
mod audit;
mod browser;
mod budgets;
mod cancel;
mod cluster;
mod commands;
mod crashes;
mod cron;
mod dead_mounts;
mod documents;
mod editing;
mod entrances;
mod environment;
mod executors;
mod files;
mod gateway;
mod http;
mod learning;
mod log;
mod machines;
mod manual;
mod mcp;
mod migrate;
mod models;
mod network;
mod openai;
mod piping;
mod plugins;
mod providers;
mod queue;
mod races;
mod real_model;
mod releases;
mod remote;
mod restore;
mod retry;
mod sandbox;
mod scratch;
mod secrets;
mod settings;
mod shortages;
mod subagents;
mod teams;
mod telemetry;
mod tools;
mod verify;
mod web;
mod workflows;
