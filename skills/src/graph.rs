//! The learning graph: learned skills, memories, and the runs behind them.

use kiroku_schemas::api::RunOutcome;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use kiroku_schemas::events::{Author, MemoryTarget, Root};
use kiroku_schemas::learning::{
    EdgeKind, Evidence, GraphEdge, GraphNode, GraphObject, GraphStats, NodeDetails, NodeKind,
};
use kiroku_schemas::{LessonId, RunId, Timestamp};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef as _;

use crate::mentions::Mentions;
use crate::{LessonSummary, RunSummary};

const LABEL_CHARS: usize = 80;
/// Of a run that uses more, only the first so many count as used together.
const MAX_TOGETHER: usize = 20;
/// Of runs, in a chain of evidence.
const MAX_CHAIN: usize = 5;

pub struct LearningGraph {
    graph: DiGraph<GraphNode, (EdgeKind, u32)>,
    places: HashMap<String, NodeIndex>,
    summaries: BTreeMap<LessonId, LessonSummary>,
    runs: HashMap<RunId, RunSummary>,
}

fn label(text: &str) -> String {
    let line = text
        .trim_start_matches(|it: char| it == '#' || it.is_whitespace())
        .lines()
        .next()
        .unwrap_or_default()
        .trim_end();
    line.chars().take(LABEL_CHARS).chain(line.chars().nth(LABEL_CHARS).map(|_| '…')).collect()
}

fn lesson_node(summary: &LessonSummary) -> GraphNode {
    let (kind, label, category) = match summary.subject.target {
        _ if summary.id.is_skill() => {
            (NodeKind::Skill, summary.id.name().to_owned(), summary.category.as_str())
        }
        MemoryTarget::Memory => (NodeKind::Memory, label(&summary.text), "memory"),
        MemoryTarget::User => (NodeKind::Memory, label(&summary.text), "user"),
    };
    let details = NodeDetails {
        category: Some(category.to_owned()).filter(|it| !it.is_empty()),
        revision: Some(summary.revision),
        author: Some(summary.first_author()),
        pinned: summary.pinned,
        trial: summary.trial().cloned(),
        ..NodeDetails::default()
    };
    GraphNode {
        id: summary.id.0.clone(),
        kind,
        label,
        time: summary.history.first().map(|it| it.time).unwrap_or_default(),
        details,
    }
}

fn run_node(run: &RunSummary) -> GraphNode {
    let details = NodeDetails {
        status: run.status(),
        rating: run.rating,
        outcome: Some(run.outcome()),
        ..NodeDetails::default()
    };
    GraphNode {
        id: run.id.to_string(),
        kind: NodeKind::Run,
        label: label(&run.title),
        time: run.created_at,
        details,
    }
}

