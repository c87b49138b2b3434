// Loaded into Azurite. GET /visible/ACCOUNT/QUEUE counts a queue's visible messages. The runner polls five queues ten
// times a second, and doing that by Get Messages takes a third of a core.
const fs = require("node:fs");
const http = require("node:http");
const path = require("node:path");

const folder = path.dirname(fs.realpathSync(process.argv[1]));
const Store = require(path.join(folder, "queue/persistence/LokiQueueMetadataStore")).default.prototype;
const [init, emit] = [Store.init, http.Server.prototype.emit];
let messages = null;

Store.init = async function () {
  await init.call(this);
  messages = this.db.getCollection(this.MESSAGES_COLLECTION);
};

http.Server.prototype.emit = function (event, request, response, ...rest) {
  if (!(event === "request" && messages && request.url.startsWith("/visible/"))) {
    return emit.call(this, event, request, response, ...rest);
  }
  const [account, queue] = request.url.split("/").slice(2);
  const own = messages.data.filter((each) => each.accountName === account && each.queueName === queue);
  response.end(String(own.filter((each) => each.timeNextVisible <= Date.now()).length));
  return true;
};
