// What is typed into the box: a node, a request or a job, a node's number alone, or a node of another cluster.

import { NotThere } from "./api.js";
import { byId, h, quiet, show, toast } from "./dom.js";
import { numbersOf } from "./map.js";
import { openStory, showStory, storyLink } from "./story.js";

// `clusters` are the names of all, and `choose` opens one and gives its view.
export async function search(view, subject, clusters, choose) {
  show(byId("found"));
  try {
    await showStory(view, subject);
    // With a head service, a number is first taken for a job's.
    offer(view, nodesNumbered(view, subject.trim()));
  } catch (error) {
    if (!(error instanceof NotThere)) return toast(error.message);
    const name = subject.trim().toLowerCase();
    const [nodes, cluster] = [nodesNumbered(view, name), clusters.findLast((each) => name.startsWith(`${each}-`))];
    // With a head service, a number may as well be a job's.
    if (nodes.length === 1 && !view.status.has_head) return openStory(view, nodes[0]);
    if (nodes.length) return offer(view, nodes, view.status.has_head && quiet(error.message));
    return cluster && cluster !== view.cluster ? openStory(await choose(cluster), name) : toast(error.message);
  }
}

function offer(view, nodes, remark) {
  if (nodes.length) show(byId("found"), h("div", { class: "row" }, "Nodes:", nodes.map((node) => storyLink(view, node))), remark);
}

// Those that have a machine, or else those that could.
function nodesNumbered({ cluster, status }, text) {
  const wanted = /^\d+$/.test(text) ? Number(text) : 0;
  const stem = (pool) => `${cluster}-${pool.name}-`;
  const isUp = (pool) => Object.values(pool.nodes).some(({ names }) => [...numbersOf(names, stem(pool))].includes(wanted));
  const up = status.pools.filter(isUp);
  const pools = up.length ? up : status.pools.filter((pool) => wanted > 0 && wanted <= pool.max);
  return pools.map((pool) => stem(pool) + wanted);
}
