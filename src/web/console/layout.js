// Where a graph's nodes go: edges pull, nodes push, and the middle draws them all. The same graph always looks the same.

const SPACING = 110;
const ROUNDS = 250;

export function arrange(nodes, edges) {
  nodes.forEach((node, place) => {
    const [radius, angle] = [SPACING * 0.6 * Math.sqrt(place + 1), place * 2.39996];
    [node.x, node.y] = [radius * Math.cos(angle), radius * Math.sin(angle)];
  });
  for (let round = 0; round < ROUNDS; round++) {
    // Labels are wide, so the picture is too.
    for (const node of nodes) [node.dx, node.dy] = [-node.x * 0.35, -node.y * 0.8];
    const push = (one, other, strength) => {
      const [x, y] = [one.x - other.x, one.y - other.y];
      const force = strength(Math.max(x * x + y * y, 1));
      [one.dx, one.dy] = [one.dx + x * force, one.dy + y * force];
      [other.dx, other.dy] = [other.dx - x * force, other.dy - y * force];
    };
    for (let one = 0; one < nodes.length; one++) {
      for (let other = 0; other < one; other++) push(nodes[one], nodes[other], (squared) => SPACING ** 2 / squared);
    }
    for (const { from, to } of edges) push(from, to, (squared) => -Math.sqrt(squared) / (SPACING * 1.5));
    const longest = (SPACING / 2) * (1 - round / ROUNDS);
    for (const node of nodes) {
      const scale = Math.min(1, longest / Math.hypot(node.dx, node.dy, 1e-6));
      [node.x, node.y] = [node.x + node.dx * scale, node.y + node.dy * scale];
    }
  }
}
