# shellcheck shell=bash
# What builds and checks the TypeScript SDK and its example, and the libraries that its tests hand it to.

[ -x /usr/bin/node ] || debian_packages nodejs npm
mapfile -t packages < <(node --print '["./sdk/typescript", "./examples/agent/typescript/agent"]
    .map((folder) => require(folder + "/package.json"))
    .flatMap((file) => Object.entries({ ...file.dependencies, ...file.devDependencies }))
    .map((pair) => pair.join("@")).join("\n")')
npm_environment typescript "${packages[@]}" eslint@9 @eslint/js@9 globals@16 typescript-eslint@8.79.0 \
    openai@7.83.0 @modelcontextprotocol/{sdk@1.32.3,client@2.6.0}
