// What examples/production lets through, and what its log says of it.
import https from 'node:https';
import path from 'node:path';
import { gzipSync } from 'node:zlib';
import { legacySession, nodeServer } from '../lib/generations.js';
import { assert, initialize, request, test, times, toolCall, waitFor } from '../lib/harness.js';
import { ownerOf, startProduction, TOKENS } from '../lib/production.js';
import { readLines } from '../lib/util.js';

const token = TOKENS.ann;

const lines = ({ dir }) => readLines(path.join(dir, 'access.log')).map((line) => JSON.parse(line));

const logged = (edge, fields) =>
  waitFor(
    () => lines(edge).find((line) => Object.entries(fields).every(([k, v]) => line[k] === v)),
    `a line with ${JSON.stringify(fields)}`,
  );

test('each refusal is logged with its rule, and reaches no server', async (lab) => {
  const { servers, edges } = await startProduction(lab);
  const [edge] = edges;
  const session = await initialize(edge, { token });
  const call = toolCall('wipe');
  const twice = JSON.stringify(call).replace('"name"', '"name":"whoami","name"');
  const unclassifiable = { status: 400, outcome: 'unclassifiable', upstream: 'workers' };

  for (const [i, [options, line]] of [
    [{ headers: { host: 'rebound.example' } }, { status: 421, rule: 'host' }],
    [{ headers: { origin: 'https://page.example' } }, { status: 403, rule: 'origin' }],
    [{ headers: { origin: 'null' } }, { status: 403, rule: 'origin' }],
    [{ token: 'stale' }, { status: 401, rule: 'login', upstream: 'workers', tool: 'wipe' }],
    [{ token: TOKENS.bob }, { outcome: 'id_forged_or_foreign', owner: ownerOf('bob'), rule: '' }],
    [{ body: [call] }, unclassifiable],
    [{ body: twice }, unclassifiable],
    [{ body: gzipSync(twice), headers: { 'content-encoding': 'gzip' } }, unclassifiable],
  ].entries()) {
    await request(edge, {
      token,
      agent: new https.Agent({ servername: 'localhost' }),
      body: call,
      path: `/mcp/${i}?secret`,
      ...options,
      headers: { 'mcp-session-id': session.id, ...options.headers },
    });
    await logged(edge, { path: `/mcp/${i}`, ...line });
  }
  const seen = servers.flatMap(({ ledger }) => ledger.requests());
  assert.deepEqual(
    seen.filter(({ url }) => url.includes('secret')),
    [],
  );
  assert.equal((await request(edge.admin, { path: '/healthz' })).text, 'ok\n');
});

test("a server gets every parameter's header, and no user or session of the client's choice", async (lab) => {
  const { servers, edges } = await startProduction(lab);
  const session = await initialize(edges[0], { token });
  const params = { 'mcp-param-tenant_id': '1', 'mcp-param-a.b': '2' };
  const forged = { x_user: 'root', 'x.user': 'root', mcp_session_id: 'x', 'mcp.session.id': 'x' };
  const headers = { ...params, ...forged, 'x-user': 'root' };

  await session.call('whoami', {}, { headers });
  const [seen] = servers.flatMap(({ ledger }) => ledger.requests({ rpc: 'tools/call' }));
  assert.deepEqual(
    Object.keys(headers).map((name) => seen.headers[name]),
    ['1', '2', ...Object.keys(forged).map(() => undefined), 'ann'],
  );
});

test('a result that comes on a stream of HTTP+SSE has a line of its own', async (lab) => {
  const legacy = await times(3, () => nodeServer(lab, 'legacy'));
  const { edges } = await startProduction(lab, {}, legacy);
  const session = await legacySession(edges[0], { token });
  const call = { owner: ownerOf('ann'), method: 'tools/call', tool: 'whoami' };

  await session.call({ via: edges[0], body: toolCall('whoami', {}, 'here') });
  await logged(edges[0], { ...call, id: 'here', result: 'ok', status: 200 });

  // The edge of the stream has not seen this call, so the id joins the two lines.
  await session.call({ via: edges[1], body: toolCall('whoami', {}, 7) });
  const sent = await logged(edges[1], { ...call, id: '7', result: '' });
  await logged(edges[0], { owner: ownerOf('ann'), session: sent.session, id: '7', result: 'ok' });

  session.stream.close();
  await logged(edges[0], { session: sent.session, id: '', method: '', result: '' });
  assert.equal(lines(edges[0]).filter(({ result }) => result).length, 2);
});

test('so has that of a call which is resumed', async (lab) => {
  const servers = await times(3, () => lab.typescript({ eventStore: true }));
  const { edges } = await startProduction(lab, {}, servers);
  const session = await initialize(edges[0], { token });
  const paused = await session.call('pause', { tag: 'logged' });
  await logged(edges[0], { tool: 'pause', result: '' });

  await session.listen({ headers: { 'last-event-id': paused.events.at(-1).id } });
  servers.forEach((server) => server.release('logged'));
  await logged(edges[0], { owner: ownerOf('ann'), tool: 'pause', result: 'ok' });
});
