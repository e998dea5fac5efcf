// Loaded first by each Node process of a test run. In one that turns out to be a test runner, it
// writes the results as lines of JSON beside this file, and leaves the runner's output as it is.
// Projects choose their Node version, so the syntax is that of Node 10.
"use strict";
const EventEmitter = require("events");
const fs = require("fs");
const Module = require("module");
const path = require("path");
const { Readable } = require("stream");
const { pathToFileURL } = require("url");
const { inspect } = require("util");

const { appendFileSync } = fs; // tests replace it
const folder = process.cwd();
const report = path.join(__dirname, `node-${Date.now()}-${process.pid}`);
const INSIDE = "CLOUD_AGENTS_NODE_RUNNER";

function record(line) {
  appendFileSync(`${report}.jsonl`, `${JSON.stringify(line)}\n`);
}

function start(runner) {
  process.env[INSIDE] = runner; // a runner that a test starts is not part of the suite
  record({ start: runner, folder });
}

const end = () => record({ end: true });
const absolute = (file) =>
  file ? path.resolve(folder, file.startsWith("file:") ? decodeURIComponent(file.slice(7)) : file) : null;
const result = (file, names, outcome) => record({ file: absolute(file), names, outcome });
const loadError = (file, error) => record({ file: absolute(file), error });

// For runners that would stop at such a file, and now go on.
function skipBrokenFile(file, error) {
  console.error(error);
  loadError(file, inspect(error));
  process.on("exit", () => (process.exitCode = process.exitCode || 1));
}

function wrap(object, name, wrapper) {
  const original = object[name];
  if (!original) return;
  object[name] = function (...args) {
    return wrapper.call(this, () => original.apply(this, args), ...args);
  };
}

function addFlags(flags, replaced) {
  const args = process.argv.splice(2).filter((arg) => !replaced.test(arg));
  args.splice(args.includes("--") ? args.indexOf("--") : args.length, 0, ...flags);
  process.argv.push(...args);
}

function callerFile() {
  const frames = new Error().stack.match(/(?:file:\/\/)?\/[^()\n]*?(?=:\d+:\d+)/g) || [];
  return frames.find((file) => file !== __filename && !file.includes("/node_modules/") && fs.existsSync(absolute(file)));
}

// `node --test`, a test file run directly and borp all report through a TestsStream. A reporter
// would not do: its flags clash with those of the project, and `run()` ignores them.
function onTestsStream(listen) {
  let stream, listener;
  function emit(type, data) {
    listener(type, data);
    return EventEmitter.prototype.emit.apply(this, arguments);
  }
  Object.defineProperty(Readable.prototype, "emit", {
    configurable: true,
    get() {
      if (!this.constructor || this.constructor.name !== "TestsStream") {
        return EventEmitter.prototype.emit;
      }
      if (stream !== this) [stream, listener] = [this, listen()];
      return emit;
    },
    set(value) {
      Object.defineProperty(this, "emit", { value, writable: true, configurable: true, enumerable: true });
    },
  });
}

function nodeTest() {
  start("node:test");
  const names = [];
  const stderr = {};
  const withTests = new Set();
  let failures = [];
  let file;
  return (type, data) => {
    if (type === "test:stderr") stderr[absolute(data.file)] = (stderr[absolute(data.file)] || "") + data.message;
    if (type === "test:plan" && !data.nesting) end();
    if (type === "test:start") {
      if (!data.nesting) file = absolute(data.file);
      names.splice(data.nesting, Infinity, data.name);
      failures = failures.slice(0, data.nesting).concat(false);
    }
    if (type !== "test:pass" && type !== "test:fail") return;
    const failed = type === "test:fail";
    const skipped = data.skip !== undefined || data.todo !== undefined;
    const outcome = skipped ? "skipped" : failed ? "failed" : "passed";
    if (!data.nesting && absolute(data.name) === file) {
      // A script of bare assertions is one test.
      const output = stderr[file] || "";
      if (failed && !withTests.has(file) && !output.includes("ERR_ASSERTION")) loadError(file, output);
      else result(file, [], outcome);
      return;
    }
    withTests.add(file);
    const isGroup = data.details.type === "suite";
    if (!isGroup || (failed && !failures[data.nesting])) {
      result(file, names.slice(0, data.nesting + 1), outcome);
    }
    if (outcome === "failed") failures.fill(true);
  };
}

