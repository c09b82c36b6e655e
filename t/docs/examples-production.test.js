// examples/production, with the official clients, through a deploy.
import fs from 'node:fs';
import path from 'node:path';
import { startExample } from '../lib/examples.js';
import {
  assert,
  initialize,
  initializeRequest,
  request,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { assertEachRanOnce, deploy } from '../lib/outages.js';
import { scrape } from '../lib/prometheus.js';
import { readLines } from '../lib/util.js';

const USERS = { 'Bearer token-a': 'ann', 'Bearer token-b': 'bob' };

test('no call fails while its three servers are replaced behind two edges', async (lab) => {
  const servers = await times(3, () => lab.typescript({ tokens: ['token-a', 'token-b'] }));
  const auth = await lab.scripted((x) => {
    const user = USERS[x.headers.authorization];
    x.reply(user ? 200 : 401, '', user && { 'X-User': user });
  });
  const tls = lab.certificate();
  const changes = {
    'redis://127.0.0.1:6379': (await lab.redis()).patient,
    '127.0.0.1:9100': auth.address,
    'tls.crt': tls.cert,
    'tls.key': tls.key,
  };
  const edges = await times(2, async () => {
    const edge = await startExample(lab, 'production', servers, changes, { tls });
    await edge.waitForLog('mcp store "workers" is up');
    return edge;
  });

  const plan = { sessions: 3, hold: 'calling', tool: 'sleep', args: { ms: 200 }, token: 'token-a' };
  const loads = ['typescript', 'python'].map((sdk) => lab.load(edges, { ...plan, sdk }));
  await Promise.all(loads.map((load) => load.ready()));

  const restart = (name) => servers.find(({ address }) => address === name).restart();
  const { code, output } = await deploy(lab, `${edges[0].admin.url}admin`, restart);
  assert.equal(code, 0, output);
  for (const load of loads) {
    const { failures, sessions } = await load.finish();
    assert.deepEqual(failures, []);
    assert.ok(sessions.every((session) => session.completed && session.servers.length > 1));
  }
  assertEachRanOnce(servers);

  const session = await initialize(edges[0], { token: 'token-b' });
  const text = 'x'.repeat(2 << 20);
  assert.ok((await session.call('echo', { text })).value.text === text);
  await session.call('fail');
  assert.equal((await session.call('whoami', {}, { token: 'token-a' })).status, 404);
  assert.equal((await request(edges[0], { body: initializeRequest() })).status, 401);
  assert.equal((await request(edges[0], { path: '/admin' })).status, 404);
  await request(edges[0], { method: 'GET', path: '/mcp/..%2f.well-known/oauth' });
  const seen = servers.flatMap(({ ledger }) => ledger.requests());
  assert.equal(seen.filter(({ url }) => url === '/.well-known/oauth').length, 1);

  const log = path.join(edges[0].dir, 'access.log');
  const entry = await waitFor(() =>
    readLines(log)
      .map((line) => JSON.parse(line))
      .find(({ tool }) => tool === 'fail'),
  );
  assert.deepEqual([entry.owner, entry.client, entry.result], ['bob', 'raw', 'tool_error']);
  assert.match(
    `${entry.session} ${entry.server} ${entry.duration}`,
    /^[0-9a-f]{12} 127\.0\.0\.1:\d+ [\d.]+$/,
  );
  assert.ok(![session.id, 'token-'].some((secret) => fs.readFileSync(log).includes(secret)));
  assert.equal(
    (await scrape(edges[0].admin)).value('call_duration_seconds_count', { name: 'fail' }),
    1,
  );
});
