// The proxies under test and their Redis run on one core; the load and the backend on another.
import { execFile, execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { promisify } from 'node:util';
import { Lab } from '../../lib/lab.js';
import { nginxBinary } from '../../lib/nginx-conf.js';
import { Process } from '../../lib/process.js';
import { METRICS } from '../../lib/prometheus.js';
import { Service } from '../../lib/service.js';
import { freePort, range, readText, repoPath, times } from '../../lib/util.js';

export const MEASURED_CORE = '0';
export const LOAD_CORE = '1';

const TOKEN_BYTES = 800;

const modulePath = path.resolve(process.env.MCP_MODULE ?? repoPath('build/ngx_http_mcp_module.so'));

/** Any server that runs in the foreground: options.command(service) gives its words. */
export class Program extends Service {
  spawn() {
    const { cores = MEASURED_CORE, command, env } = this.options;
    return new Process('taskset', ['-c', cores, ...command(this)], { log: this.log, env });
  }

  file(name, text) {
    fs.writeFileSync(path.join(this.dir, name), text);
    return path.join(this.dir, name);
  }
}

/**
 * options: binary, main, workers, connections, cores, env; http(service), the text of that block;
 * and wrapper(service), the words of a program that runs nginx, as one process.
 */
export function startNginx(lab, options) {
  const {
    binary = nginxBinary,
    main = '',
    workers = 1,
    connections = 8192,
    http,
    wrapper,
  } = options;
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];
  const conf = (service) => `${main}
    ${process.getuid() === 0 ? 'user root;' : ''}
    daemon off; pid nginx.pid; error_log ${service.log} warn;
    ${wrapper ? 'master_process off;' : `worker_processes ${workers}; worker_rlimit_nofile 16384;`}
    events { worker_connections ${connections}; }
    http {
      ${temporary.map((name) => `${name}_temp_path ${name}_temp;`).join(' ')}
      access_log off; keepalive_requests 1000000000; client_max_body_size 4m;
      ${http(service)}
    }`;
  const command = (service) => {
    const file = service.file('nginx.conf', conf(service));
    return [
      ...(wrapper?.(service) ?? []),
      binary,
      '-p',
      `${service.dir}/`,
      '-c',
      file,
      '-e',
      service.log,
    ];
  };
  return lab.start(Program, 'nginx', { ...options, command });
}

const RESULT = '{"result":{"content":[{"type":"text","text":"hello"}]},"jsonrpc":"2.0","id":1}';
const OPENED = `{"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},\
"serverInfo":{"name":"bench","version":"1"}},"jsonrpc":"2.0","id":0}`;

// A large result is text, with an escape every 64 bytes.
const LINE = `${'x'.repeat(62)}\\n`;

// Like an SDK's, a stream has no Content-Length. nginx drops it where it may have to rewrite.
const CHUNKED = 'ssi on; ssi_types text/event-stream;';

/**
 * Three servers that answer at once, with ids as long as a UUID's digits. A `fleet` is that many
 * more, on loopback addresses of one length.
 */
export async function startBackend(lab, { sse = false, responseBytes, fleet = 0 } = {}) {
  const ports = await times(2, freePort);
  const three = ({ port }) => [port, ...ports].map((each) => ({ address: `127.0.0.1:${each}` }));
  const more = ({ port }) =>
    range(fleet).map((i) => ({
      address: `127.1.${100 + Math.floor(i / 100)}.${100 + (i % 100)}:${port}`,
    }));
  const wrap = (json) => (sse ? `event: message\\ndata: ${json}\\n\\n` : json);
  const fromFile = (service) => {
    service.file('result', RESULT.replace('hello', LINE.repeat(responseBytes / LINE.length)));
    return 'error_page 418 =200 /result; return 418;';
  };
  const backend = await startNginx(lab, {
    cores: LOAD_CORE,
    http: (service) => `server {
      ${[...three(service), ...more(service)].map(({ address }) => `listen ${address};`).join('\n')}
      default_type ${sse ? 'text/event-stream' : 'application/json'};
      ${sse ? CHUNKED : ''}
      location = /result { root ${service.dir}; sendfile on; }
      location / {
        if ($http_mcp_method) { return 200 '${wrap(RESULT)}'; }
        if ($request_method = DELETE) { add_header Ended yes; return 200; }
        if ($http_mcp_session_id = "") {
          add_header Mcp-Session-Id $request_id;
          return 200 '${wrap(OPENED)}';
        }
        add_header Mcp-Session-Id $http_mcp_session_id;
        ${responseBytes ? fromFile(service) : `return 200 '${wrap(RESULT)}';`}
      }
    }`,
  });
  return Object.assign(backend, {
    ports: [backend.port, ...ports],
    servers: three(backend),
    fleet: more(backend),
  });
}