// `node --test` counts a file as passed if its process exits with 0, however early.
function nodeTestFile() {
  let finished = false;
  process.on("exit", (code) => code || finished || record({ start: "node:test", folder }));
  return (type, data) => (finished = finished || (type === "test:plan" && !data.nesting));
}

function mocha(Mocha) {
  Mocha.Suite.prototype.bail = function () {
    return arguments.length ? this : false;
  };
  const titles = (test) => (test.titlePath ? test.titlePath() : [test.fullTitle()]);
  const fileOf = (test) => test && (test.file || fileOf(test.parent));
  const outcomes = { pass: "passed", fail: "failed", pending: "skipped" };
  let outermost;
  wrap(Mocha.Runner.prototype, "emit", function (emit, event, test) {
    if (event === "start" && !outermost) {
      outermost = this;
      start("mocha");
    }
    if (this === outermost && outcomes[event]) result(fileOf(test), titles(test), outcomes[event]);
    if (this === outermost && event === "end") end();
    return emit();
  });
  wrap(Mocha.prototype, "loadFiles", function (load, callback) {
    if (outermost || callback) return load();
    const { files } = this;
    for (const file of files) {
      this.files = [file];
      try {
        load();
      } catch (error) {
        skipBrokenFile(file, error);
      }
    }
    this.files = files;
  });
  wrap(Mocha.prototype, "loadFilesAsync", async function (load) {
    if (outermost) return load();
    const { files } = this;
    for (const file of files) {
      this.files = [file];
      await load().catch((error) => skipBrokenFile(file, error));
    }
    this.files = files;
  });
}

function tape(Results) {
  const unfinished = new Set();
  const places = new WeakMap();
  let started = false;
  wrap(Results.prototype, "_watch", (watch, test) => {
    if (!started) {
      started = true;
      start("tape");
      process.prependListener("exit", () => unfinished.size || end());
    }
    const { file, parents } = places.get(test) || { file: callerFile(), parents: [] };
    const names = [...parents, test.name];
    let outcome = test._skip ? "skipped" : "passed";
    test.on("prerun", () => unfinished.add(test));
    test.on("test", (child) => places.set(child, { file, parents: names }));
    test.on("result", (assertion) => {
      if (assertion.ok !== false || assertion.todo) return;
      if (outcome !== "failed" && !unfinished.has(test)) result(file, names, "failed");
      outcome = "failed";
    });
    test.once("end", () => {
      unfinished.delete(test);
      result(file, names, outcome);
    });
    wrap(test, "run", (run) => {
      try {
        run();
      } catch (error) {
        test.error(error || "threw"); // tape would leave the other tests unrun
        test.end();
      }
    });
    return watch();
  });
}

function jasmine(Jasmine) {
  wrap(Jasmine.prototype, "execute", function (execute) {
    start("jasmine");
    if (this.loader) {
      wrap(this.loader, "load", (load, file) =>
        this.specFiles.includes(file) ? load().catch((error) => skipBrokenFile(file, error)) : load(),
      );
    }
    const outcome = ({ status }) => (status === "passed" || status === "failed" ? status : "skipped");
    const known = (file) => (file && !file.includes("/node_modules/") ? file : null);
    this.env.addReporter({
      specDone: (spec) => result(known(spec.filename), [spec.fullName], outcome(spec)),
      jasmineDone: end,
    });
    return execute();
  });
}

