//! The learning graph for a terminal: each skill and memory, with its edges below it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use kiroku_schemas::RunId;
use kiroku_schemas::api::{RunOutcome, RunStatus};
use kiroku_schemas::events::Rating;
use kiroku_schemas::learning::{
    EdgeKind, Evidence, GraphNode, GraphObject, GraphStats, NodeKind, Saved,
};
use kiroku_schemas::text::{count, grouped};

use super::{lessons, one_line};
use crate::cli::output::{ACTION, BAD, BOLD, DIM, GOOD, NOTICE, escape_for_terminal, paint};

/// Of one kind, for one node. The exports have them all.
const RUNS_SHOWN: usize = 3;
const NAMES_SHOWN: usize = 5;
const LONGEST_BAR: usize = 12;
const LEGEND: &str =
    "● skill  ◆ memory  ▇ uses  runs: ✓ succeeded  ✗ failed  ○ unchecked  - cancelled  … under way";

/// A node's neighbours, each with the edge's weight.
type Links<'a> = BTreeMap<EdgeKind, Vec<(&'a GraphNode, u32)>>;

pub(super) fn words(kind: EdgeKind) -> &'static str {
    match kind {
        EdgeKind::LearnedFrom => "learned from",
        EdgeKind::UsedIn => "used in",
        EdgeKind::UsedTogether => "used with",
        EdgeKind::Related => "related to",
        EdgeKind::Mentions => "mentions",
        EdgeKind::TriedOn => "tried on",
    }
}

fn memories(number: usize) -> String {
    if number == 1 { "1 memory".to_owned() } else { format!("{} memories", grouped(number as u64)) }
}

pub(super) fn short_id(node: &GraphNode) -> String {
    node.id.parse::<RunId>().map_or_else(
        |_| node.id.split_once(':').map_or("", |(_, name)| name).to_owned(),
        |run| run.short(),
    )
}

fn headline(node: &GraphNode) -> String {
    let (label, details) = (escape_for_terminal(&one_line(&node.label, 240)), &node.details);
    let (mark, rest) = match (node.kind, details.rating, details.status) {
        (NodeKind::Skill, ..) => {
            return format!("{} {}", paint(ACTION, "●"), paint(BOLD, &node.label));
        }
        (NodeKind::Memory, ..) => {
            return format!("{} {label} {}", paint(NOTICE, "◆"), paint(DIM, short_id(node)));
        }
        (_, Some(Rating::Good), _) => (paint(GOOD, "✓"), " · rated good"),
        (_, Some(Rating::Bad), _) => (paint(BAD, "✗"), " · rated bad"),
        _ if details.outcome == Some(RunOutcome::Succeeded) => (paint(GOOD, "✓"), " · verified"),
        (_, _, Some(RunStatus::Completed)) => (paint(DIM, "○"), " · unchecked"),
        (_, _, Some(RunStatus::Failed)) => (paint(BAD, "✗"), " · failed"),
        (_, _, Some(_)) => (paint(DIM, "-"), " · cancelled"),
        (_, _, None) => (paint(DIM, "…"), ""),
    };
    format!("{mark} {} {label}{}", paint(DIM, short_id(node)), paint(DIM, rest))
}

