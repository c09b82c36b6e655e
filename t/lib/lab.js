import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { PhpBackend, PythonBackend, TypeScriptBackend } from './backends.js';
import { Edge } from './edge.js';
import { startLoad } from './load.js';
import { Redis } from './redis.js';
import { ScriptedBackend } from './scripted.js';
import { freePort, readLines, times } from './util.js';

/** Owns a temporary directory and everything started through it, until stop(). */
export class Lab {
  dir = fs.mkdtempSync(path.join(os.tmpdir(), 'ngx-mcp-'));
  services = [];
  #clients = new Set();
  #names = new Map();
  #closed = false;

  uniqueName(kind) {
    this.#names.set(kind, (this.#names.get(kind) ?? 0) + 1);
    return `${kind}${this.#names.get(kind)}`;
  }

  directory(name) {
    const dir = path.join(this.dir, name);
    fs.mkdirSync(dir);
    return dir;
  }

  file(name, content) {
    const file = path.join(this.dir, name);
    fs.writeFileSync(file, content, { mode: 0o600 });
    return file;
  }

  /** The path of a secret file; the same name gives the same secret. */
  secret(name = 'default') {
    const file = path.join(this.dir, `${name}.secret`);
    if (fs.existsSync(file)) return file;
    return this.file(`${name}.secret`, `${randomBytes(32).toString('hex')}\n`);
  }

  /** The paths { cert, key, ca } of a new self-signed certificate. */
  certificate(names = 'DNS:localhost,IP:127.0.0.1') {
    const name = this.uniqueName('tls');
    const [cert, key] = ['crt', 'key'].map((suffix) => path.join(this.dir, `${name}.${suffix}`));
    const fixed = 'req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256';
    const subject = ['-subj', `/CN=${name}`, '-addext', `subjectAltName=${names}`];
    execFileSync('openssl', [...fixed.split(' '), ...subject, '-out', cert, '-keyout', key], {
      stdio: 'pipe',
    });
    return { cert, key, ca: cert };
  }

  /** Registers a client to close before the edges stop. Returns a function that forgets it. */
  closeFirst(close) {
    this.#clients.add(close);
    return () => this.#clients.delete(close);
  }

  async #create(Kind, kind, options) {
    const service = new Kind(this, options.name ?? this.uniqueName(kind), options);
    this.services.push(service);
    if (options.unix) service.socket = path.join(service.dir, 'socket');
    else service.port = options.port ?? (await freePort());
    if (service instanceof Edge) service.http2Port = await freePort();
    if (this.#closed) throw new Error('the test has already ended');
    return service;
  }

  /** Starts any subclass of Service. */
  async start(Kind, kind, options = {}) {
    return (await this.#create(Kind, kind, options)).start();
  }

  edge(options) {
    return this.start(Edge, 'edge', options);
  }

  /** Starts edges with the same options; with Redis, waits until each has reached it. */
  edges(count, options) {
    return times(count, async () => {
      const edge = await this.edge(options);
      if (options.redis) await edge.waitForLog(/mcp store ".*" is up/);
      return edge;
    });
  }

  /** Runs `nginx -t` on an edge's options; resolves to { ok, output }. */
  async checkConfig(options) {
    return (await this.#create(Edge, 'edge', options)).check();
  }

  redis(options) {
    return this.start(Redis, 'redis', options);
  }

  typescript(options) {
    return this.start(TypeScriptBackend, 'ts', options);
  }

  python(options) {
    return this.start(PythonBackend, 'py', options);
  }

  php(options) {
    return this.start(PhpBackend, 'php', options);
  }

  async scripted(handler = (exchange) => exchange.normal(), options) {
    const name = this.uniqueName('scripted');
    const backend = new ScriptedBackend(this, name, await freePort(), handler, options);
    this.services.push(backend);
    return backend.start();
  }

  load(targets, options) {
    return startLoad(this, [targets].flat(), options);
  }

  /** Stops everything, and resolves to the faults that the edges logged. */
  async stop() {
    this.#closed = true;
    const edges = this.services.filter((service) => service instanceof Edge);
    const closed = Promise.allSettled([...this.#clients].map(async (close) => close()));
    // A client that never finishes closing must not keep the servers running.
    let timer;
    await Promise.race([closed, new Promise((resolve) => (timer = setTimeout(resolve, 10_000)))]);
    clearTimeout(timer);
    await Promise.all(edges.map((edge) => edge.stop()));
    await Promise.all(this.services.map((service) => service.kill()));
    return edges.flatMap((edge) => edge.faults().map((line) => `${edge.name}: ${line}`));
  }

  /** The last lines of each log, and the start of any sanitizer report. */
  logTails() {
    const routine = /\[notice\] \d+#\d+: (?!.*mcp)|closed keepalive connection|^\d+:[MC] .* \* /;
    const tail = ({ name, log }) => {
      const lines = readLines(log).filter((line) => !routine.test(line));
      const report = lines.findIndex((line) => /Sanitizer|runtime error:/.test(line));
      const shown = report < 0 ? lines.slice(-25) : lines.slice(report, report + 70);
      return shown.length ? [`--- ${name} ---`, ...shown] : [];
    };
    return this.services
      .filter((service) => service.log)
      .flatMap(tail)
      .join('\n');
  }

  remove() {
    if (process.env.MCP_KEEP) console.log(`kept ${this.dir}`);
    else fs.rmSync(this.dir, { recursive: true, force: true });
  }
}
