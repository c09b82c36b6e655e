import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { listenDirectives, nginxBinary, nginxConf, nginxEnv } from './nginx-conf.js';
import { Process } from './process.js';
import { Service } from './service.js';
import { follow, readLines, readText, waitFor } from './util.js';

const FAULT = /\[(alert|emerg)\]|Sanitizer|runtime error:|exited on signal|exited with code [1-9]/;

const matches = (text, pattern) =>
  pattern instanceof RegExp ? pattern.test(text) : text.includes(pattern);

/** nginx ignores SIGUSR2 while its parent lives. The pipe stays open until its last process ends. */
const ORPHANED = [
  'sh',
  '-c',
  '("$(command -v "$0")" "$@" & until [ -s nginx.pid ] || ! kill -0 $!; do sleep 0.02; done) | cat',
];

/** One nginx, with a prefix of its own. */
export class Edge extends Service {
  #expected = [];
  #hung = false;
  #pidFile = path.join(this.dir, 'nginx.pid');
  #entries = follow(path.join(this.dir, 'access.log'), (line) => {
    const entry = JSON.parse(line);
    return { ...entry, status: Number(entry.status), pid: Number(entry.pid) };
  });

  get url() {
    return `${this.options.tls ? 'https' : 'http'}://127.0.0.1:${this.port}/mcp`;
  }

  get listen() {
    return listenDirectives(this);
  }

  configure() {
    const text = nginxConf(this).replace('user root;', `user ${this.options.user ?? 'root'};`);
    fs.writeFileSync(path.join(this.dir, 'nginx.conf'), text);
    return ['-p', `${this.dir}/`, '-c', 'nginx.conf', '-e', this.log];
  }

  spawn() {
    const args = this.configure();
    this.logStart = readText(this.log).length;
    const { released, upgradable } = this.options;
    const command = [...(upgradable ? ORPHANED : []), released ? 'nginx' : nginxBinary, ...args];
    fs.rmSync(this.#pidFile, { force: true });
    return new Process(command[0], command.slice(1), {
      cwd: this.dir,
      log: this.log,
      env: { ...nginxEnv, ...this.options.env },
    });
  }

  ready() {
    return this.workers().length === (this.options.workers ?? 1);
  }

  /** Runs `nginx -t`. */
  check() {
    const { status, stderr } = spawnSync(nginxBinary, ['-t', ...this.configure()], {
      env: { ...process.env, ...nginxEnv },
      encoding: 'utf8',
    });
    this.expectLog('[emerg]');
    if (/Sanitizer|runtime error:/.test(stderr)) throw new Error(stderr);
    return { ok: status === 0, output: stderr };
  }

  #pids(pattern) {
    const log = readText(this.log).slice(this.logStart);
    return [...log.matchAll(pattern)].map((match) => Number(match[1]));
  }

  /** The pids of all worker processes, those that are shutting down included. */
  allWorkers() {
    const exited = this.#pids(/: worker process (\d+) exited/g);
    return this.#pids(/: start worker process (\d+)/g).filter((pid) => !exited.includes(pid));
  }

  /** The pids of the workers that accept connections. */
  workers() {
    const leaving = this.#pids(/ (\d+)#\d+: gracefully shutting down/g);
    return this.allWorkers().filter((pid) => !leaving.includes(pid));
  }

  #signal(name) {
    const master = this.options.upgradable && Number(readText(this.#pidFile));
    if (master) process.kill(master, name);
    else this.process.signal(name);
  }

  /** nginx's own binary upgrade, for an `upgradable` edge. Resolves like reload(). */
  async upgrade(changes) {
    await waitFor(() => !fs.existsSync(`${this.#pidFile}.oldbin`), 'the last upgrade to end');
    const old = this.workers();
    const master = Number(readText(this.#pidFile));
    const parent = () => Number(readText(`/proc/${master}/stat`).split(' ')[3]);
    await waitFor(
      () => !readText(`/proc/${parent()}/cmdline`).includes('kill -0'),
      'its parent to end',
    );

    this.options = { ...this.options, ...changes };
    this.configure();
    process.kill(master, 'SIGUSR2');
    await this.process.until(() => this.workers().length === 2 * old.length, 'new workers');
    process.kill(master, 'SIGQUIT');
    await this.process.until(() => this.ready(), 'the old workers to stop listening');
    return old;
  }

  /** Resolves to the old workers' pids once only new workers accept connections. */
  async reload(changes) {
    const old = this.workers();
    const refusals = this.errorLog('[emerg]').length;
    this.options = { ...this.options, ...changes };
    this.configure();
    this.#signal('SIGHUP');
    await this.process.until(() => {
      const refusal = this.errorLog('[emerg]')[refusals];
      if (refusal) throw new Error(`${this.name} refused to reload: ${refusal}`);
      return this.ready() && !this.workers().some((pid) => old.includes(pid));
    }, `${this.name} had reloaded`);
    return old;
  }

  /** SIGQUIT, at which nginx reports leaked connections. Resolves to whether it exited cleanly. */
  async stop(timeout = 30_000) {
    if (!this.alive) return true;
    const timer = setTimeout(() => {
      this.#hung = true;
      this.process.kill();
    }, timeout);
    this.thaw();
    this.#signal('SIGQUIT');
    const status = await this.process.exited;
    clearTimeout(timer);
    if (status !== 0) await this.silent();
    return status === 0;
  }

  async restart(changes) {
    await this.stop();
    return this.start(changes);
  }

  /** kill -9 for one worker; resolves once it has been replaced. */
  async killWorker(pid = this.workers()[0]) {
    if (!this.allWorkers().includes(pid)) throw new Error(`${this.name} has no worker ${pid}`);
    this.expectLog(`worker process ${pid} exited on signal 9`);
    this.expectLog(`was locked by ${pid}`);
    process.kill(pid, 'SIGKILL');
    await waitFor(() => this.ready() && !this.allWorkers().includes(pid), 'a new worker');
  }

  /** Access log entries, optionally those with the given fields or that satisfy a function. */
  accessLog(filter = {}) {
    const wanted =
      typeof filter === 'function'
        ? filter
        : (entry) => Object.entries(filter).every(([name, value]) => entry[name] === value);
    return this.#entries().filter(wanted);
  }

  /** Waits for an access log entry: nginx writes it after it has answered. */
  logged(filter) {
    const what = `${JSON.stringify(filter) ?? filter} in the access log of ${this.name}`;
    return waitFor(() => this.accessLog(filter)[0], what);
  }

  /** Error log lines, optionally those that match a string or regular expression. */
  errorLog(pattern = '') {
    return readLines(this.log).filter((line) => matches(line, pattern));
  }

  /** Waits until `count` lines of the error log match, and returns the last of them. */
  waitForLog(pattern, count = 1) {
    const what = `${pattern} in the error log of ${this.name}`;
    return waitFor(() => this.errorLog(pattern)[count - 1], what);
  }

  /** Declares that matching lines do not fail the test. */
  expectLog(pattern) {
    this.#expected.push(pattern);
  }

  faults() {
    const lines = this.errorLog(FAULT).filter(
      (line) => !this.#expected.some((pattern) => matches(line, pattern)),
    );
    if (this.#hung) lines.push('it did not exit at SIGQUIT');
    const { status = 0 } = this.process ?? {};
    const masterDied = typeof status === 'string' && !['SIGKILL', 'SIGQUIT'].includes(status);
    return masterDied ? [...lines, `the master process ended: ${status}`] : lines;
  }
}