pub(in crate::cli) fn text(graph: &GraphObject) -> String {
    let nodes: HashMap<_, _> = graph.nodes.iter().map(|node| (node.id.as_str(), node)).collect();
    let mut links = HashMap::<&str, Links<'_>>::new();
    for edge in &graph.edges {
        let Some((source, target)) = nodes.get(&*edge.source).zip(nodes.get(&*edge.target)) else {
            continue;
        };
        let ends = [(source, target)]
            .into_iter()
            .chain((target.kind == NodeKind::Skill).then_some((target, source)));
        ends.for_each(|(from, to)| {
            links.entry(&from.id).or_default().entry(edge.kind).or_default().push((to, edge.weight))
        });
    }
    let none = Links::new();
    let links_of = |node: &GraphNode| links.get(&*node.id).unwrap_or(&none);
    let uses = |node: &GraphNode| links_of(node).get(&EdgeKind::UsedIn).map_or(0, Vec::len);

    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for node in graph.nodes.iter().filter(|node| node.kind != NodeKind::Run) {
        let title = match (node.kind, node.details.category.as_deref()) {
            (NodeKind::Skill, category) => {
                category.map_or("Skills".to_owned(), |it| format!("Skills: {it}"))
            }
            (_, Some("user")) => "About the user".to_owned(),
            _ => "Notes".to_owned(),
        };
        groups.entry((node.kind, title)).or_default().push(node);
    }
    let number = |kind| graph.nodes.iter().filter(|node| node.kind == kind).count();
    let totals = format!(
        "{} · {} · {}",
        count(number(NodeKind::Skill), "skill"),
        memories(number(NodeKind::Memory)),
        count(number(NodeKind::Run), "run")
    );
    let (most_uses, mut lines) = (
        graph.nodes.iter().map(uses).max().unwrap_or(0),
        Vec::from_iter(graph.nodes.first().map(|_| paint(DIM, totals))),
    );
    for ((_, title), mut members) in groups {
        members.sort_by_key(|node| (Reverse(uses(node)), node.time));
        lines.push(format!("\n{}", paint(BOLD, title)));
        for node in members {
            lines.push(format!("  {}{}", headline(node), summary(node, uses(node), most_uses)));
            let rows = rows(node, links_of(node));
            let branch = |number: usize| if number == rows.len() { "└" } else { "├" };
            lines.extend((1..).zip(&rows).map(|(number, (words, row))| {
                format!("  {} {row}", paint(DIM, format!("{} {words:12}", branch(number))))
            }));
        }
    }
    lines.extend(graph.nodes.first().map(|_| format!("\n{}", paint(DIM, LEGEND))));
    lines.join("\n")
}

fn summary(node: &GraphNode, uses: usize, most_uses: usize) -> String {
    let (details, is_skill) = (&node.details, node.kind == NodeKind::Skill);
    let facts = [
        is_skill.then(|| if uses == 0 { "not used yet".to_owned() } else { count(uses, "use") }),
        details
            .revision
            .filter(|revision| *revision > 1)
            .map(|revision| format!("revision {revision}")),
        details.author.map(|author| lessons::author(author).to_owned()),
        details.pinned.then(|| "pinned".to_owned()),
    ];
    let bar = "▇".repeat((uses * LONGEST_BAR).div_ceil(most_uses.max(LONGEST_BAR)));
    let facts = facts.into_iter().flatten().collect::<Vec<_>>().join(" · ");
    format!(
        "  {}{}{}",
        paint(ACTION, &bar),
        if bar.is_empty() { "" } else { " " },
        paint(DIM, facts)
    )
}

fn rows(node: &GraphNode, links: &Links<'_>) -> Vec<(&'static str, String)> {
    let mut rows = Vec::from_iter(
        node.details.trial.as_ref().map(|it| ("in a trial", super::trials::verdict(it))),
    );
    rows.extend(node.details.saved.filter(|it| it.runs > 0).map(
        |Saved { runs, failures, steps, tokens }| {
            (
                "has saved",
                format!(
                    "about {failures} failures, {steps} steps and {tokens} tokens in {}",
                    count(runs, "run")
                ),
            )
        },
    ));
    // The trial's row stands for those.
    for (kind, others) in links.iter().filter(|(kind, _)| **kind != EdgeKind::TriedOn) {
        let mut others = others.clone();
        others.sort_by_key(|(other, weight)| Reverse((*weight, other.time)));
        let is_reversed = *kind == EdgeKind::Mentions && node.kind == NodeKind::Skill;
        let more = |shown: usize| {
            others
                .len()
                .checked_sub(shown)
                .filter(|it| *it > 0)
                .map(|it| paint(DIM, format!("and {} more", grouped(it as u64))))
        };
        let lines: Vec<_> = if is_reversed
            || matches!(kind, EdgeKind::LearnedFrom | EdgeKind::UsedIn)
        {
            others
                .iter()
                .take(RUNS_SHOWN)
                .map(|(other, _)| headline(other))
                .chain(more(RUNS_SHOWN))
                .collect()
        } else {
            let name = |(other, weight): &(&GraphNode, u32)| {
                escape_for_terminal(&other.label)
                    + &if *weight > 1 { paint(DIM, format!(" ×{weight}")) } else { String::new() }
            };
            vec![
                others
                    .iter()
                    .take(NAMES_SHOWN)
                    .map(name)
                    .chain(more(NAMES_SHOWN))
                    .collect::<Vec<_>>()
                    .join(", "),
            ]
        };
        let labels = [if is_reversed { "mentioned in" } else { words(*kind) }]
            .into_iter()
            .chain(std::iter::repeat(""));
        rows.extend(labels.zip(lines));
    }
    rows
}

