// The examples that route. examples/php-fpm is in stream-php.test.js.
import fs from 'node:fs';
import path from 'node:path';
import { api } from '../lib/admin.js';
import { startExample } from '../lib/examples.js';
import { nodeServer } from '../lib/generations.js';
import {
  assert,
  assertCleanRun,
  connect,
  eventually,
  initialize,
  initializeRequest,
  repoPath,
  request,
  shared,
  test,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { untilStatus } from '../lib/outages.js';
import { scrape } from '../lib/prometheus.js';
import { sentinelGroup, takesOver } from '../lib/redis-topologies.js';
import { readText } from '../lib/util.js';

const workers = shared((lab) => times(2, () => lab.typescript()));

async function twoEdges(lab, example, changes) {
  const servers = await workers();
  return times(2, async () => {
    const edge = await startExample(lab, example, servers, changes);
    await edge.waitForLog('mcp store "workers" is up');
    return edge;
  });
}

/** The second edge can know why a session ended only through Redis. */
async function assertEndIsShared([first, second]) {
  const session = await initialize(first);
  await session.whoami({ via: second });
  assert.equal((await session.delete()).status, 200);
  const lookUp = () => api(second.admin, 'lookup', { id: session.id });
  await eventually(async () => (await lookUp()).state, 'ended');
  await eventually(
    async () => (await session.call('whoami', {}, { via: second })).reason,
    'session_deleted',
  );
}

test('the README links to every example', () => {
  const links = readText(repoPath('examples/README.md')).matchAll(/^\| \[.*?\]\(([^/)]+)/gm);
  const present = fs.readdirSync(repoPath('examples')).filter((name) => name !== 'README.md');
  assert.deepEqual([...links].map((link) => link[1]).sort(), present.sort());
});

test('minimal: sessions are spread, and each stays on its server', async (lab) => {
  const edge = await startExample(lab, 'minimal', await workers());
  const report = await lab.load(edge, { sessions: 6, calls: 3 }).finish();

  assertCleanRun(report, 6);
  assert.equal(new Set(report.sessions.flatMap((session) => session.servers)).size, 2);
  await edge.accessLine(/"POST \/mcp HTTP\/1.1" 200 routed [0-9a-f]{12} 127\.0\.0\.1:\d+$/);
});

test('two-edges: clients alternate, and each edge shows the sessions of both', async (lab) => {
  const { url } = await lab.redis();
  const edges = await twoEdges(lab, 'two-edges', { 'redis://127.0.0.1:6379': `${url} timeout=5s` });
  const run = lab.load(edges, { sessions: 4, hold: 'idle' });

  await run.ready();
  for (const { admin } of edges) {
    await eventually(async () => (await scrape(admin)).value('sessions'), 4);
    await eventually(async () => (await api(admin, 'status')).upstreams[0].store.edges, 2);
  }
  assertCleanRun(await run.finish(), 4);
  await assertEndIsShared(edges);

  const [edge] = edges;
  assert.equal((await request(edge, { path: '/admin' })).status, 404);
  const renamed = await request(edge.admin, { path: '/admin', headers: { host: 'other.test' } });
  assert.equal(renamed.status, 421);
});

test('sentinel: no call fails while a replica takes over', async (lab) => {
  const { primary, replica, sentinels } = await sentinelGroup(lab);
  const edges = await twoEdges(lab, 'sentinel', {
    ...Object.fromEntries(sentinels.map(({ address }, i) => [`127.0.0.1:${26379 + i}`, address])),
    'sentinel=main': 'sentinel=main timeout=2s',
  });
  const run = lab.load(edges, { sessions: 2, hold: 'calling', tool: 'sleep', args: { ms: 50 } });

  await run.ready();
  await primary.kill();
  await takesOver(replica);
  for (const { admin } of edges) {
    await eventually(async () => (await scrape(admin)).value('store_up'), 1);
  }
  assertCleanRun(await run.finish(), 2);
  await assertEndIsShared(edges);
});

test('shared-daemon: clients work together and in turn', async (lab) => {
  const daemon = await lab.typescript({ daemon: true });
  const edge = await startExample(lab, 'shared-daemon', [daemon]);

  assertCleanRun(await lab.load(edge, { sessions: 3 }).finish(), 3);
  assertCleanRun(await lab.load(edge, { sessions: 1 }).finish(), 1);
  assert.equal(daemon.ledger.opened().length, 1);
  assert.deepEqual(daemon.ledger.deletes(), []);

  const direct = await request(daemon, { body: initializeRequest() });
  assert.match(direct.text, /Server already initialized/);
});

/** `servers` are those of "tools". */
async function twoServices(lab, servers, changes) {
  const search = await lab.scripted();
  const edge = await startExample(lab, 'two-services', [...servers, search], changes);
  return Object.assign(edge, { search });
}

test('two-services: each has its own servers and sessions, and the common settings', async (lab) => {
  const edge = await twoServices(lab, await workers());
  const [tools, search] = await times(2, (i) =>
    initialize(edge, { path: ['/tools/mcp', '/search/mcp/'][i] }),
  );
  const text = 'x'.repeat(2 << 20);

  assert.ok((await tools.call('echo', { text })).value.text === text);
  assert.equal((await search.call('echo', { text })).status, 200);
  assert.deepEqual(
    edge.search.requests.map(({ url, headers }) => `${headers.host}${url}`),
    Array(3).fill(`${edge.address}/mcp`),
  );
  assert.equal((await tools.call('whoami', {}, { path: '/search/mcp' })).status, 404);
  assert.equal((await search.call('whoami', {}, { path: '/tools/mcp' })).status, 404);
});

for (const path of ['/tools/mcp', '/tools/mcp/']) {
  test(`two-services: a client of ${path} reaches /mcp`, async (lab) => {
    const servers = await workers();
    const edge = await twoServices(lab, servers);
    const client = await connect(edge, { path });
    const seen = () => servers.flatMap(({ ledger }) => ledger.requests());

    assert.deepEqual(await client.call(), await client.call());
    await waitFor(() => seen().some(({ method }) => method === 'GET'), 'the stream');
    await client.terminate();
    assert.deepEqual(
      new Set(seen().map(({ method, url }) => `${method} ${url}`)),
      new Set(['POST /mcp', 'GET /mcp', 'DELETE /mcp']),
    );
  });

  test(`two-services: an idle session of ${path} is deleted at /mcp`, async (lab) => {
    const servers = await workers();
    const edge = await twoServices(lab, servers, { 'timeout 30m': 'timeout 1s' });
    const { sessionId } = await request(edge, { path, body: initializeRequest() });
    const { ledger } = servers.find((server) => server.ledger.opened().length);

    await waitFor(() => ledger.live().length === 0, 'the session to be closed');
    assert.deepEqual(
      ledger.deletes().map(({ url }) => url),
      ['/mcp'],
    );
    const headers = { 'mcp-session-id': sessionId };
    assert.ok((await request(edge, { path, headers, body: toolCall() })).value.server);
    await edge.accessLine(/ 200 recovered [0-9a-f]{12} tools /);
  });
}

test('two-services: a legacy SSE client is given an endpoint under the prefix', async (lab) => {
  const paths = { stream: '/sse', endpoint: '/messages' };
  const servers = await times(2, () => nodeServer(lab, 'legacy', paths));
  const edge = await twoServices(lab, servers);
  const plan = { path: '/tools/sse', legacySse: true, terminate: false, sessions: 4 };

  assertCleanRun(await lab.load(edge, plan).finish(), 4);
  await edge.accessLine(/"POST \/tools\/messages\?.*" 202 routed /);
});

test('canary: one user in ten is on it with every session, until the rollback', async (lab) => {
  const servers = await times(3, () => lab.typescript());
  const canary = servers[2];
  const edge = await startExample(lab, 'canary', servers);
  const open = (i) => times(3, () => initialize(edge, { headers: { 'x-user': `user ${i}` } }), 1);
  const users = await times(20, open, 1);
  const homes = () =>
    times(users.length, async (i) => {
      const names = await times(3, async (n) => (await users[i][n].whoami()).server);
      assert.equal(new Set(names).size, 1);
      return names[0];
    });

  const before = await homes();
  assert.equal(before.filter((name) => name === canary.name).length, 2);

  const text = readText(path.join(edge.dir, 'nginx.conf'));
  const [, action, body] = /curl '.*api=(\w+)' --json '(.*)'/.exec(text);
  await api(edge.admin, action, JSON.parse(body));
  await untilStatus(edge.admin, canary, { stoppable: true });
  await canary.kill();

  assert.deepEqual(
    (await homes()).map((name, i) => name !== before[i]),
    before.map((name) => name === canary.name),
  );
});