impl LearningGraph {
    /// `summaries` are as they were `at` that time. Later uses are left out here.
    pub fn of(summaries: Vec<LessonSummary>, mut runs: Vec<RunSummary>, at: Timestamp) -> Self {
        let summaries: BTreeMap<_, _> = summaries
            .into_iter()
            .filter(|it| it.revision > 0)
            .map(|it| (it.id.clone(), it))
            .collect();
        let is_live = |summary: &LessonSummary| summary.is_in_use(at);
        let mut skills = BTreeMap::<LessonId, GraphNode>::new();
        for run in &mut runs {
            run.uses.retain(|(it, time)| {
                *time <= at
                    && it.root != Root::Base
                    && (it.root != Root::Profile || summaries.get(&it.lesson).is_some_and(is_live))
            });
            for (used, time) in run
                .uses
                .iter()
                .filter(|(it, _)| !skills.contains_key(&it.lesson))
                .collect::<Vec<_>>()
            {
                let (id, label) = (used.lesson.0.clone(), used.lesson.name().to_owned());
                let foreign = || GraphNode {
                    id,
                    kind: NodeKind::Skill,
                    label,
                    time: *time,
                    details: NodeDetails::default(),
                };
                skills.insert(
                    used.lesson.clone(),
                    summaries
                        .get(&used.lesson)
                        .filter(|it| is_live(it))
                        .map_or_else(foreign, lesson_node),
                );
            }
        }
        let is_learned = |summary: &&LessonSummary| {
            summary.earlier_use.count > 0
                || summary.trial().is_some()
                || summary.revisions().any(|it| matches!(it.author, Author::Agent | Author::Review))
        };
        let (of_skills, memories): (Vec<_>, Vec<_>) =
            summaries.values().filter(|it| is_live(it)).partition(|it| it.id.is_skill());
        skills.extend(
            of_skills
                .into_iter()
                .filter(is_learned)
                .map(|summary| (summary.id.clone(), lesson_node(summary))),
        );

        for (id, node) in &mut skills {
            node.details.saved =
                node.details.trial.as_ref().map(|it| crate::trials::saved(id, it, &runs));
        }

        let mut graph = DiGraph::new();
        let nodes =
            skills.values().cloned().chain(memories.iter().map(|summary| lesson_node(summary)));
        let mut places: HashMap<_, _> =
            nodes.map(|node| (node.id.clone(), graph.add_node(node))).collect();
        let mut edges = BTreeMap::<(EdgeKind, NodeIndex, NodeIndex), u32>::new();
        let mut linked = HashMap::<RunId, Vec<(EdgeKind, NodeIndex)>>::new();
        for (summary, place) in
            summaries.values().filter_map(|summary| Some((summary, *places.get(&summary.id.0)?)))
        {
            let taught =
                summary.revisions().filter_map(|it| Some((it.run?, EdgeKind::LearnedFrom)));
            let tried = summary
                .trial()
                .into_iter()
                .flat_map(|it| &it.facts.pairs)
                .map(|it| (it.task, EdgeKind::TriedOn));
            taught
                .chain(tried)
                .for_each(|(run, kind)| linked.entry(run).or_default().push((kind, place)));
            let related = summary
                .related
                .iter()
                .filter_map(|name| places.get(&LessonId::skill(name).0))
                .filter(|other| **other != place);
            edges.extend(
                related.map(|other| ((EdgeKind::Related, place.min(*other), place.max(*other)), 1)),
            );
        }
        let mentions = Mentions::of(skills.keys().map(LessonId::name));
        for (place, memory) in (skills.len()..).zip(&memories) {
            let mentioned = mentions.within(&memory.text).into_iter();
            edges.extend(mentioned.map(|skill| {
                ((EdgeKind::Mentions, NodeIndex::new(place), NodeIndex::new(skill)), 1)
            }));
        }
        runs.retain(|run| !run.uses.is_empty() || linked.contains_key(&run.id));
        for run in &runs {
            let node = run_node(run);
            let (id, place) = (node.id.clone(), graph.add_node(node));
            let used: BTreeSet<_> =
                run.uses.iter().filter_map(|(it, _)| places.get(&it.lesson.0).copied()).collect();
            edges.extend(used.iter().map(|skill| ((EdgeKind::UsedIn, *skill, place), 1)));
            edges.extend(
                linked
                    .get(&run.id)
                    .into_iter()
                    .flatten()
                    .map(|(kind, lesson)| ((*kind, *lesson, place), 1)),
            );
            for (count, one) in used.iter().take(MAX_TOGETHER).enumerate() {
                used.iter().take(count).for_each(|other| {
                    *edges.entry((EdgeKind::UsedTogether, *other, *one)).or_default() += 1
                });
            }
            places.insert(id, place);
        }
        edges.into_iter().for_each(|((kind, source, target), weight)| {
            _ = graph.add_edge(source, target, (kind, weight))
        });
        Self { graph, places, summaries, runs: runs.into_iter().map(|run| (run.id, run)).collect() }
    }

    /// Takes a node's id, a skill's name, a memory's id, or the start or the short form of a run's.
    fn find(&self, name: &str) -> Result<NodeIndex, String> {
        let ids = [name.to_owned(), LessonId::skill(name).0, LessonId::memory(name).0];
        let exact = ids.iter().find_map(|id| self.places.get(id));
        let mut runs = self.runs.keys().filter(|run| {
            name.len() >= 4 && (run.short().starts_with(name) || run.to_string().starts_with(name))
        });
        let run = || {
            runs.next()
                .filter(|_| runs.next().is_none())
                .and_then(|run| self.places.get(&run.to_string()))
        };
        exact.or_else(run).copied().ok_or_else(|| {
            format!("the graph has no node `{name}`; name a skill, a memory's id or a run's")
        })
    }

    /// All of it; or what is within so many edges of a node, whichever way they point.
    pub fn export(&self, around: Option<(&str, usize)>) -> Result<GraphObject, String> {
        let near = around
            .map(|(name, depth)| self.find(name).map(|centre| self.near(centre, depth)))
            .transpose()?;
        let node = |place: NodeIndex| {
            self.graph
                .node_weight(place)
                .filter(|_| near.as_ref().is_none_or(|near| near.contains(&place)))
        };
        let edges = self.graph.edge_references().filter_map(|edge| {
            let (kind, weight) = *edge.weight();
            let (source, target) = (node(edge.source())?, node(edge.target())?);
            let mut pairs = source.details.trial.iter().flat_map(|it| &it.facts.pairs);
            let trial = pairs
                .find(|it| kind == EdgeKind::TriedOn && it.task.to_string() == target.id)
                .copied();
            let outcome = trial
                .map(|it| RunOutcome::of(None, Some(it.with.succeeded)))
                .or(target.details.outcome);
            Some(GraphEdge {
                source: source.id.clone(),
                target: target.id.clone(),
                kind,
                weight,
                outcome,
                trial,
            })
        });
        Ok(GraphObject {
            nodes: self.graph.node_indices().filter_map(node).cloned().collect(),
            edges: edges.collect(),
        })
    }