pub(in crate::cli) fn why(evidence: &Evidence) -> String {
    chain(evidence).join("\n")
}

fn chain(Evidence { node, revision, because }: &Evidence) -> Vec<String> {
    let mut lines: Vec<_> = revision
        .iter()
        .flat_map(|it| lessons::revision(it).lines().map(str::to_owned).collect::<Vec<_>>())
        .collect();
    // A revision that no run has made stands under its own lesson.
    if revision.is_none() || node.kind == NodeKind::Run {
        let numbered = node
            .details
            .revision
            .map(|it| paint(DIM, format!("  revision {it}")))
            .unwrap_or_default();
        lines.push(format!(
            "{}{}{numbered}",
            if revision.is_some() { "  " } else { "" },
            headline(node)
        ));
    }
    let indent = if revision.is_some() { "  " } else { "" };
    for (number, cause) in (1..).zip(because) {
        let (branch, trunk) =
            if number == because.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let branch = if node.kind == NodeKind::Run {
            format!("{branch}had used ")
        } else {
            branch.to_owned()
        };
        let prefixes = [branch].into_iter().chain(std::iter::repeat(trunk.to_owned()));
        lines.extend(
            prefixes
                .zip(chain(cause))
                .map(|(prefix, line)| format!("{indent}{}{line}", paint(DIM, prefix))),
        );
    }
    lines
}

pub(in crate::cli) fn stats(stats: &GraphStats) -> String {
    let number = |kind| stats.nodes.get(&kind).copied().unwrap_or(0);
    let list = |pairs: Vec<(&str, usize)>| {
        pairs
            .iter()
            .map(|(name, number)| format!("{name} {}", grouped(*number as u64)))
            .collect::<Vec<_>>()
            .join(" · ")
    };
    let rows = [
        (
            "nodes",
            format!(
                "{} · {} · {}",
                count(number(NodeKind::Skill), "skill"),
                memories(number(NodeKind::Memory)),
                count(number(NodeKind::Run), "run")
            ),
        ),
        ("edges", list(stats.edges.iter().map(|(kind, number)| (words(*kind), *number)).collect())),
        (
            "shape",
            format!(
                "{}, of which {} a single node",
                count(stats.clusters, "cluster"),
                stats.isolated_nodes
            ),
        ),
        (
            "skills",
            format!("{} made by the agent · {} used", stats.skills_by_agent, stats.skills_used),
        ),
        (
            "categories",
            list(stats.categories.iter().map(|(name, number)| (name.as_str(), *number)).collect()),
        ),
        (
            "most used",
            list(stats.most_used.iter().map(|(name, number)| (name.as_str(), *number)).collect()),
        ),
    ];
    rows.iter()
        .filter(|(_, row)| !row.is_empty())
        .map(|(name, row)| {
            format!("{}{}\n", paint(DIM, format!("{name:12}")), escape_for_terminal(row))
        })
        .collect()
}
