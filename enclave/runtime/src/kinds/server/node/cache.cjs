// Spares a start of Node what an earlier, warming start has done: finding and compiling the read-only packages.
// No value that the server computed is kept. Every module is still evaluated afresh.
//
// The cache comes first on standard input, after its length. The warming start has no input, and writes the cache.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const vm = require("node:vm");
const { isMainThread } = require("node:worker_threads");

/** Only what is here cannot change between starts. */
const ROOT = "/packages/";
const ROOT_URL = `file://${ROOT}`;
const CACHE_FILE = "/tmp/node-cache";
/** The lines of Node whose internals this is known to fit. */
const KNOWN = /^v(20\.(19|[2-9]\d)|22\.[2-9]\d|24\.\d+)\./;
const QUIET_MS = 1000;

/**
 * A cache holds the length of this index, the index as JSON, and then sources and V8's code.
 * @typedef {object} Index
 * @property {Record<string, {url: string, format?: string}>} imports
 * @property {Record<string, string>} requires
 * @property {Record<string, [source: number, code: number, end: number]>} code
 */

const cache = isMainThread ? receive() : undefined;
const isWarming = cache?.length === 0;
/** @type {Index} */
let index = { imports: {}, requires: {}, code: {} };
/** @type {Buffer} */
let body = Buffer.alloc(0);
/** Code is taken last, when it includes the functions that have run. @type {Map<string, [string, () => Buffer]>} */
const compiled = new Map();

/** Node's own modules, which have no types. @type {(name: string) => any} */
const internal = (name) => require(`internal/${name}`);

/** Takes no byte more, as the rest of the input is the server's. */
function receive() {
  /** @param {Buffer} bytes */
  const fill = (bytes) => {
    for (let at = 0, read = 1; at < bytes.length && read > 0; at += read) {
      read = fs.readSync(0, bytes, at, bytes.length - at, null);
    }
    return bytes;
  };
  return fill(Buffer.alloc(fill(Buffer.alloc(4)).readUInt32LE()));
}

/** @param {Buffer} bytes */
function read(bytes) {
  const end = 4 + bytes.readUInt32LE();
  index = JSON.parse(bytes.toString("utf8", 4, end));
  body = bytes.subarray(end);
}

function write() {
  const parts = [];
  let at = 0;
  for (const [name, [text, takeCode]] of compiled) {
    const [source, code] = [Buffer.from(text), takeCode()];
    index.code[name] = [at, (at += source.length), (at += code.length)];
    parts.push(source, code);
  }
  const [length, json] = [Buffer.alloc(4), Buffer.from(JSON.stringify(index))];
  length.writeUInt32LE(json.length);
  // V8 trusts its code, so half a file must never have the name.
  fs.writeFileSync(`${CACHE_FILE}.part`, Buffer.concat([length, json, ...parts]));
  fs.renameSync(`${CACHE_FILE}.part`, CACHE_FILE);
}

/**
 * V8 compares only the source's length, and a server's own hook may have rewritten it.
 * @param {string} name
 * @param {string} source
 */
function codeOf(name, source) {
  const at = index.code[name];
  return at && body.toString("utf8", at[0], at[1]) === source ? body.subarray(at[1], at[2]) : undefined;
}

/**
 * Node reads a source map only where it compiles the source itself.
 * @param {string} name
 * @param {string} root
 */
const isCacheable = (name, root) => name.startsWith(root) && !process.sourceMapsEnabled;

/** Stands behind Node's own memory of resolutions, so a server's hooks still come first. */
function rememberImports() {
  const resolutions = internal("modules/esm/module_map").ResolveCache.prototype;
  const { get, set } = resolutions;
  /** @type {(key: string, parent?: string) => unknown} */
  resolutions.get = function (key, parent) {
    return get.call(this, key, parent) ?? index.imports[`${parent}\0${key}`];
  };
  if (!isWarming) return;
  /** @type {(key: string, parent: string | undefined, found: Index["imports"][string]) => unknown} */
  resolutions.set = function (key, parent, found) {
    if (parent?.startsWith(ROOT_URL) && found.url.startsWith(ROOT_URL)) index.imports[`${parent}\0${key}`] = found;
    return set.call(this, key, parent, found);
  };
}

function rememberRequires() {
  const loader = /** @type {any} */ (Module);
  const resolve = loader._resolveFilename;
  /** @type {(request: string, parent?: NodeJS.Module, isMain?: boolean, options?: object) => string} */
  loader._resolveFilename = function (request, parent, isMain, options) {
    if (options || !parent?.filename?.startsWith(ROOT)) return resolve.call(this, request, parent, isMain, options);
    // A server may change where a module looks for packages.
    const key = `${parent.filename}\0${request}\0${request[0] === "." ? "" : parent.paths}`;
    const found = index.requires[key] ?? resolve.call(this, request, parent, isMain);
    if (isWarming && found.startsWith(ROOT)) index.requires[key] = found;
    return found;
  };
}

