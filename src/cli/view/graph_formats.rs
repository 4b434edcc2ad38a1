//! The learning graph for Graphviz and Mermaid. In both, a label stays text whatever it holds.

use std::collections::HashMap;

use kiroku_schemas::learning::{EdgeKind, GraphNode, GraphObject, NodeKind};

use super::graph::{short_id, words};
use crate::cli::output::escape_for_terminal;

fn label(node: &GraphNode) -> String {
    escape_for_terminal(&if node.kind == NodeKind::Run {
        format!("{} {}", short_id(node), node.label)
    } else {
        node.label.clone()
    })
}

fn has_direction(kind: EdgeKind) -> bool {
    !matches!(kind, EdgeKind::UsedTogether | EdgeKind::Related)
}

pub(in crate::cli) fn dot(graph: &GraphObject) -> String {
    let quoted = |text: &str| {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"))
    };
    let mut lines = vec!["digraph learning {".to_owned(), "  rankdir=LR;".to_owned()];
    lines.extend(graph.nodes.iter().map(|node| {
        let shape = match node.kind {
            NodeKind::Skill => "shape=box, style=\"rounded,bold\"",
            NodeKind::Memory => "shape=note",
            NodeKind::Run => "shape=plaintext",
        };
        format!("  {} [label={}, {shape}];", quoted(&node.id), quoted(&label(node)))
    }));
    lines.extend(graph.edges.iter().map(|edge| {
        let style = if has_direction(edge.kind) { "" } else { ", dir=none, style=dashed" };
        format!(
            "  {} -> {} [label=\"{}\"{style}];",
            quoted(&edge.source),
            quoted(&edge.target),
            label_of(edge)
        )
    }));
    lines.join("\n") + "\n}"
}

pub(in crate::cli) fn mermaid(graph: &GraphObject) -> String {
    let escape = |it: char| {
        if it.is_ascii_punctuation() && !"-.,".contains(it) {
            format!("#{};", u32::from(it))
        } else {
            it.into()
        }
    };
    let (mut numbers, mut lines) = (HashMap::new(), vec!["graph LR".to_owned()]);
    for (number, node) in graph.nodes.iter().enumerate() {
        numbers.insert(&node.id, number);
        let (open, close) = match node.kind {
            NodeKind::Skill => ("([", "])"),
            NodeKind::Memory => ("[/", "/]"),
            NodeKind::Run => ("[", "]"),
        };
        lines.push(format!(
            "  n{number}{open}\"{}\"{close}",
            label(node).chars().map(escape).collect::<String>()
        ));
    }
    lines.extend(graph.edges.iter().filter_map(|edge| {
        let line = if has_direction(edge.kind) { "-->" } else { "-.-" };
        Some(format!(
            "  n{} {line}|{}| n{}",
            numbers.get(&edge.source)?,
            label_of(edge),
            numbers.get(&edge.target)?
        ))
    }));
    lines.join("\n")
}

fn label_of(edge: &kiroku_schemas::learning::GraphEdge) -> String {
    let outcome = edge.outcome.map(|it| format!(", {}", kiroku_schemas::text::word(it)));
    format!("{}{}", words(edge.kind), outcome.unwrap_or_default())
}
