// Loaded into Azurite. While the file that NODETIDE_OUTAGE_FILE names says so, some of its ports refuse or hang.
const fs = require("node:fs");
const http = require("node:http");

const MESSAGE = "The server is busy.";
const emit = http.Server.prototype.emit;

function outageOf(port) {
  const file = process.env.NODETIDE_OUTAGE_FILE;
  const outage = fs.existsSync(file) && JSON.parse(fs.readFileSync(file, "utf8"));
  return outage && outage.ports.includes(port) && Date.now() < outage.until * 1000 ? outage : null;
}

function answerBusy(request, response) {
  // Tables speak JSON, and queues XML.
  const isTable = Boolean(request.headers.dataserviceversion);
  response.writeHead(503, { "Content-Type": `application/${isTable ? "json" : "xml"}`, "x-ms-error-code": "ServerBusy" });
  response.end(
    isTable
      ? JSON.stringify({ "odata.error": { code: "ServerBusy", message: { lang: "en-US", value: MESSAGE } } })
      : `<?xml version="1.0" encoding="utf-8"?><Error><Code>ServerBusy</Code><Message>${MESSAGE}</Message></Error>`,
  );
  return true;
}

http.Server.prototype.emit = function (event, request, response, ...rest) {
  const outage = event === "request" && outageOf(request.socket.localPort);
  if (!outage) return emit.call(this, event, request, response, ...rest);
  if (outage.hangs) {
    const waiting = setInterval(() => {
      if (outageOf(request.socket.localPort)) return;
      clearInterval(waiting);
      request.socket.destroy();
    }, 200);
    return true;
  }
  return answerBusy(request, response);
};

module.exports = { answerBusy };
