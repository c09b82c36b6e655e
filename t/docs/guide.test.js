// docs/guide.md as it is printed: each step's lines are put where its comments say, and checked.
import { execFile } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { promisify } from 'node:util';
import { jwks, Key } from '../lib/auth.js';
import { Edge } from '../lib/edge.js';
import { OWN_FILES, runExample } from '../lib/examples.js';
import { assert, connect, eventually, test, times, waitFor } from '../lib/harness.js';
import { loadAuthModule, loadModule } from '../lib/nginx-conf.js';
import { deploy } from '../lib/outages.js';
import { readLines, readText, repoPath } from '../lib/util.js';

const guide = readText(repoPath('docs/guide.md'));
const blocks = (language) =>
  [...guide.matchAll(new RegExp(`^\`\`\`${language}\n([^]*?)^\`\`\``, 'gm'))].map(
    ([, text]) => text,
  );

const PLACES = {
  'After load_module': ['ngx_http_mcp_module.so;'],
  'In http': ['\nhttp {'],
  'In the server on port 8080': ['listen 127.0.0.1:8080;'],
  'In location /tools/': ['location /tools/ {'],
  'In location /search/': ['location /search/ {'],
  'In location /tools/ and location /search/': ['location /tools/ {', 'location /search/ {'],
};

function configuration(step) {
  const [first, ...later] = blocks('nginx').slice(0, step);
  let text = first;
  for (const [, place, lines] of later.join('').matchAll(/^# (.*):\n((?:(?!# ).*\n)*)/gm)) {
    for (const mark of PLACES[place]) text = text.replace(mark, () => `${mark}\n${lines}`);
  }
  return text;
}

class GuideEdge extends Edge {
  get admin() {
    return `http://127.0.0.1:${this.http2Port}/admin`;
  }

  /** Puts the test's own addresses and paths in place of the guide's. */
  localize(text) {
    const { servers, changes } = this.options;
    const all = {
      'load_module /usr/lib/nginx/modules/ngx_http_mcp_module.so;': loadModule,
      'load_module /usr/lib/nginx/modules/ngx_http_mcp_auth_module.so;': loadAuthModule,
      'pid /run/nginx.pid;': 'pid nginx.pid; error_log stderr notice;',
      '\nhttp {': `\nhttp { ${OWN_FILES}`,
      '/var/log/nginx/': '',
      'listen 127.0.0.1:8080': `listen ${this.address}`,
      'curl -i http://127.0.0.1:8080': `curl -i http://${this.address}`,
      '127.0.0.1:8081': `127.0.0.1:${this.http2Port}`,
      ...Object.fromEntries(
        servers.map(({ address }, i) => [`127.0.0.1:${9001 + i};`, `${address};`]),
      ),
      ...changes,
    };
    return Object.entries(all).reduce((result, [from, to]) => result.replaceAll(from, to), text);
  }

  spawn() {
    const text = this.localize(configuration(this.options.step));
    fs.writeFileSync(path.join(this.dir, 'nginx.conf'), text);
    fs.copyFileSync(repoPath('conf/mcp_params'), path.join(this.dir, 'mcp_params'));
    fs.copyFileSync(this.lab.secret(), path.join(this.dir, 'mcp.secret'));
    return runExample(this);
  }

  /** Runs the guide's command that begins so, and resolves to its output. */
  async run(start, more = '') {
    const command = blocks('sh').find((text) => text.startsWith(start));
    const env = { ...process.env, no_proxy: '*' };
    const script = `${this.localize(command).trimEnd()} ${more}`;
    return (await promisify(execFile)('sh', ['-c', script], { env })).stdout;
  }

  logs(pattern) {
    const lines = () => readLines(path.join(this.dir, 'mcp.log'));
    return waitFor(() => lines().find((line) => pattern.test(line)), `${pattern} in mcp.log`);
  }
}

const start = (lab, step, servers, changes) =>
  lab.start(GuideEdge, 'edge', { step, servers, changes });

const key = new Key('guide');
const tokenFor = (service, claims) =>
  key.token({
    iss: 'https://login.example.com',
    aud: `http://127.0.0.1:8080/${service}/mcp`,
    scope: 'mcp',
    ...claims,
  });

async function ownIssuer(lab) {
  const { address } = await lab.scripted((exchange) => exchange.reply(200, jwks(key)));
  return { 'https://login.example.com/jwks': `http://${address}/jwks` };
}

test('step 1 serves two services, and step 2 outlives a killed server', async (lab) => {
  const servers = await times(3, () => lab.typescript());
  const first = await start(lab, 1, servers);
  assert.match(await first.run('curl -i'), /^mcp-session-id: /im);
  await first.logs(/^200 created tools 127/);
  await (await connect(first, { path: '/search/mcp' })).call();
  await first.logs(new RegExp(`^200 routed search ${servers[2].address} whoami`));

  const edge = await start(lab, 2, servers);
  const client = await connect(edge, { path: '/tools/mcp' });
  const before = await client.call();
  const [, , , address] = (await edge.logs(/ whoami$/)).split(' ');
  await servers.find((server) => server.address === address).kill();
  await assert.rejects(client.call(), /This call did not run/);
  await edge.logs(/^200 notified tools /);
  assert.notEqual((await client.call()).server, before.server);
});

test('steps 3 and 4 give a login, a hidden tool and a deploy, on two edges', async (lab) => {
  const servers = await times(3, () => lab.typescript());
  const changes = {
    ...(await ownIssuer(lab)),
    'redis://10.0.0.2:6379': (await lab.redis()).patient,
    // deploy() names this upstream.
    'upstream tools': 'upstream workers',
    'mcp tools': 'mcp workers',
    'http://tools/': 'http://workers/',
  };
  const edges = await times(2, () => start(lab, 4, servers, changes));
  const [edge] = edges;
  for (const one of edges) await one.waitForLog('mcp auth has 1 usable keys');
  await eventually(() => edge.run('curl -s'), '2\n2\n');

  const withToken = (service) =>
    edge.run('curl -i', `-H "Authorization: Bearer ${tokenFor(service)}"`);
  assert.match(await edge.run('curl -i'), /^HTTP\/1.1 401 [^]*resource_metadata=/);
  assert.match(await withToken('search'), /^HTTP\/1.1 401 /);
  assert.match(await withToken('tools'), /^HTTP\/1.1 200 /);

  const logIn = (service, claims) =>
    connect(edges, { path: `/${service}/mcp`, token: tokenFor(service, claims) });
  const user = await logIn('tools');
  const admin = await logIn('tools', { sub: 'root', roles: ['dev', 'admin'] });
  const seesWipe = async ({ client }) =>
    (await client.listTools()).tools.some(({ name }) => name === 'wipe');
  assert.deepEqual([await seesWipe(user), await seesWipe(admin)], [false, true]);
  await assert.rejects(user.call('wipe'), /Unknown tool/);
  await (await logIn('search')).call();

  const before = await admin.call();
  const restart = (name) => servers.find(({ address }) => address === name).restart();
  const { code, output } = await deploy(lab, edge.admin, restart, { TIMEOUT: '60' });
  assert.equal(code, 0, output);
  await assert.rejects(admin.call(), /This call did not run/);
  assert.notEqual((await admin.call()).pid, before.pid);
});