/**
 * nginx before the backend's `servers`, each with an `address` and perhaps a `limit` of connections.
 * options: those of startNginx, keepalive, and text for upstream and location.
 */
export function startProxy(lab, backend, options = {}) {
  const { top = '', upstream = '', location = '', workers = 1, keepalive = 128 } = options;
  const http = ({ port }) => `${top}
    upstream workers {
      ${backend.servers.map(({ address, limit = 0 }) => `server ${address} max_conns=${limit};`).join('\n')}
      ${upstream}
      keepalive ${keepalive}; keepalive_requests 1000000000;
    }
    server {
      listen 127.0.0.1:${port}${workers > 1 ? ' reuseport' : ''};
      location /mcp {
        ${location}
        proxy_pass http://workers;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_set_header Host $http_host;
      }
      ${options.server ?? ''}
    }`;
  return startNginx(lab, { ...options, http });
}

/** The HAProxy in $PEER_BIN, with a stick table for sessions. `directives` go into its proxy. */
export function startHaproxy(lab, { servers }, directives = '') {
  const server = ({ address, limit = 0 }, i) => `  server s${i} ${address} maxconn ${limit}\n`;
  const conf = (port) => `global
  nbthread 1
  maxconn 4000
defaults
  mode http
  timeout connect 5s
  timeout client 60s
  timeout server 60s
listen mcp
  bind 127.0.0.1:${port}
  http-reuse always
  stick-table type string len 64 size 100k expire 30m
  stick store-response res.hdr(mcp-session-id)
  stick match req.hdr(mcp-session-id)
  ${directives}
${servers.map(server).join('')}`;
  const command = (service) => {
    const file = service.file('haproxy.cfg', conf(service.port));
    return [`${process.env.PEER_BIN}/haproxy`, '-db', '-f', file];
  };
  return lab.start(Program, 'haproxy', { command });
}

export async function startRedis(lab, core = MEASURED_CORE) {
  const redis = await lab.redis();
  execFileSync('taskset', ['-a', '-p', '-c', core, String(redis.process.pid)]);
  return redis;
}

/** The module. options: those of startProxy, module, auth, redis, its timeout, size and directives (upstream). */
export async function startModule(lab, backend, options = {}) {
  const { module = modulePath, redis, timeout, size = '16m', directives = '' } = options;
  const files = [module, ...(options.auth ? [module.replace(/_module\.so$/, '_auth$&')] : [])];
  const patience = timeout ? ` timeout=${timeout}` : '';
  const edge = await startProxy(lab, backend, {
    ...options,
    main: files.map((file) => `load_module ${path.resolve(file)};`).join(' '),
    top: redis ? `mcp_redis ${redis.url}${patience}; mcp_secret_file ${lab.secret()};` : '',
    upstream: `mcp_affinity size=${size}; ${directives}`,
    location: `mcp workers; ${options.location ?? ''}`,
    server: `${METRICS} location = /ping { return 204; }`,
  });
  return Object.assign(edge, { redis });
}

/** The sum of the edge's samples whose name and labels match. */
export async function metric(edge, pattern) {
  const text = await (await fetch(`http://${edge.address}/metrics`)).text();
  const samples = text.split('\n').filter((line) => !line.startsWith('#') && pattern.test(line));
  if (!samples.length) throw new Error(`no metric matches ${pattern}`);
  return samples.reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
}

/** A process and its children. */
export function family({ process: { pid } }) {
  const children = readText(`/proc/${pid}/task/${pid}/children`).split(' ').filter(Boolean);
  return [pid, ...children];
}

