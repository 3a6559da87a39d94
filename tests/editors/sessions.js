// sessions.js NAME ARGUMENT...: one session of an editor, in a folder that has the job's program.
// The arguments are the job's command line, or its process id.
const assert = require("assert");
const fs = require("fs");
const path = require("path");
const { Client, eventually, lineOf } = require("./client.js");

const SOURCE = "debugged.c";
const at = (mark) => lineOf(SOURCE, mark);
const where = (stop) => [stop.reason, stop.name, stop.top.name, stop.top.line];
const values = (all) => Object.values(all).map(({ name, value }) => `${name}: ${value}`);

async function stepping(client, command) {
  const location = { path: path.resolve(SOURCE), line: at("step begins") };
  await client.hitBreakpoint({ command, cwd: process.cwd() }, location);
  const breakpoints = await client.breakAt(
    SOURCE,
    { line: at("step begins"), condition: "round > 0", hitCondition: "2" },
    { line: at("after the reduction"), logMessage: "round {round} of {size}" },
    { line: at("in square"), condition: "no_such_name" },
    { line: 9999 },
    { line: at("in square"), logMessage: "once", hitCondition: "==2" },
  );
  assert.deepEqual(breakpoints.map((it) => it.verified), [true, true, false, false, false]);
  let stop = await client.stopAfter("continue", { threadId: 1 });
  assert.deepEqual(where(stop), ["breakpoint", "ranks 0-2", "step", at("step begins")]);
  assert.deepEqual([stop.hitBreakpointIds, stop.allThreadsStopped], [[breakpoints[0].id], true]);
  assert.match(client.outputs.console, /round 0 of 3\n[^]*round 1 of 3\n/);
  await client.breakAt(SOURCE);

  stop = await client.stopAfter("stepIn", stop);
  assert.deepEqual(stop.frames.map((frame) => frame.name), ["square", "step", "main"]);
  assert.equal((await client.scope(stop.frames[1], "Locals")).round.value, "2");
  const { value } = await client.scope(stop.top, "Locals");
  assert.deepEqual([value.value, value.type], ["[0] 2  [1] 3  [2] 4", "int"]);
  assert.deepEqual(values(await client.children(value)), ["rank 0: 2", "rank 1: 3", "rank 2: 4"]);
  const ranks = await client.scope(stop.top, "Ranks");
  assert.equal((await client.children(ranks["rank 1"])).value.value, "3");
  assert.equal(await client.evaluate("value > 3 ? 7 : 5", stop.top, "hover"), "[0-1] 5  [2] 7");
  await assert.rejects(client.evaluate("own", stop.top, "watch"), /own/);
  const field = await client.ask("evaluate", { expression: "field", frameId: stop.top.id });
  assert.equal(field.indexedVariables, 2000000);
  const page = await client.children(field, { filter: "indexed", start: 1999998, count: 5 });
  assert.deepEqual(values(page), ["[1999998]: 1999998", "[1999999]: 1999999"]);
  assert.equal((await client.children((await client.children(field))["[more]"]))["[1000]"].value, "1000");
  await client.ask("setVariable", { ...value, name: "rank 2", value: "3" });
  assert.equal(await client.evaluate("print value", stop.top, "repl"), "[0] 2\n[1-2] 3");
  assert.equal(await client.evaluate("argc * 2", stop.frames[2], "repl"), "4");
  assert.equal(await client.evaluate("p round", stop.frames[1], "repl"), "[0-2] 2");

  // The console's frame does not change what the buttons step.
  const old = stop.top;
  stop = await client.stopAfter("stepOut", stop);
  assert.deepEqual(where(stop), ["step", "ranks 0-2", "step", at("step begins")]);
  await assert.rejects(client.scope(old, "Locals"), /no frame/);
  stop = await client.stopAfter("evaluate", { expression: "next 3", context: "repl" });
  assert.deepEqual(where(stop), ["step", "ranks 0-2", "step", at("/* reduction")]);

  // One rank alone cannot pass a reduction, and goes along when the others come.
  stop = await client.stopAfter("evaluate", { expression: "focus 1", context: "repl" });
  assert.deepEqual([stop.name, Object.keys(stop.threads)], ["rank 1", ["rank 1", "ranks 0,2"]]);
  stop = await client.stopAfter("next", stop);
  assert.deepEqual([stop.name, stop.frames[0].name], ["rank 1", "MPI_Allreduce"]);
  assert.match(client.outputs.console, /blocked in MPI_Allreduce.*\(held\)/);
  stop = await client.stopAfter("next", { threadId: stop.threads["ranks 0,2"] });
  assert.deepEqual(where(stop), ["step", "ranks 0,2", "step", at("after the reduction")]);
  await client.stopAfter("evaluate", { expression: "focus all", context: "repl" });

  await client.ask("setFunctionBreakpoints", { breakpoints: [{ name: "factorial", hitCondition: "2" }] });
  await client.stopAfter("continue", stop);
  await client.evaluate("tbreak square\ncommands\nprint value + 40\ncontinue\nend", null, "repl");
  stop = await client.stopAfter("restart");
  assert.deepEqual(where(stop).slice(0, 3), ["function breakpoint", "ranks 0-2", "factorial"]);
  assert.equal(await client.evaluate("round", stop.frames[2], "hover"), "0");
  assert.equal(await client.evaluate("n", stop.top, "hover"), "3");
  assert.match(client.outputs.console, /^\[2\] 42$/m);
  await client.ask("setFunctionBreakpoints", { breakpoints: [] });
  const { dataId } = await client.ask("dataBreakpointInfo", { name: "total", frameId: stop.top.id });
  const [watchpoint] = (await client.ask("setDataBreakpoints", { breakpoints: [{ dataId }] })).breakpoints;
  if (watchpoint.verified) {
    assert.equal((await client.stopAfter("continue", stop)).reason, "data breakpoint");
  } else {
    assert.match(watchpoint.message, /hardware/i);
  }
  await client.ask("setDataBreakpoints", { breakpoints: [] });
  const ends = ["exited", "terminated"].map((name) => client.waitForEvent(name));
  const [exited] = await Promise.all([...ends, client.send("continue", stop)]);
  assert.equal(exited.body.exitCode, 3);
  assert.equal(client.outputs.stdout.match(/^result \d /gm).length, 3);
}