/** Node 20 and 22 go to the thread pool four times for each file. */
function readAtOnce() {
  // The two need each other, and work only if loaded in this order.
  internal("modules/esm/resolve");
  const loading = internal("modules/esm/load");
  const load = loading.defaultLoad;
  /** @type {(url: string, context?: {format?: string, source?: unknown}) => unknown} */
  loading.defaultLoad = (url, context) => {
    const at = context?.format === "module" && context.source == null && index.code[url];
    return load(url, at ? { ...context, source: fs.readFileSync(new URL(url)) } : context);
  };
}

/** @param {any} ModuleWrap */
function cacheModules(ModuleWrap) {
  const utils = internal("modules/esm/utils");
  const compile = utils.compileSourceTextModule;
  /** @type {(url: string, source: string, loader: any, context?: {isMain?: boolean}) => unknown} */
  utils.compileSourceTextModule = (url, source, loader, context) => {
    const plainly = () => compile(url, source, loader, context);
    if (!loader || !isCacheable(url, ROOT_URL)) return plainly();
    const code = codeOf(url, source);
    if (code) {
      try {
        const wrap = new ModuleWrap(url, undefined, source, 0, 0, code);
        if (context?.isMain) wrap.isMain = true;
        // Given code, Node leaves out `import.meta` and `import()`. These lead back to its own.
        utils.registerModule(wrap, {
          initializeImportMeta: (/** @type {object} */ meta) => loader.importMetaInitialize(meta, { url, isMain: wrap.isMain }),
          /** @type {(specifier: string, referrer: unknown, ...rest: unknown[]) => unknown} */
          importModuleDynamically: (specifier, _referrer, ...rest) => loader.import(specifier, url, ...rest),
        });
        return wrap;
      } catch {
        // V8 refuses code that was made under other flags.
      }
    }
    const wrap = plainly();
    // A module that has run gives no code. A second one does, and V8 has it share the functions of the first.
    if (isWarming) compiled.set(url, [source, () => plainly().createCachedData()]);
    return wrap;
  };
}

/** @param {any} importModuleDynamically What Node itself gives to CommonJS. */
function cacheScripts(importModuleDynamically) {
  const prototype = /** @type {any} */ (Module.prototype);
  const compile = prototype._compile;
  const HEAD = "(function (exports, require, module, __filename, __dirname) {\n";
  const usualWrapper = Module.wrap("");
  const RUN = Symbol.for("strongroom.run");
  /** @type {(this: any, source: string, filename: string, format?: string) => unknown} */
  prototype._compile = function (source, filename, format) {
    const cachedData = codeOf(filename, source);
    const isUsual = (format ?? "commonjs") === "commonjs" && Module.wrap("") === usualWrapper;
    if (!(cachedData || isWarming) || !isUsual || !isCacheable(filename, ROOT)) {
      return compile.call(this, source, filename, format);
    }
    let script;
    try {
      const text = `${HEAD}${source.replace(/^#!/, "//")}\n})`;
      script = new vm.Script(text, { filename, lineOffset: -1, cachedData, importModuleDynamically });
    } catch {
      // It may be an ES module. If not, the error is Node's to word.
      return compile.call(this, source, filename, format);
    }
    if (isWarming) compiled.set(filename, [source, () => script.createCachedData()]);
    // Node still makes `require` and the other arguments, and keeps its own books. The key is gone before the module runs.
    const get = () => delete this[RUN] && script.runInThisContext();
    Object.defineProperty(this, RUN, { get, configurable: true });
    return compile.call(this, 'return module[Symbol.for("strongroom.run")].apply(this, arguments)', filename, format);
  };
}

/** A server with a timer or a port does not end when its input does. */
function endOnceLoaded() {
  let before = -1;
  const look = () => (compiled.size === before ? process.exit(0) : (before = compiled.size));
  setInterval(look, QUIET_MS).unref();
}

function install() {
  // This module warns of itself, on the server's stderr.
  const { emitWarning } = process;
  let binding;
  try {
    process.emitWarning = () => {};
    binding = internal("test/binding").internalBinding;
  } finally {
    process.emitWarning = emitWarning;
  }
  const usualImport = binding("symbols").vm_dynamic_import_default_internal;
  if (process.version.startsWith("v20.")) {
    // This V8 forgets which `import()` goes with code that it was given. Node then takes the global object's.
    Reflect.set(globalThis, binding("util").privateSymbols.host_defined_option_symbol, usualImport);
  }
  rememberImports();
  rememberRequires();
  readAtOnce();
  cacheModules(binding("module_wrap").ModuleWrap);
  cacheScripts(usualImport);
}

// The server, its children and its workers see a plain start. Ours are the flags up to this file's name.
process.execArgv.splice(0, process.execArgv.indexOf(__filename) + 1);
const builtinModules = Object.freeze(Module.builtinModules.filter((name) => !name.startsWith("internal/")));
Object.assign(Module, { builtinModules });

if (isWarming && !KNOWN.test(process.version)) {
  // The last line is the reason that `status` gives.
  console.error(`there is a compile cache only for Node 20.19, 22.20, 24 and their updates, and this is ${process.version}`);
  process.exit(1);
} else if (isWarming) {
  install();
  process.on("exit", write);
  endOnceLoaded();
} else if (cache) {
  read(cache);
  install();
}