// It names no test that passes, and as a module it cannot be patched. But it binds each suite to
// a function called `runner` before it puts that in a global queue.
function uvu(queue) {
  start("uvu");
  let waiting = 0;
  let began = false;
  let lastError = "";
  wrap(console, "error", (log, text) => ((lastError = String(text)), log()));
  wrap(Function.prototype, "bind", function (bind, _, suite, name) {
    if (this.name !== "runner" || !suite || !suite.bEach) return bind();
    const file = callerFile();
    for (const test of [...suite.tests, ...suite.only]) {
      wrap(test, "handler", async (run) => {
        let outcome = "failed";
        try {
          await run();
          outcome = "passed";
        } finally {
          result(file, [name, test.name], outcome);
        }
      });
    }
    waiting += 1;
    const run = bind();
    return () => ((began = true), run().finally(() => (waiting -= 1)));
  });
  process.on("exit", (code) => {
    const [name] = queue[queue.length - 1] || [];
    const places = [...process.argv.slice(2), "."].map((place) => path.join(place, String(name)));
    const broken = code && !began && (name ? places.find(fs.existsSync) : program);
    if (broken) loadError(broken, lastError);
    if (broken || !waiting) end();
  });
}

function qunit(QUnit) {
  const file = program.includes("/node_modules/") ? null : program;
  QUnit.begin(() => start("QUnit"));
  QUnit.testDone((test) => {
    const outcome = test.skipped || test.todo ? "skipped" : test.failed ? "failed" : "passed";
    result(file, [test.module, test.name], outcome);
  });
  QUnit.done(end);
}

function lab(Lab, file) {
  delete global.UVU_QUEUE; // it would be reported as a leak
  const scripts = new Map();
  const files = new Map();
  function note(group, file) {
    for (const test of group.tests) files.set(test, file);
    for (const inner of group.experiments) note(inner, file);
  }
  wrap(Lab, "script", (create) => {
    const script = create();
    scripts.set(script, callerFile());
    return script;
  });
  wrap(require(path.join(file, "../reporters")), "generate", (generate) => {
    const reporter = generate();
    if (process.env[INSIDE]) return reporter;
    start("lab");
    for (const [script, file] of scripts) note(script._root, file);
    wrap(reporter, "test", (report, test) => {
      result(files.get(test), [test.title], test.err ? "failed" : test.skipped || test.todo ? "skipped" : "passed");
      return report();
    });
    wrap(reporter, "finalize", (finalize) => (end(), finalize()));
    return reporter;
  });
}

// Vitest writes the same report as Jest.
function readJestReportAtExit(runner) {
  start(runner);
  process.on("exit", () => {
    if (!fs.existsSync(`${report}.json`)) return;
    for (const file of JSON.parse(fs.readFileSync(`${report}.json`, "utf8")).testResults) {
      const tests = file.assertionResults;
      for (const { ancestorTitles = [], title, status } of tests) {
        const outcome = status === "passed" || status === "failed" ? status : "skipped";
        result(file.name, [...ancestorTitles, title], outcome);
      }
      if (file.status !== "failed" || tests.some((test) => test.status === "failed")) continue;
      if (tests.length) result(file.name, [], "failed");
      else loadError(file.name, file.message);
    }
    end();
  });
}

function jest(root) {
  if (root.endsWith("react-scripts")) addFlags(["--watchAll=false"], /^--watchAll$/);
  addFlags(["--json", `--outputFile=${report}.json`, "--bail=0"], /^(--json|--outputFile=.*|--bail(=.*)?|-b)$/);
  readJestReportAtExit("jest");
}

function vitest(root) {
  const flags = ["--reporter=json", "--run", `--outputFile.json=${report}.json`];
  if (!process.argv.some((arg) => arg.startsWith("--reporter"))) flags.push("--reporter=default");
  const canBail = !require(`${root}/package.json`).version.startsWith("0.");
  if (canBail && !process.argv.includes("--bail")) flags.push("--bail=0");
  addFlags(flags, /^--((bail|outputFile(\.json)?)=|run$)/);
  readJestReportAtExit("vitest");
}

