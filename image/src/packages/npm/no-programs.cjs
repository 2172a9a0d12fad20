// Loaded into npm before it starts. npm runs the `prepare` script of a dependency from git or a folder, in some
// versions in spite of --ignore-scripts. Resolving and downloading from a registry needs no other program.

const processes = require("node:child_process");

function refuse(words) {
  const repository = words.find((word) => /[:@]/.test(word) && !word.startsWith("-")) ?? words[0];
  throw new Error(`no program may run for ${String(repository).replace(/\/\/[^/]*@/, "//")}`);
}

processes.ChildProcess.prototype.spawn = ({ args }) => refuse(args);
for (const name of ["spawnSync", "execSync", "execFileSync"]) {
  processes[name] = (program) => refuse([program]);
}
