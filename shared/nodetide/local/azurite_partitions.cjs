// Loaded into Azurite, which reads its whole table for each call and has no limit. Azure finds rows by their keys,
// counts each that it passes over, and serves 2,000 a second from a partition. GET /rows gives the counts so far.
const fs = require("node:fs");
const http = require("node:http");
const path = require("node:path");
const { answerBusy } = require("./azurite_outage.cjs");

const ROWS_PER_SECOND = 2000;
const KEY_TERM = /^(PartitionKey|RowKey) (eq|ge|gt|le|lt) '((?:[^']|'')*)'$/;
const folder = path.dirname(fs.realpathSync(process.argv[1]));
const Store = require(path.join(folder, "table/persistence/LokiTableMetadataStore")).default.prototype;

const totals = { read: 0, written: 0, refused: 0 };
let second = 0;
let served = new Map();

function servedNow() {
  if (second !== Math.floor(Date.now() / 1000)) [second, served] = [Math.floor(Date.now() / 1000), new Map()];
  return served;
}

function count(kind, table, partition, rows) {
  const place = `${table.toLowerCase()}/${partition}`;
  totals[kind] += rows;
  servedNow().set(place, (served.get(place) ?? 0) + rows);
}

const keyOf = (row) => `${row.PartitionKey}\0${row.RowKey}`;
const sortedRows = new WeakMap();

function placeOf(rows, key) {
  let [low, high] = [0, rows.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (rows[middle].key < key) low = middle + 1;
    else high = middle;
  }
  return low;
}

function replace(owner, name, make) {
  Object.defineProperty(owner, name, { value: make(owner[name]), configurable: true, writable: true });
}

replace(Store, "getEntityCollection", (original) => function (...given) {
  const collection = original.apply(this, given);
  if (sortedRows.has(collection)) return collection;
  const rows = collection.data.map((row) => ({ key: keyOf(row), row })).sort((a, b) => (a.key < b.key ? -1 : 1));
  sortedRows.set(collection, rows);
  collection.binaryIndices = {};
  collection.on("insert", (row) => rows.splice(placeOf(rows, keyOf(row)), 0, { key: keyOf(row), row }));
  collection.on("delete", (row) => rows.splice(placeOf(rows, keyOf(row)), 1));
  replace(collection, "findOne", () => (wanted) => {
    const found = rows[placeOf(rows, keyOf(wanted))];
    return found?.key === keyOf(wanted) ? found.row : null;
  });
  return collection;
});

// The keys between which a filter can match, and whether it asks for more than that.
function rangeOf(filter) {
  const terms = filter ? filter.split(" and ").map((term) => KEY_TERM.exec(term)) : [];
  const keyTerms = / or |\(/.test(filter ?? "") ? [] : terms.filter(Boolean);
  const partition = keyTerms.find(([, name, test]) => name === "PartitionKey" && test === "eq");
  const text = (term) => term[3].replaceAll("''", "'");
  const usable = keyTerms.filter(([, name]) => name === "PartitionKey" || partition);
  let [first, end] = ["", "\uffff"];
  for (const term of usable) {
    const key = term[1] === "RowKey" ? `${text(partition)}\0${text(term)}` : text(term);
    const from = { eq: key, ge: key, gt: `${key}\x01` }[term[2]];
    const until = { eq: `${key}\x01`, le: `${key}\x01`, lt: key }[term[2]];
    if (from !== undefined && from > first) first = from;
    if (until !== undefined && until < end) end = until;
  }
  return { first, end, isExact: usable.length === terms.length };
}

replace(Store, "queryTableEntities", (original) => async function (context, account, table, options, ...next) {
  const collection = this.getEntityCollection(account, table, context);
  const [rows, range] = [sortedRows.get(collection), rangeOf(options.filter)];
  const resumed = next.map((each) => this.decodeContinuationHeader(each) ?? "").join("\0");
  const start = placeOf(rows, resumed > range.first ? resumed : range.first);
  const most = range.isExact ? this.getMaxResultsOption(options) + 1 : Infinity;
  const passed = rows.slice(start, Math.min(Math.max(placeOf(rows, range.end), start), start + most));
  // Azurite still applies the filter, and makes the page. It asks for the rows before its first `await`.
  const all = collection.chain();
  Object.assign(all, { filterInitialized: true, filteredrows: passed.map(({ row }) => collection.get(row.$loki, true)[1]) });
  replace(collection, "chain", () => () => all);
  const asked = original.call(this, context, account, table, options, ...next);
  delete collection.chain;
  const answer = await asked;
  const scanned = answer[1] === undefined ? passed : passed.filter(({ key }) => key <= keyOf(answer[0].at(-1)));
  scanned.forEach(({ row }) => count("read", table, row.PartitionKey, 1));
  if (!scanned.length) count("read", table, range.first.split("\0")[0], 1);
  return answer;
});

for (const [name, kind, partitionOf] of [
  ["queryTableEntitiesWithPartitionAndRowKey", "read", (partition) => partition],
  ["deleteTableEntity", "written", (partition) => partition],
  ["insertTableEntity", "written", (entity) => entity.PartitionKey],
  ["updateTableEntity", "written", (entity) => entity.PartitionKey],
]) {
  replace(Store, name, (original) => function (context, table, account, about, ...rest) {
    count(kind, table, partitionOf(about), 1);
    return original.call(this, context, table, account, about, ...rest);
  });
}

replace(http.Server.prototype, "emit", (emit) => function (event, request, response, ...rest) {
  const passOn = () => emit.call(this, event, request, response, ...rest);
  if (event !== "request") return passOn();
  if (request.url === "/rows") return Boolean(response.end(JSON.stringify(totals)));
  const busy = [...servedNow()].filter(([, rows]) => rows >= ROWS_PER_SECOND).map(([place]) => place);
  if (!busy.length || !request.headers.dataserviceversion) return passOn();
  const judge = (text) => {
    const [, table, partition] = /\/(\w+)(?:\(|\?| HTTP|\n).*?PartitionKey(?:='| eq '|": ?")([^'"]*)/s.exec(text) ?? [];
    if (!busy.includes(`${table?.toLowerCase()}/${partition}`)) return passOn();
    totals.refused += 1;
    return answerBusy(request, response);
  };
  if (request.method !== "POST") return judge(decodeURIComponent(request.url));
  // An insertion and a transaction name their partition in the body.
  request.once("readable", () => {
    const start = request.read() ?? "";
    request.unshift(start);
    process.nextTick(judge, request.url.includes("$batch") ? String(start) : `${request.url}\n${start}`);
  });
  return true;
});