async function deadlock(client, command) {
  await Promise.all([client.waitForEvent("initialized"), client.launch({ command })]);
  const stop = await client.stopAfter("configurationDone");
  const line = lineOf("collective_mismatch.c", "hangs here");
  assert.deepEqual(where(stop), ["exception", "rank 2", "reload_table", line]);
  assert.deepEqual(Object.keys(stop.threads), ["ranks 0-1,3", "rank 2"]);
  assert.match(stop.text, /^Deadlock: rank 2 .*MPI_Bcast/);
  const { exceptionId, description } = await client.ask("exceptionInfo", stop);
  assert.equal(exceptionId, "Deadlock");
  assert.match(description, /table_is_stale/);
  await Promise.all([client.waitForEvent("terminated"), client.send("terminate")]);
}

// The job must write its results although it had a breakpoint, and nobody reads its output.
async function dying(client, command) {
  await client.initializeRequest();
  const [early] = await client.breakAt(SOURCE, { line: at("step begins") });
  assert.deepEqual([early.verified, early.reason], [false, "pending"]);
  await client.send("configurationDone");
  const [changed] = await Promise.all([client.waitForEvent("breakpoint"), client.send("launch", { command })]);
  assert.deepEqual([changed.body.breakpoint.id, changed.body.breakpoint.verified], [early.id, true]);
  await eventually(() => client.outputs.stdout.match(/^ready /gm)?.length === 2);
  const [{ id: threadId }] = (await client.ask("threads")).threads;
  await assert.rejects(client.send("stackTrace", { threadId }), /notStopped/);
  assert.equal((await client.stopAfter("pause", { threadId })).reason, "pause");
  await client.send("continue", { threadId });
  const stopped = client.waitForEvent("stopped");
  const [late] = await client.breakAt(SOURCE, { line: at("/* prints") }, { line: at("/* long line"), hitCondition: "==1" });
  assert(late.verified);
  fs.writeFileSync("go", "");
  assert.equal((await stopped).body.reason, "breakpoint");
  const adapter = client._adapterProcess;
  adapter.kill("SIGKILL");
  const file = `whyhang-${adapter.pid}.out`;
  await eventually(() => fs.existsSync(file) && fs.readFileSync(file, "utf8").match(/^result /gm)?.length === 2);
  client.stop = () => {};
}

async function joining(client, [pid]) {
  await client.initializeRequest({ adapterID: "whyhang", linesStartAt1: false, pathFormat: "uri" });
  await client.send("attach", { pid: Number(pid) });
  const source = { path: `file://${path.resolve(SOURCE)}` };
  await client.ask("setBreakpoints", { source, breakpoints: [{ line: at("step begins") - 1 }] });
  let stop = await client.stopAfter("configurationDone");
  assert.equal(stop.reason, "pause");
  await assert.rejects(client.send("restart"), /not started/);
  fs.writeFileSync("go", "");
  stop = await client.stopAfter("continue", stop);
  assert.deepEqual(where(stop), ["breakpoint", "ranks 0-1", "step", at("step begins") - 1]);
  assert.equal(stop.top.source.path, source.path);
}

async function main(name, ...args) {
  const client = new Client();
  await client.start();
  try {
    await { stepping, deadlock, dying, joining }[name](client, args);
    await client.stop();
    process.exit(0);
  } catch (error) {
    console.error(error, client.outputs);
    process.exit(1);
  }
}

main(...process.argv.slice(2));
