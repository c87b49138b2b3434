// What the cluster costs, who has spent it, and the budgets.

import { PHASES, byId, clock, h, money, number, quiet, show, swatch, table } from "./dom.js";

const MOST_PAYERS = 15;
const OVERHEAD = { booting: "Booting", idle: "Idle nodes", unused: "Unused shares", unknown: "Unknown" };

const inCurrency = ({ currency }) => (currency ? `, in ${currency}` : "");

export function drawRate(status) {
  const limit = status.max_hourly_cost === null ? "" : `Limit: ${number(status.counted_cost, 2)} of ${number(status.max_hourly_cost, 2)}`;
  show(
    byId("rate"),
    h("p", {}, h("span", { class: "figure" }, money(status.cost_per_hour)), " per hour", inCurrency(status.cost_per_hour)),
    limit && quiet(limit),
    status.cost_per_hour.total === null && quiet("`nodetide prices` fills in the prices that are missing."),
  );
}

export function drawBudgets(budgets) {
  const used = ({ spent, amount }) => (amount ? spent / amount : 1);
  const rows = budgets.toSorted((a, b) => used(b) - used(a)).map((budget) => {
    const { account, user, per, amount, spent, exhausted, currency } = budget;
    const background = `var(--${exhausted ? "unhealthy" : used(budget) >= 0.8 ? "idle" : "busy"})`;
    const bar = h("div", { class: "share" }, h("span", { style: { width: `${100 * used(budget)}%`, background } }));
    const [figure, limit] = [spent, amount].map((each) => money({ total: each, at_least: each }));
    return [
      account ? `Account ${account}` : user ? `User ${user}` : "The cluster",
      [exhausted ? h("b", { class: "bad" }, "exhausted") : `${Math.floor(100 * used(budget))}%`, bar],
      `${figure} of ${limit} ${currency} a ${per}`,
      clock(budget.resets_at).slice(0, 16),
    ];
  });
  byId("budgets").hidden = !rows.length;
  show(byId("budget-lines"), table(["Owner", "Used", "Spent", "Begins again (UTC)"], rows));
}

// `reports` are by account and by user, where nodetide sees jobs.
export function drawPayers(reports, period) {
  byId("payers").hidden = !reports[0]?.lines.length;
  if (!reports.length) return;
  const tables = [payerTable(reports[0], "account", "Account"), payerTable(reports[1], "user", "User")];
  show(byId("payer-lines"), quiet(`${period}, in whole hours${inCurrency(reports[0].total_cost)}`), h("div", { class: "charts" }, tables));
}

function payerTable(report, key, title) {
  const row = (name, lines, tag) => [h(tag, {}, name), h(tag, {}, sumOf(lines.map(wholeOf))), evictedIn(lines)];
  const dearestFirst = (a, b) => b.total_cost.at_least - a.total_cost.at_least || b.total_node_hours - a.total_node_hours;
  const payers = report.lines.filter((line) => line[key] !== null).sort(dearestFirst);
  const others = payers.splice(MOST_PAYERS);
  const rows = [
    ...payers.map((line) => row(line[key], [line], "span")),
    ...(others.length ? [row(`${number(others.length)} more`, others, "i")] : []),
    ...report.lines.filter((line) => line[key] === null).map((line) => row(OVERHEAD[line.use], [line], "i")),
    row("All", report.lines, "b"),
  ];
  const headers = [title, "Cost", "Lost to evictions"].slice(0, evictedIn(report.lines) ? 3 : 2);
  return h("figure", {}, h("figcaption", {}, `By ${key}`), table(headers, rows.map((cells) => cells.slice(0, headers.length))));
}

function evictedIn(lines) {
  const lost = lines.map((line) => line.evicted).filter(Boolean);
  return lost.length ? sumOf(lost.map(({ cost, node_hours: hours }) => [cost, hours])) : "";
}

export function drawCost(report, period) {
  const isInMoney = report.total_cost.total > 0;
  const whole = isInMoney ? report.total_cost.total : report.total_node_hours;
  const share = (phase) => (whole ? (100 * (isInMoney ? report.cost[phase].total : report.node_hours[phase])) / whole : 0);
  const parts = PHASES.map((phase) => h("span", { style: { width: `${share(phase)}%`, background: `var(--${phase})` } }));
  const inWords = (phase) =>
    `${number(share(phase))}%${isInMoney ? "" : " of the hours"} ${phase}: ${report.node_hours[phase] ? money(report.cost[phase]) : "-"}`;
  show(
    byId("spent"),
    h("p", {}, `${period}: `, h("b", {}, money(report.total_cost)), inCurrency(report.total_cost)),
    h("div", { class: "share" }, parts),
    PHASES.map((phase) => h("p", {}, swatch(phase), inWords(phase))),
  );
  const rows = [...new Set(report.lines.map((line) => line.pool))].flatMap((pool) => {
    const own = report.lines.filter((line) => line.pool === pool);
    const sizes = own.map((line) => costRow(`${pool}: ${line.size}, ${line.priority}`, [line]));
    return own.length > 1 ? [...sizes, costRow(`All of ${pool}`, own, "b")] : sizes;
  });
  const total = costRow("All pools", report.lines, "b");
  show(byId("cost-lines"), rows.length > 0 && table(["Pool and size", "Total", "Busy", "Idle", "Booting"], [...rows, total]));
}

function costRow(title, lines, tag = "span") {
  const phases = PHASES.map((phase) => sumOf(lines.map((line) => [line.cost[phase], line.node_hours[phase]])));
  return [title, sumOf(lines.map(wholeOf)), ...phases].map((text) => h(tag, {}, text));
}

const wholeOf = (line) => [line.total_cost, line.total_node_hours];

// Each part is an amount and its hours.
function sumOf(parts) {
  const sum = (values) => values.reduce((all, each) => all + each, 0);
  const used = parts.filter(([, hours]) => hours);
  const [totals, known] = ["total", "at_least"].map((key) => used.map(([amount]) => amount[key]));
  const amount = { total: totals.includes(null) ? null : sum(totals), at_least: known.some((each) => each !== null) ? sum(known) : null };
  return used.length ? `${money(amount)} (${number(sum(used.map(([, hours]) => hours)), 2)} h)` : "-";
}