/** Microseconds of CPU that a proxy and its Redis have used, in all their threads. */
export function cpuTime(proxy) {
  const threads = [proxy, proxy.redis]
    .filter(Boolean)
    .flatMap(family)
    .flatMap((pid) => fs.readdirSync(`/proc/${pid}/task`).map((id) => `/proc/${pid}/task/${id}`));
  return threads.reduce((sum, dir) => sum + parseInt(readText(`${dir}/schedstat`), 10) / 1000, 0);
}

/** The same outside the kernel, which counts it in hundredths of a second. */
function userTime(proxy) {
  const ticks = (pid) => Number(readText(`/proc/${pid}/stat`).split(') ')[1].split(' ')[11]);
  return family(proxy).reduce((sum, pid) => sum + ticks(pid) * 10_000, 0);
}

/** Runs t/bench/lua/load.lua, and resolves to the line that it ends with. */
export async function wrk(proxy, words, { seconds, connections = 64, cores = LOAD_CORE }) {
  const flags = ['-t1', `-c${connections}`, `-d${seconds}s`, '--timeout', '30s'];
  const script = ['-s', repoPath('t/bench/lua/load.lua'), `http://${proxy.address}/mcp`, '--'];
  const args = ['-c', cores, 'wrk', ...flags, ...script, ...words.map(String)];
  const env = { ...process.env, TOKEN: proxy.token ?? TOKEN_BYTES };
  const { stdout } = await promisify(execFile)('taskset', args, { env });
  const report = JSON.parse(/^\{.*/m.exec(stdout)?.[0] ?? '{}');
  if (report.errors) throw new Error(`${report.errors} requests to ${proxy.name} failed`);
  return report;
}

export async function openSessions(proxy, count) {
  proxy.ids = path.join(proxy.dir, 'ids');
  await wrk(proxy, ['open', proxy.ids, count], { seconds: 900 });
}

export const median = (values) => [...values].sort((a, b) => a - b)[values.length >> 1];

/**
 * Loads two proxies at the same moment, round after round, after one round to warm up. Resolves
 * to the rounds: for each proxy, wrk's report and the CPU microseconds for each request.
 */
export async function duel(proxies, words, options = {}) {
  const { rounds = Number(process.env.ROUNDS ?? 15), seconds = 2 } = options;
  const round = async () => {
    const [before, userBefore] = [proxies.map(cpuTime), proxies.map(userTime)];
    const loads = proxies.map((proxy) => wrk(proxy, words(proxy), { ...options, seconds }));
    return (await Promise.all(loads)).map((report, i) => ({
      ...report,
      cpu: (cpuTime(proxies[i]) - before[i]) / report.requests,
      user: (userTime(proxies[i]) - userBefore[i]) / report.requests,
    }));
  };
  return (await times(rounds + 1, round, 1)).slice(1);
}

/** One line: the median of the second proxy's figure over the first's, and its range. */
export function compare(name, rounds, figure = 'cpu') {
  const ratios = rounds.map(([plain, other]) => other[figure] / plain[figure]);
  const [plain, other] = [0, 1].map((i) => median(rounds.map((round) => round[i][figure])));
  const spread = `${Math.min(...ratios).toFixed(3)} to ${Math.max(...ratios).toFixed(3)}`;
  console.log(
    `${name.padEnd(34)} ${median(ratios).toFixed(3)} (${spread})` +
      `  ${other.toFixed(1)} us against ${plain.toFixed(1)} us`,
  );
}

export const calls =
  (bytes = 5, pause = 0) =>
  (proxy) => ['call', proxy.ids, bytes, pause];

/** Runs the cases that the command line names, or all, each in a lab of its own. */
export async function run(cases, { strict } = {}) {
  const wanted = process.argv.slice(2);
  const unknown = wanted.find((name) => !(name in cases));
  if (unknown && strict)
    throw new Error(`"${unknown}" is none of ${Object.keys(cases).join(', ')}`);
  console.log(`${os.cpus().length} x ${os.cpus()[0].model}`);
  for (const [name, body] of Object.entries(cases)) {
    if (wanted.length && !wanted.includes(name)) continue;
    const lab = new Lab();
    try {
      await body(lab, name);
    } catch (error) {
      console.error(lab.logTails());
      throw error;
    } finally {
      await lab.stop();
      lab.remove();
    }
  }
}
