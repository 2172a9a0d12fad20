// Runs packages' install scripts on a copy of /packages, and writes the copy to standard output as a tar archive.
// A script that fails is reported and passed over: most want the network, for an extra that the server can do without.

const { execFileSync, spawnSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");

const top = "/tmp/packages";
execFileSync("cp", ["-R", "/packages", top]);
execFileSync("chmod", ["-R", "u+w", top]);

const { scripts, compiles } = JSON.parse(process.argv[1]);
if (compiles) {
  // The runtime has its own headers and node-gyp, which would otherwise be downloaded.
  const runtime = path.join(process.execPath, "../..");
  const gyp = path.join(runtime, "lib/node_modules/npm/node_modules/node-gyp/bin/node-gyp.js");
  fs.mkdirSync("/tmp/bin");
  fs.writeFileSync("/tmp/bin/node-gyp", `#!/bin/sh\nexec node ${gyp} "$@"\n`, { mode: 0o755 });
  Object.assign(process.env, {
    PATH: `/tmp/bin:${process.env.PATH}`,
    CPATH: path.join(runtime, "include"),
    JOBS: String(Math.min(8, require("node:os").availableParallelism())),
    npm_config_node_gyp: gyp,
    npm_config_nodedir: runtime,
  });
}

for (const { name, version, folder, event, command } of scripts) {
  const cwd = path.join(top, folder);
  const bins = [];
  for (let above = cwd; above.startsWith(top); above = path.dirname(above)) {
    bins.push(path.join(above, "node_modules/.bin"));
  }
  const env = {
    ...process.env,
    PATH: [...bins, process.env.PATH].join(":"),
    INIT_CWD: top,
    npm_lifecycle_event: event,
    npm_node_execpath: process.execPath,
    npm_package_name: name,
    npm_package_version: version,
  };
  const { status, stderr } = spawnSync("sh", ["-c", command], { cwd, env, maxBuffer: 1 << 28, stdio: ["ignore", "ignore", "pipe"] });
  if (status !== 0) {
    // A build says what went wrong last, and node-gyp then adds lines that are the same for every failure.
    const isBuild = /^gyp /m.test(String(stderr));
    const text = String(stderr).replace(/^gyp (info|ERR! (System|command|cwd|node|not ok|stack +at )).*$/gm, "").trim().replace(/\s+/g, " ");
    const said = isBuild ? text.slice(-600) : text.slice(0, 300);
    console.error(`the ${event} script of ${name} failed in its sandbox, which has no network: ${said}`);
  }
  // What the compiler leaves beside an add-on is several times its size.
  for (const left of compiles ? ["obj", "obj.target", ".deps"] : []) {
    fs.rmSync(path.join(cwd, "build/Release", left), { recursive: true, force: true });
  }
}

execFileSync("tar", ["--hard-dereference", "-C", top, "-cf", "-", "."], { stdio: "inherit" });
