// Loaded into npm before it starts. npm runs the `prepare` script of a dependency from git or a folder, in some
// versions in spite of --ignore-scripts. Resolving and downloading from a registry needs no other program.

const processes = require("node:child_process");

/** @param {string[]} words @returns {never} */
function refuse(words) {
  const repository = words.find((word) => /[:@]/.test(word) && !word.startsWith("-")) ?? words[0];
  throw new Error(`no program may run for ${String(repository).replace(/\/\/[^/]*@/, "//")}`);
}

Object.assign(processes.ChildProcess.prototype, { spawn: (/** @type {{ args: string[] }} */ { args }) => refuse(args) });
for (const name of ["spawnSync", "execSync", "execFileSync"]) {
  Object.assign(processes, { [name]: (/** @type {string} */ program) => refuse([program]) });
}
