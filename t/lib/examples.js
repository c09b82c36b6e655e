// Starts nginx from the files in examples/, with the test's own addresses in place of theirs.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { Edge } from './edge.js';
import { loadAuthModule, loadModule, nginxBinary, nginxEnv } from './nginx-conf.js';
import { Process } from './process.js';
import { readLines, readText, repoPath, waitFor } from './util.js';

const TEMPORARY = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];

const LOAD_AUTH = 'load_module /usr/lib/nginx/modules/ngx_http_mcp_auth_module.so;';

const escapeRegExp = (text) => text.replace(/[^\w\s]/g, '\\$&');

/** In one pass, since a new port may begin like an old one. */
function replaceEach(text, changes) {
  for (const from of Object.keys(changes))
    assert.ok(text.includes(from), `no "${from}" to replace`);
  const any = new RegExp(Object.keys(changes).map(escapeRegExp).join('|'), 'g');
  return text.replace(any, (from) => changes[from]);
}

/** Keeps nginx's files in its prefix, and with them the default mcp_state_path. */
export const OWN_FILES = TEMPORARY.map((name) => `${name}_temp_path ${name};`).join(' ');

export const readmeConfiguration = (readme) => /^```nginx\n([^]*?)^```/m.exec(readme)[1];

/** Runs the nginx.conf in an edge's directory, adding only what the harness needs. */
export function runExample({ dir, log }, more = process.getuid() === 0 ? 'user root;' : '') {
  const main = `daemon off; env ASAN_OPTIONS; env UBSAN_OPTIONS; ${more}`;
  const args = ['-p', dir, '-c', 'nginx.conf', '-e', 'stderr', '-g', main];
  return new Process(nginxBinary, args, { log, env: nginxEnv });
}

class ExampleEdge extends Edge {
  /** The second listener of the examples that have one, as a target for requests. */
  get admin() {
    return { lab: this.lab, url: `http://127.0.0.1:${this.http2Port}/` };
  }

  spawn() {
    const { example, servers, changes } = this.options;
    const original = readText(repoPath(`examples/${example}/nginx.conf`));
    const text = replaceEach(original, {
      'load_module /usr/lib/nginx/modules/ngx_http_mcp_module.so;': loadModule,
      ...(original.includes(LOAD_AUTH) && { [LOAD_AUTH]: loadAuthModule }),
      'http {': `http { ${OWN_FILES}`,
      '/etc/nginx/mcp_params': 'mcp_params',
      '127.0.0.1:8080': this.address,
      ...(original.includes(':8081') && { '127.0.0.1:8081': `127.0.0.1:${this.http2Port}` }),
      ...Object.fromEntries(servers.map(({ address }, i) => [`127.0.0.1:${9001 + i}`, address])),
      ...changes,
    });
    fs.cpSync(repoPath(`examples/${example}`), this.dir, { recursive: true });
    fs.writeFileSync(path.join(this.dir, 'nginx.conf'), text);
    fs.copyFileSync(repoPath('conf/mcp_params'), path.join(this.dir, 'mcp_params'));
    fs.copyFileSync(this.lab.secret(), path.join(this.dir, 'mcp.secret'));

    return runExample(this);
  }

  /** Waits for a line of the access log, which is in the example's own format. */
  accessLine(pattern) {
    const lines = () => readLines(path.join(this.dir, 'access.log'));
    return waitFor(() => lines().find((line) => pattern.test(line)), `${pattern} in access.log`);
  }
}

/** `servers` take the place of ports 9001 and up; `changes` maps other text to its replacement. */
export const startExample = (lab, example, servers, changes, options) =>
  lab.start(ExampleEdge, 'edge', { example, servers, changes, workers: 2, ...options });

/** Its workers run as nginx's default user, as they do for whoever follows the README. */
class ReadmeEdge extends Edge {
  configure() {
    const { servers, http = '' } = this.options;
    const text = replaceEach(readmeConfiguration(readText(repoPath('README.md'))), {
      'load_module /usr/lib/nginx/modules/ngx_http_mcp_module.so;': loadModule,
      'http {': `http { ${OWN_FILES} access_log access.log; ${http}`,
      '127.0.0.1:8080': this.address,
      '127.0.0.1:9001': servers[0].address,
      '127.0.0.1:9002': servers[1].address,
    });
    fs.writeFileSync(path.join(this.dir, 'nginx.conf'), text);
  }

  async reload(changes) {
    const [old] = this.workers();
    Object.assign(this.options, changes);
    this.configure();
    this.process.signal('SIGHUP');
    await waitFor(() => this.ready() && this.workers()[0] !== old, 'the reload');
  }

  spawn() {
    this.configure();
    fs.copyFileSync(repoPath('conf/mcp_params'), path.join(this.dir, 'mcp_params'));
    fs.chmodSync(this.lab.dir, 0o711);
    this.logStart = readText(this.log).length;

    return runExample(this, 'pid nginx.pid; error_log stderr notice;');
  }
}

/** The README's configuration in front of two servers. The option `http` adds to that block. */
export const startReadme = (lab, servers) => lab.start(ReadmeEdge, 'edge', { servers });
