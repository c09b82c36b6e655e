// mcp_max_sessions without "evict".
import { as } from '../lib/admin.js';
import {
  assert,
  assertFailedCall,
  assertTurnedAway,
  eventually,
  initialize,
  initializeRequest,
  request,
  rpc,
  Session,
  shared,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { gauges, METRICS } from '../lib/prometheus.js';
import { loseSessions, onBothStores, placed, twoEdges } from '../lib/recovery.js';
import { noReservations } from '../lib/stored.js';

const pair = shared((lab) => times(2, () => lab.typescript()));

const cap = (limits, recover = 'off') => `mcp_max_sessions ${limits}; mcp_recover ${recover};`;

const knock = (edge, options) => request(edge, { body: initializeRequest(), ...options });

onBothStores('per_server is exact on one edge, and a DELETE makes room', async (_, start) => {
  const servers = await pair();
  const [edge] = await start({ servers, upstream: cap('per_server=3') });
  const answers = await times(30, () => knock(edge));
  const refused = answers.filter(({ status }) => status !== 200);

  assert.deepEqual(
    servers.map(({ ledger }) => ledger.peak()),
    [3, 3],
  );
  assert.equal(refused.length, 24);
  for (const answer of refused) await assertTurnedAway(answer, 503, 'servers_full');

  await new Session(edge, { id: answers.find(({ status }) => status === 200).sessionId }).delete();
  assert.equal((await knock(edge)).status, 200);
  assert.equal((await knock(edge)).status, 503);
});

test('per_server settles across edges', async (lab) => {
  const server = await lab.scripted();
  const options = { servers: [server], upstream: cap('per_server=4'), server: METRICS };
  const edges = await twoEdges(lab, options);
  const sessions = await times(4, (i) => initialize(edges[i % 2]));

  for (const edge of edges) {
    await eventually(async () => (await gauges(edge))('sessions'), 4);
    await assertTurnedAway(await knock(edge), 503, 'servers_full');
  }
  await sessions[0].delete();
  await waitFor(async () => (await knock(edges[1])).status === 200);
});

onBothStores('per_client counts by address, or by owner', async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({
    servers: [server],
    upstream: cap('per_client=2'),
    location: 'mcp_owner $http_x_user;',
  });
  const clients = [{}, { localAddress: '127.0.0.2' }, as('alice'), as('bob')];

  for (const client of clients) {
    const answers = await times(12, (i) => knock(edges[i % edges.length], client));
    const refused = answers.filter(({ status }) => status !== 200);
    assert.equal(refused.length, 10);
    await assertTurnedAway(refused[0], 429, 'client_limit');
  }
  assert.equal((await knock(edges[0], { ...as('bob'), localAddress: '127.0.0.3' })).status, 429);
  assert.equal(server.requests.length, 8);
});

onBothStores('an initialize that fails takes no room', async (lab, start) => {
  const server = await lab.scripted();
  const [edge] = await start({ servers: [server], upstream: cap('per_server=1 per_client=1') });

  for (const fault of [(exchange) => exchange.reply(400), (exchange) => exchange.drop()]) {
    server.handler = fault;
    await (await knock(edge)).logged();
    await noReservations(lab);
  }
  server.handler = (exchange) => exchange.normal();
  assert.equal((await knock(edge)).status, 200);
  assert.equal(server.requests.length, 3);
});

onBothStores('a lost session keeps its place on a full server', async (lab, start) => {
  const server = await lab.scripted();
  const upstream = cap('per_server=1 per_client=1', 'on');
  const { session, backendId } = await placed(await start({ servers: [server], upstream }), [
    server,
  ]);

  loseSessions(server);
  assert.notEqual((await session.whoami()).session, backendId);
});

for (const affinity of ['', 'shared']) {
  onBothStores(
    `a dormant ${affinity || 'ordinary'} session wakes within the cap`,
    async (lab, start) => {
      const server = await lab.scripted();
      const upstream = `${cap('per_client=1', 'on')} mcp_idle_timeout 3s;`;
      const [edge] = await start({ servers: [server], affinity, upstream });
      const dormant = await initialize(edge);
      const awake = dormant.with({ id: await waitFor(async () => (await knock(edge)).sessionId) });

      await assertFailedCall(await dormant.post(rpc('ping', {}, 7)), 7, 'recovery_failed');
      await awake.delete();
      await waitFor(async () => (await dormant.call()).message.result);
      assert.equal((await knock(edge)).status, 429);
    },
  );
}