    fn near(&self, centre: NodeIndex, depth: usize) -> BTreeSet<NodeIndex> {
        let (mut near, mut rim) = (BTreeSet::from([centre]), vec![centre]);
        for _ in 0..depth.min(self.graph.node_count()) {
            rim = rim
                .iter()
                .flat_map(|it| self.graph.neighbors_undirected(*it))
                .filter(|it| near.insert(*it))
                .collect();
        }
        near
    }

    /// The further runs that a run's node stands for. They are in the graph only for what they have used.
    fn others(&self, place: NodeIndex) -> usize {
        let run = self.graph.node_weight(place).and_then(|it| self.runs.get(&it.id.parse().ok()?));
        run.filter(|it| !it.uses.is_empty()).map_or(0, |it| it.others)
    }

    pub fn stats(&self) -> GraphStats {
        let mut stats = GraphStats {
            clusters: petgraph::algo::connected_components(&self.graph),
            ..GraphStats::default()
        };
        for edge in self.graph.edge_references() {
            let (kind, _) = *edge.weight();
            *stats.edges.entry(kind).or_default() +=
                1 + if kind == EdgeKind::UsedIn { self.others(edge.target()) } else { 0 };
        }
        for (place, node) in self.graph.node_indices().zip(self.graph.node_weights()) {
            *stats.nodes.entry(node.kind).or_default() += 1 + self.others(place);
            stats.isolated_nodes +=
                usize::from(self.graph.neighbors_undirected(place).next().is_none());
            if node.kind == NodeKind::Skill {
                let runs =
                    self.graph.edges(place).filter(|edge| edge.weight().0 == EdgeKind::UsedIn);
                let uses = runs.map(|edge| 1 + self.others(edge.target())).sum();
                stats.most_used.extend((uses > 0).then(|| (node.label.clone(), uses)));
                stats.skills_by_agent += usize::from(matches!(
                    node.details.author,
                    Some(Author::Agent | Author::Review)
                ));
                node.details
                    .category
                    .iter()
                    .for_each(|it| *stats.categories.entry(it.clone()).or_default() += 1);
            }
        }
        stats.skills_used = stats.most_used.len();
        stats.most_used.sort_by_key(|(_, uses)| Reverse(*uses));
        stats.most_used.truncate(5);
        stats
    }

    /// A lesson's revisions, the run behind each, the skills that this had used, and so on back.
    pub fn why(&self, name: &str) -> Result<Option<Evidence>, String> {
        let Some(node) = self.graph.node_weight(self.find(name)?) else { return Ok(None) };
        let told = &mut BTreeSet::new();
        Ok(match node.id.parse() {
            Ok(run) => self
                .runs
                .get(&run)
                .map(|run| self.of_run(run, Timestamp(i64::MAX), MAX_CHAIN, told)),
            Err(_) => self.of_lesson(&LessonId(node.id.clone()), u32::MAX, MAX_CHAIN, told),
        })
    }

    fn of_lesson(
        &self,
        id: &LessonId,
        newest: u32,
        room: usize,
        told: &mut BTreeSet<LessonId>,
    ) -> Option<Evidence> {
        let mut node = self.graph.node_weight(*self.places.get(&id.0)?)?.clone();
        node.details.revision = node.details.revision.map(|it| it.min(newest));
        let summary = self.summaries.get(id).filter(|_| room > 0 && told.insert(id.clone()));
        let revisions = summary
            .into_iter()
            .flat_map(LessonSummary::revisions)
            .filter(|it| it.revision <= newest);
        let because = revisions.map(|revision| {
            let from = revision
                .run
                .and_then(|run| self.runs.get(&run))
                .map(|run| self.of_run(run, revision.time, room - 1, told));
            Evidence {
                revision: Some(revision.clone()),
                ..from.unwrap_or(Evidence { node: node.clone(), revision: None, because: vec![] })
            }
        });
        Some(Evidence { because: because.collect(), revision: None, node })
    }

    fn of_run(
        &self,
        run: &RunSummary,
        until: Timestamp,
        room: usize,
        told: &mut BTreeSet<LessonId>,
    ) -> Evidence {
        let used = run.uses.iter().filter(|(_, time)| *time <= until);
        let because = used
            .filter_map(|(it, _)| self.of_lesson(&it.lesson, it.revision, room, told))
            .collect();
        Evidence { node: run_node(run), revision: None, because }
    }
}
