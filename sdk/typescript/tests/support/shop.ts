import { appendFileSync, cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, type TestContext } from "node:test";
import { Enclave, type ConnectionSource } from "strongroom";

import { scratch } from "./basics.js";
import { Project } from "./stack.js";

/** The project in fixtures/shop, running for one file's tests. */
export function shop(moreOfManifest = "") {
  const project = new Project(scratch());
  before(async () => {
    cpSync("fixtures/shop", project.folder, { recursive: true });
    cpSync("node_modules/ws", join(project.folder, "agent/ws"), { recursive: true });
    appendFileSync(join(project.folder, "strongroom.toml"), moreOfManifest);
    await Promise.all(["first", "second", "stranger"].map((name) => project.command("keygen", name)));
    await project.up();
  });
  after(() => project.down());

  const connect = (context: TestContext, caller = "first", connection: ConnectionSource = project.connectionFile) => {
    const client = new Enclave(connection, { key: readFileSync(join(project.folder, `${caller}.key`)) });
    context.after(() => client.close());
    return client;
  };
  return { project, connect };
}
