// examples/production, with the official clients, through a deploy.
import fs from 'node:fs';
import path from 'node:path';
import { assert, initialize, initializeRequest, request, test, waitFor } from '../lib/harness.js';
import { assertEachRanOnce, deploy } from '../lib/outages.js';
import { ownerOf, startProduction, TOKENS } from '../lib/production.js';
import { scrape } from '../lib/prometheus.js';
import { readLines } from '../lib/util.js';

test('with "on", no call fails while its three servers are replaced behind two edges', async (lab) => {
  const { servers, edges } = await startProduction(lab, {
    'mcp_recover notify;': 'mcp_recover on;',
  });

  const plan = {
    sessions: 3,
    hold: 'calling',
    tool: 'sleep',
    args: { ms: 200 },
    token: TOKENS.ann,
  };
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

  const session = await initialize(edges[0], { token: TOKENS.bob });
  const text = 'x'.repeat(2 << 20);
  assert.ok((await session.call('echo', { text })).value.text === text);
  await session.call('fail');
  assert.equal((await session.call('whoami', {}, { token: TOKENS.ann })).status, 404);
  assert.equal((await request(edges[0], { body: initializeRequest() })).status, 401);
  assert.equal((await request(edges[0], { path: '/admin' })).status, 404);
  assert.equal((await request(edges[0], { path: '/mcp/..%2f.well-known/oauth' })).status, 404);
  const seen = servers.flatMap(({ ledger }) => ledger.requests());
  assert.equal(seen.filter(({ url }) => url.includes('well-known')).length, 0);

  const log = path.join(edges[0].dir, 'access.log');
  const entry = await waitFor(() =>
    readLines(log)
      .map((line) => JSON.parse(line))
      .find(({ tool }) => tool === 'fail'),
  );
  assert.deepEqual(
    [entry.owner, entry.client, entry.result],
    [ownerOf('bob'), 'raw', 'tool_error'],
  );
  assert.match(
    `${entry.session} ${entry.server} ${entry.duration}`,
    /^[0-9a-f]{12} 127\.0\.0\.1:\d+ [\d.]+$/,
  );
  assert.ok(
    ![session.id, ...Object.values(TOKENS)].some((secret) => fs.readFileSync(log).includes(secret)),
  );
  assert.equal(
    (await scrape(edges[0].admin)).value('call_duration_seconds_count', { name: 'fail' }),
    1,
  );
});