// Its TAP output names a test by what tells its file from the others of the run.
function ava(root) {
  start("ava");
  addFlags(["--no-fail-fast"], /^--fail-fast$/);
  const withTests = new Set();
  function listen(emit, { type, testFile, title, skip, todo, err }) {
    if (type === "selected-test") withTests.add(testFile);
    if (type === "selected-test" && (skip || todo)) result(testFile, [title], "skipped");
    if (type === "test-passed") result(testFile, [title], "passed");
    if (type === "test-failed" || type === "hook-failed") result(testFile, [title], "failed");
    if (testFile && /^(uncaught-exception|unhandled-rejection|internal-error|process-exit)$/.test(type)) {
      if (withTests.has(testFile)) result(testFile, [], "failed");
      else loadError(testFile, err ? err.stack || inspect(err) : type);
    }
    return emit();
  }
  const load = new Function("url", "return import(url)");
  load(pathToFileURL(`${root}/lib/run-status.js`).href).then((status) => {
    wrap(status.default.prototype, "emitStateChange", listen);
    process.on("exit", end);
  });
}

function tap() {
  record({ start: "tap", folder });
  addFlags(["--reporter=tap", "--no-bail"], /^(--bail|-b)$/);
  wrap(process.stdout, "write", (write, text) => {
    record({ tap: String(text) });
    return write();
  });
  process.on("exit", end);
}

const PROGRAMS = [
  [/^(.*\/node_modules\/jest(-cli)?)\/bin\/jest\.js$/, jest],
  [/^(.*\/node_modules\/react-scripts)\/scripts\/test\.js$/, jest],
  [/^(.*\/node_modules\/vitest)\/(vitest\.mjs|dist\/cli(-wrapper)?\.js)$/, vitest],
  [/^(.*\/node_modules\/ava)\/(entrypoints\/)?cli\.m?js$/, ava],
  [/^(.*\/node_modules\/tap)\/(bin|dist\/esm)\/run\.m?js$/, tap],
  // Yarn puts a `node` of its own first on the PATH, which calls this one.
  [/^(.*)\/bin\/yarn(\.js)?$/, () => (process.execPath = process.env.CLOUD_AGENTS_NODE || process.execPath)],
];
const LIBRARIES = [
  [/\/node_modules\/mocha\/lib\/mocha\.c?js$/, mocha],
  [/\/node_modules\/tape\/lib\/results\.js$/, tape],
  [/\/node_modules\/jasmine\/lib\/jasmine\.js$/, jasmine],
  [/\/node_modules\/qunit(js)?\/qunit\/qunit\.js$/, qunit],
  [/\/node_modules\/(@hapi\/)?lab\/lib\/index\.js$/, lab],
];

function mainProgram() {
  try {
    return require.resolve(path.resolve(process.argv[1]));
  } catch (error) {
    return "";
  }
}

function watchLibraries() {
  Object.defineProperty(global, "UVU_QUEUE", {
    configurable: true,
    set(value) {
      Object.defineProperty(global, "UVU_QUEUE", { value, writable: true });
      if (!process.env[INSIDE]) uvu(value);
    },
  });
  wrap(Module.prototype, "load", function (load, file) {
    const fromTape = /\/tape\/bin\//.test(program) && !file.includes("/node_modules/");
    try {
      load();
    } catch (error) {
      const isTestFile = fromTape && this.parent && this.parent.filename.includes("/tape/bin/");
      if (!isTestFile || error.code === "ERR_REQUIRE_ESM") throw error;
      skipBrokenFile(file, error);
    }
    for (const [pattern, adapt] of LIBRARIES) if (pattern.test(file)) adapt(this.exports, file);
  });
}

const program = mainProgram();
if (process.env[INSIDE] === "node:test" && process.env.NODE_TEST_CONTEXT) {
  process.env[INSIDE] = "a test";
  onTestsStream(nodeTestFile);
} else if (!process.env[INSIDE] && !process.env.TAP_CHILD_ID) {
  const known = PROGRAMS.find(([pattern]) => pattern.test(program));
  if (known) {
    known[1](known[0].exec(program)[1]);
  } else {
    onTestsStream(nodeTest);
    watchLibraries();
  }
}
