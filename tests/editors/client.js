// Microsoft's test client on `whyhang dap`, with what the sessions have in common.
const assert = require("assert");
const fs = require("fs");
const path = require("path");
const { DebugClient } = require("@vscode/debugadapter-testsupport");

const DEADLINE = 100_000;

class Client extends DebugClient {
  constructor() {
    super("whyhang", "dap", "whyhang", undefined, true);
    this.defaultTimeout = DEADLINE;
    this.outputs = { stdout: "", stderr: "", console: "" };
    this.on("output", ({ body }) => (this.outputs[body.category] += body.output));
  }

  async ask(command, args) {
    return (await this.send(command, args)).body;
  }

  // Sends the request, and gives the stop that follows, with its thread's frames.
  async stopAfter(command, args) {
    const [{ body }] = await Promise.all([this.waitForEvent("stopped"), this.send(command, args)]);
    const { stackFrames: frames } = await this.ask("stackTrace", { threadId: body.threadId });
    const { threads } = await this.ask("threads");
    return {
      ...body,
      frames,
      top: frames.find((frame) => frame.source),
      name: threads.find((thread) => thread.id === body.threadId).name,
      threads: Object.fromEntries(threads.map(({ name, id }) => [name, id])),
    };
  }

  // By their names.
  async children({ variablesReference }, options) {
    const { variables } = await this.ask("variables", { variablesReference, ...options });
    return Object.fromEntries(variables.map((variable) => [variable.name, variable]));
  }

  async scope(frame, name) {
    const { scopes } = await this.ask("scopes", { frameId: frame.id });
    return this.children(scopes.find((scope) => scope.name === name));
  }

  async evaluate(expression, frame, context) {
    return (await this.ask("evaluate", { expression, frameId: frame?.id, context })).result;
  }

  async breakAt(file, ...breakpoints) {
    const source = { path: path.resolve(file) };
    return (await this.ask("setBreakpoints", { source, breakpoints })).breakpoints;
  }
}

function lineOf(file, mark) {
  const index = fs.readFileSync(file, "utf8").split("\n").findIndex((line) => line.includes(mark));
  assert(index >= 0, mark);
  return index + 1;
}

async function eventually(check) {
  for (const start = Date.now(); !check(); await new Promise((go) => setTimeout(go, 20))) {
    assert(Date.now() - start < DEADLINE, `still, at the deadline: ${check}`);
  }
}

module.exports = { Client, eventually, lineOf };
